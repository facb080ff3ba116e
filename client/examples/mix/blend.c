#include "client/examples/mix/blend.h"

#include <stdlib.h>
#include <string.h>

#include "client/examples/labels.h"
#include "common/hash.h"
#include "common/random.h"

#define BLEND_DOMAIN 0x626c656e64ULL

typedef struct {
    double turn; /* Its place in the blend, from 0 to 1. */
    uint32_t part, row;
} pick;

/* What copying from an ingredient needs. */
typedef struct {
    size_t *starts;   /* [examples]: each one's first token. */
    uint32_t *groups; /* [group_count]: 1 + the blend's number for it, or 0. */
    const char *file, *file_copy;
} cursor;

void blend_warn(blend *b, const char *format, ...) {
    buffer *warnings = &b->out->memory->warnings;
    buffer_append_text(warnings, warnings->size ? "; " : "");
    va_list args;
    va_start(args, format);
    buffer_vprintf(warnings, format, args);
    va_end(args);
}

/* ---- Which rows, in what order ---- */

static int by_number(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static int by_turn(const void *left, const void *right) {
    const pick *a = left, *b = right;
    return a->turn != b->turn ? (a->turn > b->turn ? 1 : -1) : by_number(&a->part, &b->part);
}

/* Whole passes, then a drawn part of one. A stage's own rows keep their order, which may be a curriculum. */
static void pick_rows(blend *b, uint32_t part, pick *picks) {
    const ingredient *in = &b->items[part];
    size_t have = examples_rows(&in->set), rest = in->rows % have;
    uint32_t *drawn = ARENA_NEW(&b->memory, uint32_t, have);
    if (!drawn)
        return;
    for (uint32_t i = 0; i < have; i++)
        drawn[i] = i;
    /* Each stage replays other rows than the one before. */
    uint64_t key = random_at(random_at(b->dataset->draw_seed, BLEND_DOMAIN),
                             b->dataset->replayed.count * (in->stage != NULL));
    random_shuffle(&(random_stream){.key = random_at(key, part)}, drawn, have);
    if (!in->stage)
        qsort(drawn, rest, sizeof *drawn, by_number);
    for (size_t i = 0; i < in->rows; i++)
        picks[i] = (pick){(double)i / (double)in->rows, part,
                          in->stage || i >= in->rows - rest ? drawn[i % have] : (uint32_t)(i % have)};
}

static drover_status open_cursor(blend *b, const examples *set, cursor *c) {
    c->starts = ARENA_NEW(&b->memory, size_t, set->count);
    c->groups = ARENA_NEW(&b->memory, uint32_t, set->group_count + 1);
    for (size_t i = 1; c->starts && i < set->count; i++)
        c->starts[i] = c->starts[i - 1] + set->lengths[i - 1];
    return arena_status(&b->memory, b->err);
}

/* ---- Copying ---- */

static void append_text(blend *b, buffer *list, const char *text) {
    text = arena_strdup(&b->out->memory->row_texts, text);
    buffer_append(list, (const void *)&text, sizeof text);
}

static void copy_label(blend *b, const ingredient *in, cursor *c, size_t from) {
    examples *out = b->out;
    const classify_labelling *own = &in->set.labelling;
    int32_t label = in->set.labels[from];
    if (label != EXAMPLES_UNLABELLED && !own->targets)
        label = (int32_t)in->classes[label];
    if (out->labelling.targets) {
        float *row = (float *)out->labelling.targets + out->count * out->labelling.classes.count;
        for (size_t i = 0; own->targets && i < own->classes.count; i++)
            row[in->classes[i]] = own->targets[from * own->classes.count + i];
        if (!own->targets && label != EXAMPLES_UNLABELLED)
            row[label] = 1;
        label = label == EXAMPLES_UNLABELLED ? label : 0;
    }
    buffer_append(&out->memory->labels, &label, sizeof label);
    uint32_t *group = &c->groups[in->set.groups[from]];
    *group = *group ? *group : (uint32_t)++out->group_count;
    buffer_append(&out->memory->groups, &(uint32_t){*group - 1}, sizeof(uint32_t));
}

static void copy_example(blend *b, const ingredient *in, cursor *c, size_t from) {
    const examples *set = &in->set;
    examples *out = b->out;
    struct examples_memory *m = out->memory;
    size_t start = c->starts[from], length = set->lengths[from];
    buffer_append(&m->tokens, set->tokens + start, length * sizeof *set->tokens);
    buffer_append(&m->flags, set->flags + start, length);
    buffer_append(&m->lengths, &set->lengths[from], sizeof *set->lengths);
    buffer_append(&m->lines, &set->lines[from], sizeof *set->lines);
    buffer_append(&m->cuts, set->memory->cuts.data + from, sizeof(bool));
    if (c->file != set->files[from])
        c->file_copy = arena_strdup(&m->row_texts, c->file = set->files[from]);
    buffer_append(&m->files, (const void *)&c->file_copy, sizeof c->file_copy);
    if (set->prompt_lengths)
        buffer_append(&m->prompt_lengths, &set->prompt_lengths[from], sizeof *set->prompt_lengths);
    if (set->inputs) {
        append_text(b, &m->inputs, set->inputs[from]);
        append_text(b, &m->references, set->references[from]);
    }
    if (set->labels)
        copy_label(b, in, c, from);
    for (size_t i = 0; i < length; i++)
        out->graded_count += set->flags[start + i] & EXAMPLES_GRADED;
    out->token_count += length;
    out->count++;
}

static drover_status check_tokens(const blend *b, size_t count) {
    if (count > EXAMPLES_MAX_TOKENS)
        return error_input(b->err, "%s: the mix has more than 1,000,000,000 tokens; set its size with sample",
                           b->dataset->where);
    return DROVER_OK;
}

static drover_status copy_rows(blend *b, const pick *picks, size_t count, cursor *cursors,
                               examples_part *parts) {
    examples *out = b->out;
    size_t width = out->pairs ? 2 : 1;
    for (const pick *p = picks; p < picks + count; p++) {
        const ingredient *in = &b->items[p->part];
        const char *cuts = in->set.memory->cuts.data + p->row * width;
        if (!parts[p->part].rows++)
            parts[p->part].first = out->count;
        for (size_t side = 0; side < width; side++)
            copy_example(b, in, &cursors[p->part], p->row * width + side);
        out->truncated += cuts[0] || cuts[width - 1];
        TRY(check_tokens(b, out->token_count));
    }
    return DROVER_OK;
}

static void set_digest(blend *b, const pick *picks, size_t count) {
    hasher digest;
    hasher_begin(&digest);
    for (const ingredient *in = b->items; in < b->items + b->count; in++)
        hasher_add_field(&digest, in->set.digest, strlen(in->set.digest));
    for (const pick *p = picks; p < picks + count; p++)
        hasher_add_u64(&digest, (uint64_t)p->part << 32 | p->row);
    hash256 hash = hasher_end(&digest);
    hash_to_text(&hash, b->out->digest);
}

static drover_status begin_labels(blend *b, size_t rows) {
    classify_labelling *labelling = &b->out->labelling;
    TRY(blend_labels(b));
    if (labelling->classes.kind == CLASSIFY_SINGLE)
        return DROVER_OK;
    if (rows * labelling->classes.count > LABELS_MAX_TARGETS)
        return error_input(b->err, "%s: %zu rows times %zu labels is more than 250,000,000",
                           b->dataset->where, rows, labelling->classes.count);
    labelling->targets = ARENA_NEW(&b->out->memory->text, float, rows * labelling->classes.count);
    return arena_status(&b->out->memory->text, b->err);
}

static examples_part describe_part(blend *b, const ingredient *in) {
    examples_part part = {.name =
                              arena_strdup(&b->out->memory->text, in->stage ? in->stage : in->dataset->path),
                          .replayed = in->stage != NULL,
                          .shape = in->set.shape,
                          .available = examples_rows(&in->set)};
    if (!in->stage) {
        part.available = in->set.parts->available;
        part.held_out = in->set.parts->held_out;
        b->out->rows += in->set.rows - examples_rows(&in->set);
        b->out->dropped += in->set.dropped;
        b->out->unlabelled += in->set.unlabelled;
        b->out->file_rows += in->set.file_rows;
    }
    return part;
}

drover_status blend_rows(blend *b) {
    examples *out = b->out;
    size_t count = 0, in_whole_passes = 0;
    for (const ingredient *in = b->items; in < b->items + b->count; in++) {
        count += in->rows;
        in_whole_passes += in->rows / examples_rows(&in->set) * in->set.token_count;
    }
    TRY(check_tokens(b, in_whole_passes)); /* Before they take any memory. */
    pick *picks = ARENA_NEW(&b->memory, pick, count + 1), *next = picks;
    cursor *cursors = ARENA_NEW(&b->memory, cursor, b->count);
    examples_part *parts = ARENA_NEW(&out->memory->text, examples_part, b->count);
    if (!picks || !cursors || !parts)
        return error_memory(b->err);
    out->pairs = b->items->set.pairs;
    out->rows = count;
    out->parts = parts;
    out->part_count = b->count;
    for (uint32_t i = 0; i < b->count; next += b->items[i++].rows) {
        parts[i] = describe_part(b, &b->items[i]);
        pick_rows(b, i, next);
        TRY(open_cursor(b, &b->items[i].set, &cursors[i]));
    }
    if (!b->in_turn)
        qsort(picks, count, sizeof *picks, by_turn);
    if (b->items->set.labels) {
        TRY(begin_labels(b, count));
        set_digest(b, picks, count);
    }
    return copy_rows(b, picks, count, cursors, parts);
}
