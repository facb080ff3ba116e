#include "client/examples/examples.h"

#include <stdlib.h>
#include <string.h>

#include "client/examples/builder.h"

#define EACH_ARRAY(m)                                                                                        \
    {                                                                                                        \
        &(m)->tokens, &(m)->flags, &(m)->lengths, &(m)->lines, &(m)->files, &(m)->warnings,                  \
            &(m)->prompt_lengths, &(m)->labels, &(m)->groups, &(m)->genres, &(m)->genre_names, &(m)->inputs, \
            &(m)->references, &(m)->cuts                                                                     \
    }

drover_status examples_want(examples_builder *b, const char *path) {
    const char *names[] = {path, arena_copy(&b->memory, path, strcspn(path, "."))};
    TRY(arena_status(&b->memory, b->err));
    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        data_request so_far = {
            .wanted = {BUFFER_ITEMS(&b->wanted, const char *), BUFFER_COUNT(&b->wanted, char *)}};
        if (!data_is_wanted(&so_far, names[i]))
            buffer_append(&b->wanted, (const void *)&names[i], sizeof names[i]);
    }
    return buffer_status(&b->wanted, b->err);
}

void examples_warn(examples_builder *b, const char *format, ...) {
    buffer *warnings = &b->arrays->warnings;
    va_list args;
    va_start(args, format);
    buffer_append_text(warnings, warnings->size ? "; " : "");
    buffer_vprintf(warnings, format, args);
    va_end(args);
}

typedef struct {
    examples_builder *b;
    data_visit *visit;
    void *user;
} row_visitor;

/* Hands the examples on and forgets them. */
static drover_status flush(examples_builder *b) {
    struct examples_memory *m = b->arrays;
    TRY(examples_publish(b->set, b->err));
    TRY(b->options->flush(b->options->flush_user, b->set, b->err));
    buffer *arrays[] = EACH_ARRAY(m);
    for (size_t i = 0; i < ARRAY_COUNT(arrays); i++)
        if (arrays[i] != &m->genre_names && arrays[i] != &m->warnings)
            buffer_free(arrays[i]);
    arena_free(&m->row_texts);
    b->flushed = true;
    b->set->count = b->set->token_count = 0;
    return DROVER_OK;
}

static drover_status count_and_visit(void *user, const data_value *row, drover_error *err) {
    const row_visitor *v = user;
    examples_builder *b = v->b;
    /* Before the row, so that the set is never empty when its task has read them all. */
    if (b->options->flush && b->set->count && b->set->count >= b->options->flush_rows)
        TRY(flush(b));
    b->set->rows = b->reader.rows;
    return v->visit(v->user, row, err);
}

drover_status examples_read_rows(examples_builder *b, data_visit *visit, void *user) {
    dataset_reader_free(&b->reader);
    b->reader = (dataset_reader){
        .dataset = b->dataset,
        .wanted = {BUFFER_ITEMS(&b->wanted, const char *), BUFFER_COUNT(&b->wanted, const char *)},
        .optional = {BUFFER_ITEMS(&b->optional, const char *), BUFFER_COUNT(&b->optional, const char *)},
        .visit = count_and_visit,
        .user = &(row_visitor){b, visit, user},
        .unused = &b->unused,
        .by_class = b->options->task == CONFIG_TASK_MNLI || b->options->task == CONFIG_TASK_CLASSIFY,
        .unlimited = b->options->flush && !b->dataset->sort_by};
    TRY(dataset_read(&b->reader, b->err));
    b->set->file_rows = b->reader.file_rows;
    return DROVER_OK;
}

static void warn_of_rows(examples_builder *b) {
    for (size_t i = 0; !b->dataset->takes_held_out && i < b->reader.files.warnings.count; i++)
        examples_warn(b, "%s", b->reader.files.warnings.items[i]);
    if (b->dataset->sample > b->reader.rows && !b->dataset->takes_held_out)
        examples_warn(b, "sample is %u, but there are only %zu rows to draw from",
                      (unsigned)b->dataset->sample, b->reader.rows);
    if (b->names_unused && text_table_count(&b->unused.names)) {
        examples_warn(b, "%s", "");
        dataset_unused_describe(&b->unused, &b->arrays->warnings);
    }
}

/* Rows of one file mostly follow each other, and share one copy of its name. */
static void append_file(examples_builder *b) {
    buffer *files = &b->arrays->files;
    const char *name = b->reader.files.count ? b->reader.files.items[b->reader.file].name : b->path;
    const char *last =
        files->size ? BUFFER_ITEMS(files, const char *)[BUFFER_COUNT(files, char *) - 1] : NULL;
    name = last && strcmp(last, name) == 0 ? last : arena_strdup(&b->arrays->row_texts, name);
    buffer_append(files, (const void *)&name, sizeof name);
}

