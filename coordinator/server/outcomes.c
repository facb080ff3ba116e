/* Outcomes that workers report. One that brings its blobs waits, off the loop, until they are durable. */
#include "coordinator/server/service_state.h"

typedef struct {
    service_task task;
    uint64_t session;
    Drover__Report *report; /* with just those outcomes */
} delivery;

/* `storage_error` is NULL unless the outcome's own blobs could not be written. */
static void take_outcome(service *self, uint64_t session, Drover__AttemptOutcome outcome,
                         char *storage_error) {
    static const core_ending endings[] = {
        [DROVER__ATTEMPT_OUTCOME__KIND__FAILED] = CORE_END_FAILED,
        [DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED] = CORE_END_SUCCEEDED,
        [DROVER__ATTEMPT_OUTCOME__KIND__REJECTED] = CORE_END_REJECTED,
        [DROVER__ATTEMPT_OUTCOME__KIND__RETURNED] = CORE_END_RETURNED,
    };
    core_ending ending = endings[outcome.kind];
    if (outcome.result && !results_have_blobs(self, &outcome.result->base, NULL)) {
        outcome.result = NULL;
        if (ending == CORE_END_SUCCEEDED) {
            ending = CORE_END_FAILED;
            outcome.error =
                storage_error ? storage_error : "its result names a blob that the coordinator does not have";
        }
    }
    /* A checkpoint that has gone bad is neither the job's fault nor the worker's. */
    core_attempt_view attempt;
    bool dropped = false;
    if (ending == CORE_END_FAILED && core_view_attempt(self->core, session, outcome.attempt, &attempt) &&
        !attempt.leader && !attempt.captain)
        results_read_checkpoint(self, (store_job_id){attempt.run, attempt.job}, &dropped);
    if (outcome.progress && drover__progress__get_packed_size(outcome.progress) > SERVICE_MAX_PROGRESS_BYTES)
        outcome.progress = NULL;
    effects_queue(self, (core_event){.kind = CORE_OUTCOME,
                                     .session = session,
                                     .attempt = outcome.attempt,
                                     .seal = outcome.seal,
                                     .ending = dropped ? CORE_END_RETURNED : ending,
                                     .elapsed_us = outcome.elapsed_us});
    effects_carry_out(self, (event_cargo){.outcome = &outcome});
}

static void write_blobs(service_task *task) {
    const Drover__Report *report = ((delivery *)task)->report;
    for (size_t i = 0; i < report->n_outcomes && task->status == DROVER_OK; i++) {
        task->status = blob_store_put_all(task->options->blobs, report->outcomes[i]->blobs,
                                          report->outcomes[i]->n_blobs, &task->error);
    }
}

static void finish_delivery(service *self, service_task *task) {
    const delivery *work = (delivery *)task;
    for (size_t i = 0; i < work->report->n_outcomes; i++)
        take_outcome(self, work->session, *work->report->outcomes[i],
                     task->status != DROVER_OK ? task->error.message : NULL);
}

static const task_kind delivery_kind = {write_blobs, finish_delivery, NULL};

void outcomes_take(service *self, uint64_t session, const Drover__Report *report) {
    Drover__Report waiting = DROVER__REPORT__INIT;
    if (!(waiting.outcomes =
              (Drover__AttemptOutcome **)service_array(self, report->n_outcomes, sizeof(void *))))
        return;
    for (size_t i = 0; i < report->n_outcomes; i++) {
        Drover__AttemptOutcome *outcome = report->outcomes[i];
        core_attempt_view attempt;
        if (outcome->n_blobs == 0 || !core_view_attempt(self->core, session, outcome->attempt, &attempt))
            take_outcome(self, session, *outcome, NULL);
        else if (!task_find(self, &delivery_kind, task_subject(outcome->attempt)))
            waiting.outcomes[waiting.n_outcomes++] = outcome;
    }
    delivery *work = waiting.n_outcomes ? task_add(self, &delivery_kind, sizeof *work,
                                                   task_subject(waiting.outcomes[0]->attempt))
                                        : NULL;
    if (work) {
        drover_error unused;
        work->session = session;
        work->report = service_need(self, codec_clone(&waiting.base, &work->task.memory, &unused));
    }
}
