/* An autoscaler's batch jobs, one worker each, and how many more it wants. It is told what the queue and the
 * coordinator hold, and asks nothing itself. Start from {.most = ...}. */
#ifndef DROVER_CLI_COMMANDS_AUTOSCALE_FLEET_H
#define DROVER_CLI_COMMANDS_AUTOSCALE_FLEET_H

#include <stdint.h>

#include "common/buffer.h"

/* In the order of a job's life. */
typedef enum { FLEET_PENDING, FLEET_STARTED, FLEET_IDLE, FLEET_BUSY, FLEET_LEAVING } fleet_phase;

typedef struct {
    uint64_t id;
    fleet_phase phase; /* STARTED: it runs, and its worker is not connected */
    bool succeeded;    /* at any of Drover's jobs */
} fleet_sighting;

typedef struct {
    int64_t now_ms;
    uint64_t waiting; /* Drover's jobs that another worker could take */
    uint32_t slots;   /* of one worker */
    const fleet_sighting *jobs;
    size_t job_count;
} fleet_look;

typedef struct {
    uint32_t most;
    buffer members;
    uint32_t failures; /* pauses since a worker last proved itself */
    uint64_t pauses;   /* ever */
    int64_t resume_ms;
    bool waited;         /* jobs did, at the last look */
    uint32_t idle_looks; /* in a row, at which jobs waited beside an idle worker */
} worker_fleet;

typedef struct {
    uint32_t submit;
    uint64_t failed; /* the job whose end began a pause, or 0 */
    bool stalled;    /* it has just become clear that jobs wait for something that these workers lack */
} fleet_advice;

drover_status fleet_review(worker_fleet *fleet, const fleet_look *look, fleet_advice *advice,
                           drover_error *err);
drover_status fleet_add(worker_fleet *fleet, uint64_t id, drover_error *err);
/* Begins a pause, twice as long as the last, up to resume_ms. */
void fleet_back_off(worker_fleet *fleet, int64_t now_ms);
void fleet_free(worker_fleet *fleet);

#endif
