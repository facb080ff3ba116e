/* MNLI rows in any of their layouts: finds the columns, joins labels by name, and groups premises. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/examples/builder.h"
#include "client/examples/mnli_prompt.h"
#include "common/hash.h"
#include "common/mnli.h"
#include "common/random.h"

enum { PREMISE, HYPOTHESIS, LABEL, GENRE, ROLES };

/* gold_label comes first: beside it, `label1` and the like are single annotators'. */
static const char *const usual_names[ROLES][5] = {{"premise", "sentence1", "text1", "text_a", NULL},
                                                  {"hypothesis", "sentence2", "text2", "text_b", NULL},
                                                  {"gold_label", "label", "labels", "gold", NULL},
                                                  {"genre", NULL}};

/* Numbers texts as they first appear, by a hash of each. */
typedef struct {
    struct numbered {
        uint64_t hash; /* 0 in a free slot. */
        uint32_t number;
    } * slots;
    size_t count, capacity;
} numbering;

typedef struct {
    examples_builder *b;
    const char *given[ROLES]; /* Names from the config. */
    const char *found[ROLES]; /* The usual names that the last row had. */
    mnli_prompt prompt;
    numbering premises, genres;
    bool any_genre;
    hasher digest;
} task;

const char *examples_label_name(int32_t label) {
    return label >= 0 && label < MNLI_LABELS ? mnli_label_names[label] : NULL;
}

static struct numbered *find_slot(const numbering *n, uint64_t hash) {
    size_t at = hash & (n->capacity - 1);
    while (n->slots[at].hash && n->slots[at].hash != hash)
        at = (at + 1) & (n->capacity - 1);
    return &n->slots[at];
}

/* Never 0, which marks an empty slot. */
static uint64_t hash_text(const char *text, size_t length) {
    uint64_t hash = length, word;
    size_t at = 0;
    for (; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, text + at, sizeof word);
        hash = random_at(hash ^ word, at);
    }
    for (word = 0; at < length; at++)
        word = word << 8 | (uint8_t)text[at];
    hash = random_at(hash ^ word, at);
    return hash + !hash;
}

static drover_status number_text(numbering *n, const char *text, size_t length, uint32_t *number,
                                 drover_error *err) {
    if (2 * n->count >= n->capacity) {
        numbering grown = {.count = n->count, .capacity = n->capacity ? 2 * n->capacity : 64};
        if (!(grown.slots = calloc(grown.capacity, sizeof *grown.slots)))
            return error_memory(err);
        for (size_t i = 0; i < n->capacity; i++)
            if (n->slots[i].hash)
                *find_slot(&grown, n->slots[i].hash) = n->slots[i];
        free(n->slots);
        *n = grown;
    }
    uint64_t hash = hash_text(text, length);
    struct numbered *slot = find_slot(n, hash);
    if (!slot->hash)
        *slot = (struct numbered){hash, (uint32_t)n->count++};
    *number = slot->number;
    return DROVER_OK;
}

static const data_value *find_column(task *t, const data_value *row, int role) {
    if (t->given[role])
        return data_lookup(row, t->given[role]);
    const data_value *value = t->found[role] ? data_member(row, t->found[role]) : NULL;
    for (const char *const *name = usual_names[role]; !value && *name; name++)
        if ((value = data_member(row, *name)))
            t->found[role] = *name;
    return value;
}

static drover_status need_text(task *t, const data_value *row, int role, const data_value **value) {
    const char *key = usual_names[role][0];
    char problem[256];
    if (!(*value = find_column(t, row, role))) {
        if (t->given[role])
            return examples_need_column(row, t->given[role], value, t->b->err);
        snprintf(problem, sizeof problem,
                 "there is no column '%s' or '%s' (name another with the dataset's key %s)", key,
                 usual_names[role][1], key);
        data_column_error(row, problem, t->b->err);
        return DROVER_ERROR_INPUT;
    }
    if ((*value)->kind != DATA_TEXT && (*value)->kind != DATA_NUMBER)
        return error_input(t->b->err, "the %s is %s", key, (*value)->kind == DATA_NULL ? "null" : "not text");
    return DROVER_OK;
}

static int32_t label_by_name(const char *text) {
    for (int32_t i = 0; i < MNLI_LABELS; i++)
        if (data_same_name(text, mnli_label_names[i]))
            return i;
    return data_same_name(text, "contradictory") ? EXAMPLES_CONTRADICTION : EXAMPLES_UNLABELLED;
}

static drover_status read_label(task *t, const data_value *row, int32_t *label) {
    const data_value *value = find_column(t, row, LABEL);
    const config_strings *names = &t->b->dataset->label_names;
    *label = EXAMPLES_UNLABELLED;
    if (!value && t->given[LABEL] && t->b->set->rows == 1)
        return examples_need_column(row, t->given[LABEL], &value, t->b->err);
    /* As names, "" and "-" are the same. */
    if (!value || value->kind == DATA_NULL || (value->kind == DATA_TEXT && data_same_name(value->text, "-")))
        return DROVER_OK;
    if ((*label = label_by_name(value->text)) != EXAMPLES_UNLABELLED)
        return DROVER_OK;
    char *end;
    double number = strtod(value->text, &end);
    bool numeric = end > value->text && !end[strspn(end, " \t")];
    if (numeric && (number == 0 || number == 1 || number == 2))
        *label = names->count ? label_by_name(names->items[(int)number]) : (int32_t)number;
    else if (!numeric || number != -1)
        return error_input(t->b->err,
                           "the label '%.60s' is not entailment, neutral or contradiction, nor 0, 1 or 2, "
                           "nor - or -1 for none",
                           value->text);
    return DROVER_OK;
}

