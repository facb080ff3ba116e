/* Finds a labelled row's texts and label, whatever the file calls them, and groups rows by first text. */
#include <stdio.h>
#include <string.h>

#include "client/examples/labels.h"
#include "client/examples/mnli.h"
#include "client/examples/mnli_prompt.h"
#include "common/hash.h"

enum { PREMISE, HYPOTHESIS, LABEL, GENRE, ROLES };

/* gold_label comes first: beside it, `label1` and the like are single annotators'. */
static const char *const usual_names[ROLES][5] = {{"premise", "sentence1", "text1", "text_a", NULL},
                                                  {"hypothesis", "sentence2", "text2", "text_b", NULL},
                                                  {"gold_label", "label", "labels", "gold", NULL},
                                                  {"genre", NULL}};

/* The inputs that are recognised where no template is given: pairs, then single texts. */
static const char *const layouts[][2] = {
    {"{text}", "{text_pair}"},      {"{premise}", "{hypothesis}"}, {"{sentence1}", "{sentence2}"},
    {"{question1}", "{question2}"}, {"{question}", "{sentence}"},  {"{text1}", "{text2}"},
    {"{text_a}", "{text_b}"},       {"{query}", "{passage}"},      {"{text}", NULL},
    {"{sentence}", NULL},
};

typedef struct {
    examples_builder *b;
    bool is_mnli;
    const char *given[ROLES]; /* Names from the config. */
    const char *found[ROLES]; /* The usual names that the last row had. */

    bool prompted; /* The pair goes in `prompt`. */
    mnli_prompt prompt;
    const char *sources[2]; /* Of the templates, which MNLI does without. */
    const examples_template *templates[2];
    buffer texts[2];
    size_t empty[2];

    bool reads_nli; /* By `nli`, for a head with these `places`; otherwise by `labels`. */
    uint32_t places[MNLI_LABELS];
    mnli_reader nli;
    label_reader labels;

    text_table groups, genres;
    bool any_genre;
    hasher digest;
} task;

/* ---- Columns ---- */

static const data_value *find_column(task *t, const data_value *row, int role) {
    if (t->given[role])
        return data_lookup(row, t->given[role]);
    const data_value *value = t->found[role] ? data_lookup(row, t->found[role]) : NULL;
    for (const char *const *name = usual_names[role]; !value && *name; name++)
        if ((value = data_take(row, *name)))
            t->found[role] = *name;
    return value;
}

static drover_status need_text(task *t, const data_value *row, int role, data_value *out) {
    const char *key = usual_names[role][0];
    const data_value *value = find_column(t, row, role);
    if (!value && t->given[role])
        TRY(data_need_column(row, t->given[role], &value, t->b->err));
    if (!value) {
        char problem[256];
        snprintf(problem, sizeof problem,
                 "there is no column '%s' or '%s' (name another with the dataset's key %s)", key,
                 usual_names[role][1], key);
        data_column_error(row, problem, t->b->err);
        return DROVER_ERROR_INPUT;
    }
    if (value->kind != DATA_TEXT && value->kind != DATA_NUMBER)
        return error_input(t->b->err, "the %s is %s", key, value->kind == DATA_NULL ? "null" : "not text");
    *out = *value;
    return DROVER_OK;
}

static drover_status parse_templates(task *t, const char *const sources[2]) {
    static const char *const KEYS[] = {"text", "text_pair"};
    for (size_t i = 0; i < 2; i++) {
        t->sources[i] = sources[i];
        t->templates[i] = NULL;
        if (sources[i])
            TRY(examples_template_parse(&t->b->memory, KEYS[i], sources[i], &t->templates[i], t->b->err));
        if (sources[i] && !t->templates[i]->field)
            return error_input(t->b->err, "%s is a template, and has no field; write a column as \"{%.60s}\"",
                               KEYS[i], sources[i]);
    }
    return DROVER_OK;
}

/* Peeks, so that a layout that does not fit takes no column. */
static bool has_fields(const task *t, const data_value *row) {
    for (size_t i = 0; i < 2; i++) {
        for (const examples_template *part = t->templates[i]; part && part->field; part = part->next) {
            char column[128];
            snprintf(column, sizeof column, "%.*s", (int)strcspn(part->field, "."), part->field);
            if (!data_member(row, part->field) && !data_member(row, column))
                return false;
        }
    }
    return true;
}

