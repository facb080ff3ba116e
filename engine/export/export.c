#include "engine/export/exporter.h"

#include "engine/kernels/float_mode.h"

#include <stdio.h>

void export_warn(const exporter *e, const char *format, ...) {
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (e->options->warn)
        e->options->warn(e->options->user, text);
}

static drover_status describe(exporter *e, const drover_tokenizer *tokenizer, buffer *header) {
    TRY(export_architecture(e));
    TRY(export_vocabulary(e, tokenizer));
    TRY(arena_status(&e->memory, e->err));
    TRY(buffer_status(&e->tensors, e->err));
    export_declare_tensors(e);
    return gguf_finish(&e->header, header, e->err);
}

static drover_status write_file(const exporter *e, const buffer *header, const char *path) {
    file_writer file;
    TRY(file_begin(&file, path, 0666, e->err));
    drover_status status = file_append(&file, header->data, header->size, e->err);
    if (status == DROVER_OK)
        status = export_write_tensors(e, &file);
    if (status == DROVER_OK)
        return file_commit(&file, e->err);
    file_abandon(&file);
    return status;
}

drover_status drover_export_gguf(const drover_files *model, const drover_tokenizer *tokenizer,
                                 const drover_gguf_options *options, const char *path,
                                 drover_gguf_report *report, drover_error *err) {
    FLOAT_DEFAULTS;
    model_spec *spec;
    weights *stored;
    TRY(spec_read(model, &spec, &stored, err));
    exporter e = {.spec = spec, .stored = stored, .options = options, .err = err};
    buffer header = {0};
    drover_status status = describe(&e, tokenizer, &header);
    if (status != DROVER_OK)
        status = error_wrap(err, "%s", drover_files_label(model));
    else if (path)
        status = write_file(&e, &header, path);
    *report = (drover_gguf_report){e.header.architecture, e.context_length, e.header.tensor_count,
                                   header.size + e.header.data_bytes};
    buffer_free(&header);
    gguf_free(&e.header);
    buffer_free(&e.tensors);
    arena_free(&e.memory);
    weights_close(stored);
    spec_free(spec);
    return status;
}