static drover_status add_genre(task *t, const data_value *row) {
    struct examples_memory *m = t->b->arrays;
    const data_value *genre = find_column(t, row, GENRE);
    const char *name = genre && genre->length ? genre->text : "unknown";
    uint32_t number;
    t->any_genre |= genre && genre->length;
    TRY(number_text(&t->genres, name, strlen(name), &number, t->b->err));
    if (number == BUFFER_COUNT(&m->genre_names, const char *)) {
        name = arena_strdup(&m->text, name);
        buffer_append(&m->genre_names, (const void *)&name, sizeof name);
    }
    buffer_append(&m->genres, &number, sizeof number);
    return DROVER_OK;
}

static drover_status add_tokens(task *t, const data_value *row, const data_value *premise,
                                const data_value *hypothesis) {
    examples_builder *b = t->b;
    const examples_options *o = b->options;
    drover_tokens *e = &b->encoded;
    uint8_t *flags;
    if (o->pair)
        TRY(drover_tokenizer_encode_pair(o->tokenizer, premise->text, premise->length, hypothesis->text,
                                         hypothesis->length, o->max_length, e, b->err));
    else
        TRY(mnli_prompt_encode(&t->prompt, row, premise, hypothesis, o->max_length, e, b->err));
    if (!e->count)
        return error_input(b->err, "the row has no tokens");
    TRY(examples_append(b, row, e->ids, e->count, e->truncated > 0, &flags));
    for (size_t i = 0; o->pair && i < e->count; i++)
        flags[i] = e->type_ids[i] ? EXAMPLES_SECOND_SEGMENT : 0;
    return DROVER_OK;
}

static drover_status add_row(void *user, const data_value *row, drover_error *err) {
    task *t = user;
    examples_builder *b = t->b;
    const data_value *premise, *hypothesis;
    int32_t label;
    uint32_t group;
    TRY(need_text(t, row, PREMISE, &premise));
    TRY(need_text(t, row, HYPOTHESIS, &hypothesis));
    TRY(read_label(t, row, &label));
    b->set->unlabelled += label == EXAMPLES_UNLABELLED;
    if (label == EXAMPLES_UNLABELLED && !b->options->keep_unlabelled)
        return DROVER_OK;
    TRY(add_tokens(t, row, premise, hypothesis));
    TRY(number_text(&t->premises, premise->text, premise->length, &group, err));
    buffer_append(&b->arrays->groups, &group, sizeof group);
    buffer_append(&b->arrays->labels, &label, sizeof label);
    examples_append_text(b, premise->text, hypothesis->text);
    hasher_add_field(&t->digest, premise->text, premise->length);
    hasher_add_field(&t->digest, hypothesis->text, hypothesis->length);
    hasher_add_u64(&t->digest, (uint64_t)label);
    return add_genre(t, row);
}

static drover_status build(task *t) {
    examples_builder *b = t->b;
    for (int role = 0; role < ROLES; role++) {
        if (t->given[role])
            TRY(examples_want(b, t->given[role]));
        for (const char *const *name = usual_names[role]; !t->given[role] && *name; name++)
            TRY(examples_want(b, *name));
    }
    if (mnli_prompt_open(&t->prompt, b->options->tokenizer, b->options->template_text, b->err) != DROVER_OK)
        return error_wrap(b->err, "%s", b->dataset->where);
    for (const examples_template *part = t->prompt.template; part->field; part = part->next)
        TRY(examples_want(b, part->field));

    hasher_begin(&t->digest);
    TRY(examples_read_rows(b, add_row, t));
    if (!b->set->count)
        return error_input(b->err,
                           "%s: none of the %zu rows of %s has a label to train on (name the column with the "
                           "dataset's key label)",
                           b->dataset->where, b->set->rows, b->path);
    hash256 digest = hasher_end(&t->digest);
    hash_to_text(&digest, b->set->digest);
    b->set->shape = "MNLI";
    b->set->group_count = t->premises.count;
    if (!t->any_genre) {
        TRY(buffer_status(&b->arrays->genres, b->err));
        TRY(buffer_status(&b->arrays->genre_names, b->err));
        buffer_free(&b->arrays->genres);
        buffer_free(&b->arrays->genre_names);
    }
    return DROVER_OK;
}

drover_status examples_build_mnli(examples_builder *b) {
    task t = {.b = b, .given = {b->dataset->premise, b->dataset->hypothesis, b->dataset->label}};
    drover_status status = build(&t);
    mnli_prompt_free(&t.prompt);
    free(t.premises.slots);
    free(t.genres.slots);
    return status;
}
