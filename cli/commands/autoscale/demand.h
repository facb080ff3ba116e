/* What a coordinator's answers mean to an autoscaler: the jobs that wait, and what its workers are doing. */
#ifndef DROVER_CLI_COMMANDS_AUTOSCALE_DEMAND_H
#define DROVER_CLI_COMMANDS_AUTOSCALE_DEMAND_H

#include "cli/commands/autoscale/fleet.h"
#include "proto/schemas/wire.pb-c.h"

/* The jobs that are ready, and that a new worker could take. `offer` has its commands and labels, or is NULL
 * if they are unknown. `*lack` becomes the option without which some were left out, or NULL. */
uint64_t demand_waiting(const Drover__StatusReply *status, const Drover__WorkerInfo *offer,
                        const char **lack);

/* Completes the sightings of the jobs whose workers, named "...-ID", are connected. Returns the slots of one
 * of them, or 0. */
uint32_t demand_find_workers(const Drover__WorkersReply *workers, fleet_sighting *jobs, size_t count);

#endif
