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

drover_status outputs_make_folder(job_context *job, const char *name, char path[PATH_MAX],
                                  drover_error *err) {
    const char *scratch;
    TRY(job_folder(job, &scratch, err));
    TRY(path_join(path, scratch, name, err));
    return file_make_folders(path, err);
}

drover_status outputs_add_folder(job_context *job, const char *path, const char *prefix, drover_error *err) {
    drover_files files;
    TRY(drover_files_from_folder(path, &files, err));
    drover_status status = DROVER_OK;
    for (size_t i = 0; i < files.count && status == DROVER_OK; i++) {
        char name[PATH_MAX];
        status = path_format(name, err, "%s%s", prefix, files.items[i].name);
        if (status == DROVER_OK)
            status = job_add_file(job, name, files.items[i].path, err);
    }
    drover_files_free(&files);
    return status;
}
