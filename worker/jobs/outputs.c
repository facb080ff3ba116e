#include "worker/jobs/outputs.h"

drover_status outputs_add_json(job_context *job, const char *name, const json_t *value, drover_error *err) {
    buffer text = {0};
    json_write(&text, value, 0);
    drover_status status =
        text.failed ? error_memory(err) : job_add_bytes(job, name, text.data, text.size, err);
    buffer_free(&text);
    return status;
}