static bool is_one_field(const examples_template *template) {
    return !template || (!*template->literal && !template->next->field && !*template->next->literal);
}

/* The head's own templates come first. Other columns may stand in only where those add no words. */
static drover_status recognise(task *t, const data_value *row) {
    const classify_labels *head = t->b->options->head;
    bool remembered = head && head->text && !t->b->options->own_layout;
    if (remembered) {
        TRY(parse_templates(t, (const char *[]){head->text, head->text_pair}));
        if (has_fields(t, row) || !is_one_field(t->templates[0]) || !is_one_field(t->templates[1]))
            return DROVER_OK;
    }
    for (size_t i = 0; i < ARRAY_COUNT(layouts); i++) {
        TRY(parse_templates(t, layouts[i]));
        if (has_fields(t, row) && (!remembered || !head->text_pair == !layouts[i][1]))
            return DROVER_OK;
    }
    if (remembered)
        return parse_templates(t, (const char *[]){head->text, head->text_pair});
    data_column_error(row,
                      "no column of texts is recognised; give a template such as text: \"{review}\", and "
                      "text_pair for a pair",
                      t->b->err);
    return DROVER_ERROR_INPUT;
}

/* The second text is of kind DATA_NULL if there is none. */
static drover_status read_texts(task *t, const data_value *row, data_value texts[2]) {
    t->b->names_unused |= (t->is_mnli || !t->templates[0]) && !t->b->options->prompts_only;
    if (!t->is_mnli && !t->templates[0])
        TRY(recognise(t, row));
    for (int i = 0; i < 2; i++) {
        texts[i] = (data_value){.kind = DATA_NULL, .text = ""};
        if (t->is_mnli) {
            TRY(need_text(t, row, i, &texts[i]));
        } else if (t->templates[i]) {
            TRY(examples_template_fill(t->templates[i], row, &t->texts[i], t->b->err));
            texts[i] = (data_value){
                .kind = DATA_TEXT, .text = buffer_text(&t->texts[i]), .length = t->texts[i].size};
        }
    }
    return DROVER_OK;
}

/* ---- Rows ---- */

static drover_status read_label(task *t, const data_value *row, int32_t *label) {
    examples_builder *b = t->b;
    const data_value *value = find_column(t, row, LABEL);
    if (!value && t->given[LABEL] && b->set->rows == 1)
        TRY(data_need_column(row, t->given[LABEL], &value, b->err));
    if (!value && b->set->rows == 1 && !t->is_mnli && !b->options->keep_unlabelled) {
        data_column_error(row, "there is no column 'label' (name another with the dataset's key label)",
                          b->err);
        return DROVER_ERROR_INPUT;
    }
    /* Only MNLI's digest has the label's number: elsewhere that depends on the head. */
    for (const data_value *item = value && value->first ? value->first : value; item && !t->is_mnli;
         item = item == value ? NULL : item->next)
        hasher_add_field(&t->digest, item->text, item->length);
    return t->reads_nli ? mnli_read_label(&t->nli, b, value, label)
                        : labels_read(&t->labels, row, value, label);
}

static drover_status add_tokens(task *t, const data_value *row, const data_value texts[2]) {
    examples_builder *b = t->b;
    const examples_options *o = b->options;
    drover_tokens *e = &b->encoded;
    uint8_t *flags;
    if (t->prompted && texts[1].kind == DATA_NULL)
        return error_input(b->err,
                           "the classifier compares a premise with a hypothesis, and the row has one text");
    if (t->prompted)
        TRY(mnli_prompt_encode(&t->prompt, row, texts, texts + 1, o->max_length, e, b->err));
    else if (!t->is_mnli)
        TRY(drover_tokenizer_encode_truncated(o->tokenizer, texts[0].text, texts[0].length,
                                              t->templates[1] ? texts[1].text : NULL, texts[1].length,
                                              o->max_length, e, b->err));
    else
        TRY(drover_tokenizer_encode_pair(o->tokenizer, texts[0].text, texts[0].length, texts[1].text,
                                         texts[1].length, o->max_length, e, b->err));
    if (!e->count)
        return error_input(b->err, "the row has no tokens");
    TRY(examples_append(b, row, e->ids, e->count, e->truncated > 0, &flags));
    for (size_t i = 0; o->pair && i < e->count; i++)
        flags[i] = e->type_ids[i] ? EXAMPLES_SECOND_SEGMENT : 0;
    return DROVER_OK;
}