drover_status examples_append(examples_builder *b, const data_value *row, const int32_t *tokens,
                              size_t length, bool cut, uint8_t **flags) {
    struct examples_memory *m = b->arrays;
    if (b->set->token_count + length > EXAMPLES_MAX_TOKENS)
        return error_input(b->err,
                           "the dataset has more than 1,000,000,000 tokens; take fewer rows with limit");
    uint32_t count = (uint32_t)length;
    buffer_append(&m->tokens, tokens, length * sizeof *tokens);
    buffer_append(&m->lengths, &count, sizeof count);
    buffer_append(&m->lines, &row->line, sizeof row->line);
    buffer_append(&m->cuts, &cut, sizeof cut);
    append_file(b);
    b->set->count++;
    b->set->token_count += length;
    b->set->truncated += cut;
    *flags = buffer_push(&m->flags, length);
    return *flags ? DROVER_OK : error_memory(b->err);
}

void examples_append_text(examples_builder *b, const char *input, const char *reference) {
    if (!b->options->keep_text)
        return;
    input = arena_strdup(&b->arrays->row_texts, input);
    reference = arena_strdup(&b->arrays->row_texts, reference);
    buffer_append(&b->arrays->inputs, (const void *)&input, sizeof input);
    buffer_append(&b->arrays->references, (const void *)&reference, sizeof reference);
}

drover_status examples_publish(examples *set, drover_error *err) {
    struct examples_memory *m = set->memory;
    const buffer *arrays[] = EACH_ARRAY(m);
    for (size_t i = 0; i < ARRAY_COUNT(arrays); i++)
        TRY(buffer_status(arrays[i], err));
    set->tokens = BUFFER_ITEMS(&m->tokens, int32_t);
    set->flags = BUFFER_ITEMS(&m->flags, uint8_t);
    set->lengths = BUFFER_ITEMS(&m->lengths, uint32_t);
    set->lines = BUFFER_ITEMS(&m->lines, uint32_t);
    set->files = BUFFER_ITEMS(&m->files, const char *);
    set->warnings = buffer_text(&m->warnings);
    set->prompt_lengths = BUFFER_ITEMS(&m->prompt_lengths, uint32_t);
    set->labels = BUFFER_ITEMS(&m->labels, int32_t);
    set->groups = BUFFER_ITEMS(&m->groups, uint32_t);
    set->genres = BUFFER_ITEMS(&m->genres, uint32_t);
    set->genre_names = BUFFER_ITEMS(&m->genre_names, const char *);
    set->genre_count = BUFFER_COUNT(&m->genre_names, const char *);
    set->inputs = BUFFER_ITEMS(&m->inputs, const char *);
    set->references = BUFFER_ITEMS(&m->references, const char *);
    TRY(arena_status(&m->row_texts, err));
    return arena_status(&m->text, err);
}

static void note_part(examples_builder *b) {
    examples *set = b->set;
    const examples_part part = {.name = arena_strdup(&b->arrays->text, b->path),
                                .shape = set->shape,
                                .available = examples_rows(set) + b->reader.undrawn,
                                .held_out = b->reader.held_out,
                                .rows = examples_rows(set)};
    set->parts = arena_copy(&b->arrays->text, &part, sizeof part);
    set->part_count = 1;
}

drover_status examples_load_files(const config_dataset *dataset, const examples_options *options,
                                  examples *out, drover_error *err) {
    *out = (examples){.stop_token = -1, .memory = calloc(1, sizeof *out->memory)};
    examples_builder b = {.dataset = dataset,
                          .options = options,
                          .path = dataset->path,
                          .set = out,
                          .arrays = out->memory,
                          .err = err};
    uint64_t dropped_before = drover_tokenizer_dropped_bytes(options->tokenizer);
    bool language = options->task == CONFIG_TASK_CAUSAL_LM || options->task == CONFIG_TASK_DPO;
    out->pairs = options->task == CONFIG_TASK_DPO && !options->prompts_only;
    drover_status status = !out->memory ? error_memory(err)
                           : language   ? examples_build_causal_lm(&b)
                                        : examples_build_classify(&b);
    out->dropped_bytes = drover_tokenizer_dropped_bytes(options->tokenizer) - dropped_before;
    if (status == DROVER_OK && options->flush && out->count)
        status = flush(&b);
    if (status == DROVER_OK) {
        warn_of_rows(&b);
        note_part(&b);
        status = examples_publish(out, err);
    }
    if (status != DROVER_OK)
        examples_free(out);
    drover_tokens_free(&b.encoded);
    buffer_free(&b.wanted);
    buffer_free(&b.optional);
    arena_free(&b.memory);
    dataset_reader_free(&b.reader);
    dataset_unused_free(&b.unused);
    return status;
}

void examples_free(examples *set) {
    if (set->memory) {
        buffer *arrays[] = EACH_ARRAY(set->memory);
        for (size_t i = 0; i < ARRAY_COUNT(arrays); i++)
            buffer_free(arrays[i]);
        arena_free(&set->memory->text);
        arena_free(&set->memory->row_texts);
    }
    free(set->memory);
    *set = (examples){0};
}
