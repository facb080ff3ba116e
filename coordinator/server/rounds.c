/* Runs whose plan grows. When a round's last job succeeds, the next round is planned and stored in the same
 * transaction, so a restart finds either the one still running or the other begun. Planning reads no blob, so
 * it may run on the loop. */
#include "coordinator/server/service_state.h"

static bool is_provisional(service *self, const store_run *run) {
    const store_job *row =
        store_read_job(self->store, (store_job_id){run->id, run->job_count - 1}, &self->scratch);
    const Drover__Job *job =
        row ? service_unpack(self, &drover__job__descriptor, row->spec, &self->scratch) : NULL;
    return job && job->provisional;
}

static bool read_input(service *self, const store_run *run, plan_input *input) {
    static const Drover__Result empty = DROVER__RESULT__INIT;
    arena *memory = &self->scratch;
    const Drover__Result **results =
        (const Drover__Result **)service_array(self, run->job_count, sizeof(void *));
    *input = (plan_input){.results = results};
    input->submission = service_unpack(self, &drover__submission__descriptor,
                                       store_read_submission(self->store, run->id, memory), memory);
    input->workers = run_list_workers(self, memory, &input->worker_count);
    while (!store_failed(self->store) && input->result_count < run->job_count) {
        size_t count;
        const store_job *rows = run_read_page(self, run, (uint32_t)input->result_count, memory, &count);
        for (size_t i = 0; i < count; i++) {
            const Drover__Result *result =
                service_unpack(self, &drover__result__descriptor, rows[i].outcome.result, memory);
            results[input->result_count++] = result ? result : &empty;
        }
    }
    return input->submission && !store_failed(self->store);
}

bool rounds_continue(service *self, uint64_t run_id, const core_counts *counts) {
    store_run *run = store_read_run(self->store, run_id, &self->scratch);
    plan_input input;
    if (!run || counts->in_state[CORE_JOB_SUCCEEDED] < run->job_count || !is_provisional(self, run) ||
        !read_input(self, run, &input))
        return false;
    store_job_id whole = {run_id, STORE_WHOLE_RUN};
    job_plan plan;
    drover_error err;
    bool grows = plan_continue(&input, &plan, &err) == DROVER_OK && run_check_plan(&plan, &err) == DROVER_OK;
    if (grows && plan.count > run->job_count) {
        run_log(self, whole, NULL, "the next round has %zu jobs", plan.count - run->job_count);
        run_store_jobs(self, run_id, &plan, run->job_count);
        run->job_count = (uint32_t)plan.count;
        store_update_run(self->store, run);
        run_queue(self, run);
        self->has_new_round = true;
    } else {
        run_log(self, whole, NULL, "cannot plan the next round: %s", grows ? "it has no jobs" : err.message);
        grows = false;
    }
    plan_free(&plan);
    return grows;
}