/* By the text's hash, so that the table does not hold a copy of the file. */
static drover_status add_group(task *t, const data_value *text) {
    hash256 hash = hash_bytes(text->text, text->length);
    uint32_t group = text_table_add(&t->groups, hash.bytes, HASH_BYTES / 2);
    buffer_append(&t->b->arrays->groups, &group, sizeof group);
    return group == TABLE_NONE ? error_memory(t->b->err) : DROVER_OK;
}

static drover_status add_genre(task *t, const data_value *row) {
    struct examples_memory *m = t->b->arrays;
    const data_value *genre = find_column(t, row, GENRE);
    const char *name = genre && genre->length ? genre->text : "unknown";
    t->any_genre |= genre && genre->length;
    uint32_t number = text_table_add(&t->genres, name, strlen(name));
    if (number == TABLE_NONE)
        return error_memory(t->b->err);
    if (number == BUFFER_COUNT(&m->genre_names, const char *)) {
        name = arena_strdup(&m->text, name);
        buffer_append(&m->genre_names, (const void *)&name, sizeof name);
    }
    buffer_append(&m->genres, &number, sizeof number);
    return DROVER_OK;
}

static drover_status add_row(void *user, const data_value *row, drover_error *err) {
    task *t = user;
    examples_builder *b = t->b;
    data_value texts[2];
    int32_t label;
    (void)err;
    TRY(read_texts(t, row, texts));
    if (b->options->prompts_only)
        return add_tokens(t, row, texts);
    TRY(read_label(t, row, &label));
    b->set->unlabelled += label == EXAMPLES_UNLABELLED;
    if (label == EXAMPLES_UNLABELLED && !b->options->keep_unlabelled)
        return DROVER_OK;
    TRY(add_tokens(t, row, texts));
    TRY(add_group(t, texts));
    buffer_append(&b->arrays->labels, &label, sizeof label);
    examples_append_text(b, texts[0].text, texts[1].text);
    for (size_t i = 0; i < 2; i++) {
        t->empty[i] += texts[i].kind != DATA_NULL && !texts[i].text[strspn(texts[i].text, " \t\r\n")];
        hasher_add_field(&t->digest, texts[i].text, texts[i].length);
    }
    if (t->is_mnli)
        hasher_add_u64(&t->digest, (uint64_t)label);
    /* In other files a genre is as likely to be the label. */
    return t->reads_nli ? add_genre(t, row) : DROVER_OK;
}

/* ---- The set ---- */

static drover_status want_fields(task *t, const examples_template *template) {
    for (; template && template->field; template = template->next)
        TRY(examples_want(t->b, template->field));
    return DROVER_OK;
}

static drover_status want_templates(task *t, const char *const sources[2]) {
    if (parse_templates(t, sources) != DROVER_OK)
        return error_wrap(t->b->err, "%s", t->b->dataset->where);
    TRY(want_fields(t, t->templates[0]));
    return want_fields(t, t->templates[1]);
}

static drover_status open_inputs(task *t) {
    examples_builder *b = t->b;
    const classify_labels *head = b->options->head;
    t->prompted = !b->options->pair && (t->is_mnli || (t->reads_nli && !head->text));
    const char *prompt = t->is_mnli ? b->options->template_text : t->prompted ? head->mnli_template : NULL;
    if (mnli_prompt_open(&t->prompt, b->options->tokenizer, prompt, b->err) != DROVER_OK)
        return error_wrap(b->err, "%s", b->dataset->where);
    if (t->is_mnli || t->prompted)
        TRY(want_fields(t, t->prompt.template));
    if (t->is_mnli)
        return DROVER_OK;
    for (size_t i = 0; !b->dataset->text && i < ARRAY_COUNT(layouts); i++)
        TRY(want_templates(t, layouts[i]));
    if (!b->dataset->text && head)
        TRY(want_templates(t, (const char *[]){head->text, head->text_pair}));
    return want_templates(t, (const char *[]){b->dataset->text, b->dataset->text_pair});
}

