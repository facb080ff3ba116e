#include "coordinator/aggregate/builder.h"

const aggregate_use *aggregator_uses(const aggregator *a, Drover__Job__KindCase kind, size_t *count) {
    size_t first = 0;
    while (first < a->use_count && a->uses[first].job->job->kind_case != kind)
        first++;
    size_t end = first;
    while (end < a->use_count && a->uses[end].job->job->kind_case == kind)
        end++;
    *count = end - first;
    return *count ? a->uses + first : NULL;
}

drover_status aggregator_add_blob(aggregator *a, const char *name, const Drover__Blob *blob,
                                  drover_error *err) {
    arena *memory = &a->builder->output->memory;
    const char *folder = a->variant ? a->variant->name : "";
    const char *path = name ? arena_printf(memory, "%s%s%s", folder, folder[0] ? "/" : "", name) : NULL;
    if (path && (!blob || !path_stays_inside(path)))
        return error_input(err, "\"%s\" cannot be an output file", path);
    Drover__File *file = codec_new_file(memory, path, blob);
    buffer_append(&a->builder->files, &file, sizeof file);
    return file ? buffer_status(&a->builder->files, err) : error_memory(err);
}

drover_status aggregator_add_file(aggregator *a, const char *name, const buffer *contents,
                                  drover_error *err) {
    Drover__Blob *blob;
    TRY(buffer_status(contents, err));
    TRY(blob_store_put(a->store, contents->data, contents->size, a->memory, &blob, err));
    return aggregator_add_blob(a, name, blob, err);
}

drover_status aggregator_add_json(aggregator *a, const char *name, json_t *value, drover_error *err) {
    buffer text = {0};
    json_write(&text, value, 2);
    buffer_append_byte(&text, '\n');
    drover_status status = aggregator_add_file(a, name, &text, err);
    buffer_free(&text);
    json_decref(value);
    return status;
}

drover_status aggregator_read_lines(const aggregator *a, const aggregate_job *job, buffer *out,
                                    drover_error *err) {
    for (size_t i = 0; job->result && i < job->result->n_lines; i++)
        TRY(blob_store_read(a->store, job->result->lines[i], out, err));
    for (size_t i = 0; !job->result && job->checkpoint && i < job->checkpoint->n_lines; i++)
        TRY(blob_store_read(a->store, job->checkpoint->lines[i], out, err));
    return DROVER_OK;
}

drover_status aggregator_read_json(const aggregator *a, const aggregate_job *job, const char *name,
                                   json_t **value, drover_error *err) {
    *value = NULL;
    const Drover__Result *result = job->result;
    const Drover__Blob *blob = result ? codec_find_file(result->files, result->n_files, name) : NULL;
    if (!blob)
        return error_input(err, "%s: its result has no %s", job->job->name, name);
    buffer text = {0};
    drover_status status = blob_store_read(a->store, blob, &text, err);
    if (status == DROVER_OK)
        status = json_parse(name, text.data, text.size, value, err);
    buffer_free(&text);
    return status == DROVER_OK ? status : error_wrap(err, "%s", job->job->name);
}

void *aggregator_read_message(const aggregator *a, const aggregate_job *job, const char *name,
                              const ProtobufCMessageDescriptor *type, drover_error *err) {
    const Drover__Blob *blob = codec_find_file(job->result->files, job->result->n_files, name);
    if (!blob) {
        error_write(err, DROVER_ERROR_INPUT, "the result of '%s' has no file '%s'", job->job->name, name);
        return NULL;
    }
    return blob_store_read_message(a->store, blob, type, a->memory, err);
}

/* Says each sentence once, however many shards bring it. */
static void add_sentence(aggregator *a, const char *key, const char *format, va_list args) {
    buffer text = {0};
    buffer_vprintf(&text, format, args);
    json_t *list = json_object_get(a->summary, key), *sentence = json_from_text(buffer_text(&text));
    bool said = false;
    for (size_t i = 0; i < json_array_size(list); i++)
        said |= json_equal(json_array_get(list, i), sentence);
    if (text.failed || (!said && json_array_append(list, sentence) != 0))
        a->builder->files.failed = true;
    json_decref(sentence);
    buffer_free(&text);
}

void aggregator_find(aggregator *a, const char *format, ...) {
    va_list args;
    va_start(args, format);
    add_sentence(a, "findings", format, args);
    va_end(args);
}

void aggregator_warn(aggregator *a, const char *format, ...) {
    va_list args;
    va_start(args, format);
    add_sentence(a, "warnings", format, args);
    va_end(args);
}
