#include "coordinator/aggregate/builder.h"

#include "proto/status.h"

static json_t *attempts_json(const aggregate_job *job) {
    json_t *list = json_array();
    for (size_t i = 0; list && i < job->attempt_count; i++) {
        const aggregate_attempt *attempt = &job->attempts[i];
        json_t *end = attempt->ended_unix_ms ? json_integer((json_int_t)attempt->ended_unix_ms) : json_null();
        if (json_array_append_new(list,
                                  json_pack("{so so sI so}", "worker", json_from_text(attempt->worker),
                                            "outcome", json_from_text(attempt->outcome), "started_unix_ms",
                                            (json_int_t)attempt->started_unix_ms, "ended_unix_ms", end))) {
            json_decref(list);
            list = NULL;
        }
    }
    return list;
}

json_t *aggregate_timeline(const aggregate_input *input) {
    size_t listed = input->job_count < AGGREGATE_TIMELINE_JOBS ? input->job_count : AGGREGATE_TIMELINE_JOBS;
    json_t *jobs = json_array();
    for (size_t i = 0; jobs && i < listed; i++) {
        const aggregate_job *job = &input->jobs[i];
        if (json_array_append_new(jobs, json_pack("{so ss sb so}", "name", json_from_text(job->job->name),
                                                  "status", status_job_state(job->state), "cached",
                                                  job->cached, "attempts", attempts_json(job)))) {
            json_decref(jobs);
            jobs = NULL;
        }
    }
    return json_pack("{si sI sI sI so}", "format", 1, "submitted_unix_ms",
                     (json_int_t)input->status->submitted_unix_ms, "ended_unix_ms",
                     (json_int_t)input->status->ended_unix_ms, "jobs_left_out",
                     (json_int_t)(input->job_count - listed), "jobs", jobs);
}
