/* An autoscaler's jobs in Slurm's queue, through sbatch, squeue and scancel. They are this user's jobs that
 * carry its comment. */
#ifndef DROVER_CLI_COMMANDS_AUTOSCALE_SLURM_H
#define DROVER_CLI_COMMANDS_AUTOSCALE_SLURM_H

#include "cli/commands/autoscale/fleet.h"
#include "common/arena.h"

typedef struct {
    const char *comment;
    const char **sbatch; /* the whole command, up to NULL */
    int script_fd;       /* of the shipped script, or -1 */
} slurm_queue;

/* The argument that gives sbatch a script, or NULL. Both lists here end with NULL. */
const char *slurm_own_script(const char *const *arguments);

/* Without a script among the `arguments`, the shipped one follows them, and then `script_arguments`. Equal
 * arguments for one `cluster` give the same comment. Call slurm_close even after a failure. */
drover_status slurm_open(slurm_queue *queue, const char *cluster, const char *const *arguments,
                         const char *const *script_arguments, arena *memory, drover_error *err);
void slurm_close(slurm_queue *queue);

/* Each of these fails with DROVER_ERROR_FAILED where trying again may help. */
drover_status slurm_submit(const slurm_queue *queue, uint64_t *id, drover_error *err);
/* Appends a fleet_sighting for each job, as PENDING, STARTED or LEAVING. */
drover_status slurm_list(const slurm_queue *queue, buffer *sightings, drover_error *err);
/* Leaves it alone if it has started meanwhile. */
drover_status slurm_cancel_pending(uint64_t id, drover_error *err);

#endif
