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

/* A job a line, since a tree of them all would be the coordinator's peak of memory. */
drover_status aggregate_add_timeline(aggregator *a, const aggregate_input *input, drover_error *err) {
    size_t listed = input->job_count < AGGREGATE_TIMELINE_JOBS ? input->job_count : AGGREGATE_TIMELINE_JOBS;
    buffer text = {0};
    buffer_printf(&text,
                  "{\n  \"format\": 1,\n  \"submitted_unix_ms\": %llu,\n  \"ended_unix_ms\": %llu,\n"
                  "  \"jobs_left_out\": %zu,\n  \"jobs\": [",
                  (unsigned long long)input->status->submitted_unix_ms,
                  (unsigned long long)input->status->ended_unix_ms, input->job_count - listed);
    for (const aggregate_job *job = input->jobs; job < input->jobs + listed; job++) {
        json_t *entry =
            json_pack("{so ss sb so}", "name", json_from_text(job->job->name), "status",
                      status_job_state(job->state), "cached", job->cached, "attempts", attempts_json(job));
        buffer_append_text(&text, job > input->jobs ? ",\n    " : "\n    ");
        json_write(&text, entry, 0);
        json_decref(entry);
    }
    buffer_append_text(&text, "\n  ]\n}\n");
    drover_status status = aggregator_add_file(a, "timeline.json", &text, err);
    buffer_free(&text);
    return status;
}