static drover_status open_labels(task *t) {
    examples_builder *b = t->b;
    const classify_labels *head = t->is_mnli ? NULL : b->options->head;
    if (head && head->count == 0)
        return error_input(b->err, "%s: the model has no classification head", b->dataset->where);
    TRY(labels_open(&t->labels, b, head));
    t->reads_nli = t->is_mnli || (head && mnli_find_labels(head, t->places));
    for (uint32_t i = 0; t->is_mnli && i < MNLI_LABELS; i++)
        t->places[i] = i;
    t->found[LABEL] = head && head->column && !b->options->own_layout ? head->column
                      : labels_are_scores(&t->labels)                 ? "score"
                                                                      : NULL;
    if (t->found[LABEL])
        TRY(examples_want(b, t->found[LABEL]));
    for (int role = t->is_mnli ? PREMISE : LABEL; role < ROLES; role++) {
        if (t->given[role])
            TRY(examples_want(b, t->given[role]));
        for (const char *const *name = usual_names[role]; !t->given[role] && *name; name++)
            TRY(examples_want(b, *name));
    }
    return DROVER_OK;
}

static void warn_of_empty(const task *t) {
    static const char *const NAMES[2][2] = {{"texts", "second texts"}, {"premises", "hypotheses"}};
    for (size_t i = 0; i < 2; i++)
        if (t->empty[i])
            examples_warn(t->b, "%zu of %zu %s %s empty", t->empty[i], t->b->set->count, NAMES[t->is_mnli][i],
                          t->empty[i] == 1 ? "is" : "are");
}

static const char *keep(const task *t, const char *text) {
    return text ? arena_strdup(&t->b->arrays->text, text) : NULL;
}

static drover_status finish(task *t) {
    examples_builder *b = t->b;
    if (!b->set->count)
        return error_input(b->err,
                           "%s: none of the %zu rows of %s has a label to train on (name the column with the "
                           "dataset's key label)",
                           b->dataset->where, b->set->rows, b->path);
    TRY(t->reads_nli ? mnli_finish_labels(&t->nli, b, t->places) : labels_finish(&t->labels));
    classify_labels *classes = &b->set->labelling.classes;
    classes->text = keep(t, t->sources[0]);
    classes->text_pair = keep(t, t->sources[1]);
    classes->column = keep(t, t->given[LABEL] ? t->given[LABEL] : t->found[LABEL]);
    warn_of_empty(t);
    hash256 digest = hasher_end(&t->digest);
    hash_to_text(&digest, b->set->digest);
    b->set->shape = t->is_mnli ? "MNLI" : t->templates[1] ? "pairs of texts" : "single texts";
    b->set->group_count = text_table_count(&t->groups);
    if (!t->any_genre) {
        TRY(buffer_status(&b->arrays->genres, b->err));
        TRY(buffer_status(&b->arrays->genre_names, b->err));
        buffer_free(&b->arrays->genres);
        buffer_free(&b->arrays->genre_names);
    }
    return DROVER_OK;
}

static drover_status build(task *t) {
    TRY(open_labels(t));
    TRY(open_inputs(t));
    hasher_begin(&t->digest);
    TRY(examples_read_rows(t->b, add_row, t));
    return t->b->options->prompts_only ? DROVER_OK : finish(t);
}

drover_status examples_build_classify(examples_builder *b) {
    task t = {.b = b,
              .is_mnli = b->options->task == CONFIG_TASK_MNLI,
              .given = {b->dataset->premise, b->dataset->hypothesis, b->dataset->label}};
    drover_status status = build(&t);
    mnli_prompt_free(&t.prompt);
    labels_free(&t.labels);
    buffer_free(&t.texts[0]);
    buffer_free(&t.texts[1]);
    text_table_free(&t.groups);
    text_table_free(&t.genres);
    return status;
}
