#include "worker/jobs/outputs.h"

drover_status outputs_add_json(job_context *job, const char *name, const json_t *value, drover_error *err) {
    buffer text = {0};
    json_write(&text, value, 0);
    drover_status status =
        text.failed ? error_memory(err) : job_add_bytes(job, name, text.data, text.size, err);
    buffer_free(&text);
    return status;
}

drover_status outputs_add_message(job_context *job, const char *name, const ProtobufCMessage *message,
                                  drover_error *err) {
    buffer packed = {0};
    codec_pack(message, &packed);
    drover_status status = buffer_status(&packed, err);
    if (status == DROVER_OK)
        status = job_add_bytes(job, name, buffer_text(&packed), packed.size, err);
    buffer_free(&packed);
    return status;
}
