/* Two runs' benchmarks and eval_datasets, paired through the terms that their files hold for each row. */
#include <math.h>
#include <string.h>

#include "cli/commands/compare/compare.h"
#include "cli/output/evaluation.h"
#include "cli/output/output.h"
#include "common/log.h"
#include "common/table.h"
#include "coordinator/aggregate/evaluation/groups.h"
#include "coordinator/aggregate/evaluation/measure.h"
#include "coordinator/aggregate/figures.h"

/* ---- A file of rows as measures ---- */

typedef struct {
    measure m;
    buffer terms; /* double */
} column;

typedef struct {
    arena memory;
    column *columns; /* One for each metric of the first row that has any. */
    size_t count;
    buffer rows; /* uint32_t: those that are scored */
    /* Numbers the classes alike in both runs, whose classifiers may order them differently. */
    text_table *classes;
} scored_rows;

static void scored_free(scored_rows *s) {
    for (size_t i = 0; i < s->count; i++)
        buffer_free(&s->columns[i].terms);
    buffer_free(&s->rows);
    arena_free(&s->memory);
}

static void open_columns(scored_rows *s, const json_t *line, json_t *terms) {
    s->columns = ARENA_NEW(&s->memory, column, json_object_size(terms));
    const char *name;
    json_t *value;
    json_object_foreach(terms, name, value) {
        measure m = {.metric = metric_find(name),
                     .name = arena_strdup(&s->memory, name),
                     .multi_label = json_is_array(json_object_get(line, "prediction"))};
        if (!m.metric || s->memory.failed)
            continue;
        m.width = measure_width(m.metric, m.multi_label);
        if (m.width == 0)
            m.width = json_is_array(value) ? json_array_size(value) : 1;
        s->columns[s->count++].m = m;
    }
}

static bool add_terms(scored_rows *s, column *c, const json_t *line) {
    const json_t *terms = json_object_get(json_object_get(line, "terms"), c->m.name);
    if (!terms || (json_is_array(terms) ? json_array_size(terms) : 1) != c->m.width)
        return false;
    metric_kind kind = c->m.metric->kind;
    bool by_name = (kind == METRIC_MACRO_F1 || kind == METRIC_MCC) &&
                   json_is_string(json_object_get(line, "prediction"));
    for (size_t i = 0; i < c->m.width; i++) {
        /* Null stands for an infinite loss, of a label that the classifier lacks. */
        double term = json_as_double(json_is_array(terms) ? json_array_get(terms, i) : terms, NAN);
        const char *name = figures_text(line, i ? "prediction" : "label");
        term = by_name ? text_table_add(s->classes, name, strlen(name)) : term;
        buffer_append(&c->terms, &term, sizeof term);
    }
    return true;
}

static bool add_row(void *user, const json_t *line, size_t index) {
    scored_rows *s = user;
    json_t *terms = json_object_get(line, "terms");
    if (!terms)
        return true;
    if (!s->columns)
        open_columns(s, line, terms);
    buffer_append(&s->rows, &(uint32_t){(uint32_t)index}, sizeof(uint32_t));
    for (size_t i = 0; i < s->count; i++)
        if (!add_terms(s, &s->columns[i], line))
            return false;
    return true;
}

static drover_status read_scored(const compare_run *run, const json_t *entry, scored_rows *s,
                                 drover_error *err) {
    TRY(compare_read_rows(run, entry, "samples", add_row, s, err));
    for (column *c = s->columns; c && c < s->columns + s->count; c++) {
        TRY(buffer_status(&c->terms, err));
        c->m.terms = BUFFER_ITEMS(&c->terms, double);
        c->m.rows = BUFFER_ITEMS(&s->rows, uint32_t);
        c->m.count = BUFFER_COUNT(&s->rows, uint32_t);
    }
    TRY(buffer_status(&s->rows, err));
    return arena_status(&s->memory, err);
}

/* ---- Pairs of entries ---- */

typedef struct {
    const compare_run *a, *b;
    json_t *out;
    drover_error *err;
} comparing;

static drover_status refuse_other_rows(const comparing *c, const json_t *a, const json_t *b) {
    return error_input(c->err,
                       "the runs are on different data: task '%s' does not have the same rows in %s (%.0f "
                       "rows) and %s (%.0f rows)",
                       figures_text(b, "task"), c->a->folder, figures_get(a, "rows"), c->b->folder,
                       figures_get(b, "rows"));
}

static drover_status compare_measures(const comparing *c, const json_t *a, const json_t *b,
                                      const scored_rows *first, const scored_rows *second) {
    if (first->rows.size != second->rows.size ||
        (first->rows.size && memcmp(first->rows.data, second->rows.data, first->rows.size) != 0))
        return refuse_other_rows(c, a, b);
    for (size_t j = 0; j < second->count; j++) {
        for (size_t i = 0; i < first->count; i++) {
            const measure *x = &first->columns[i].m, *y = &second->columns[j].m;
            if (strcmp(x->name, y->name) != 0 || x->width != y->width || x->multi_label != y->multi_label)
                continue;
            json_t *entry = groups_comparison_head(a, b);
            figures_merge(&entry, measure_difference(x, y));
            if (json_array_append_new(c->out, entry) != 0)
                return error_memory(c->err);
        }
    }
    return DROVER_OK;
}

static drover_status compare_entries(const comparing *c, const json_t *a, const json_t *b) {
    if (!figures_same(a, b, "data_sha256"))
        return refuse_other_rows(c, a, b);
    if (json_object_get(b, "tasks"))
        return groups_compare(a, b, c->out, c->err);
    text_table classes = {0};
    scored_rows first = {.classes = &classes}, second = {.classes = &classes};
    drover_status status = read_scored(c->a, a, &first, c->err);
    if (status == DROVER_OK)
        status = read_scored(c->b, b, &second, c->err);
    if (status == DROVER_OK)
        status = compare_measures(c, a, b, &first, &second);
    scored_free(&first);
    scored_free(&second);
    text_table_free(&classes);
    return status;
}

/* `a_own` and `b_own` are the two runs' entries of the task of `second`. */
static drover_status compare_with_partners(const comparing *c, const json_t *a_own, const json_t *b_own,
                                           const json_t *second) {
    bool headline = figures_headline(b_own) == second;
    if (headline && !a_own)
        log_warning("%s has no task '%s' to compare", c->a->folder, figures_text(second, "task"));
    for (size_t i = 0; i < json_array_size(a_own); i++) {
        const json_t *first = json_array_get(a_own, i);
        if ((figures_same(first, second, "target") && figures_same(first, second, "precision")) ||
            (headline && figures_headline(a_own) == first))
            TRY(compare_entries(c, first, second));
    }
    return DROVER_OK;
}

/* A group follows its tasks in each summary, so their comparisons are there when its own is made. */
drover_status compare_evaluation(const compare_run *a, const compare_run *b, json_t *out, drover_error *err) {
    const comparing c = {a, b, out, err};
    const json_t *entries = json_object_get(b->summary, "evaluation");
    json_t *a_tasks = figures_group(json_object_get(a->summary, "evaluation"), "task");
    json_t *b_tasks = figures_group(entries, "task");
    drover_status status = a_tasks && b_tasks ? DROVER_OK : error_memory(err);
    for (size_t i = 0; status == DROVER_OK && i < json_array_size(entries); i++) {
        const json_t *second = json_array_get(entries, i);
        const char *task = figures_text(second, "task");
        status =
            compare_with_partners(&c, json_object_get(a_tasks, task), json_object_get(b_tasks, task), second);
    }
    json_decref(a_tasks);
    json_decref(b_tasks);
    return status;
}

/* ---- Each eval_dataset, after the last stage that was scored on it ---- */

/* A later stage drops a classifier's head, so its eval_dataset has no figures in the cells after its own. */
static const json_t *final_cell(const compare_run *run, const json_t *like) {
    const json_t *cells = json_object_get(run->summary, "forgetting"), *last = NULL;
    for (size_t i = 0; i < json_array_size(cells); i++) {
        const json_t *cell = json_array_get(cells, i);
        if (figures_same(cell, like, "dataset") && json_object_size(json_object_get(cell, "metrics")) > 0)
            last = cell;
    }
    return last;
}

/* One of a cell's two files as an entry of `evaluation`. NULL if it has no such file or metric, or no
 * digest of its rows, as in a run that release 0.1 submitted. */
static json_t *cell_entry(const json_t *cell, const char *file, const char *metric) {
    const char *digest = figures_text(json_object_get(cell, "data_sha256"), metric);
    if (!digest[0])
        return NULL;
    return json_pack("{sO sO sO ss ss}", "task", json_object_get(cell, "dataset"), "target",
                     json_object_get(cell, "after"), "rows", json_object_get(cell, "rows"), "samples",
                     json_get_text(cell, file, NULL), "data_sha256", digest);
}

static drover_status compare_cells(const comparing *c, const json_t *cell, const char *file,
                                   const char *metric) {
    json_t *a = cell_entry(final_cell(c->a, cell), file, metric), *b = cell_entry(cell, file, metric);
    drover_status status = DROVER_OK;
    if (a && b && figures_same(a, b, "data_sha256"))
        status = compare_entries(c, a, b);
    else if (a && b)
        log_warning("the eval_dataset of %s has other rows in the two runs, so its %s is not compared",
                    figures_text(b, "task"), metric);
    json_decref(a);
    json_decref(b);
    return status;
}

drover_status compare_stages(const compare_run *a, const compare_run *b, json_t *out, drover_error *err) {
    const comparing c = {a, b, out, err};
    size_t i;
    json_t *cell;
    json_array_foreach(json_object_get(b->summary, "forgetting"), i, cell) {
        if (final_cell(b, cell) == cell) {
            TRY(compare_cells(&c, cell, "predictions", "loss"));
            TRY(compare_cells(&c, cell, "replies", "exact_match"));
        }
    }
    return DROVER_OK;
}

drover_status compare_print_evaluation(const json_t *entries, const char *heading, drover_error *err) {
    if (json_array_size(entries) == 0)
        return DROVER_OK;
    output_printf("\n%s, from A to B:\n", heading);
    TRY(results_print_differences(entries, err));
    size_t i;
    json_t *one;
    json_array_foreach(entries, i, one) {
        if (!json_is_object(json_object_get(one, "flipped")) ||
            figures_get(one, "gained") + figures_get(one, "lost") == 0)
            continue;
        const json_t *b = json_object_get(one, "b");
        output_printf("\n");
        output_line("%s, by %s, for %s %s:", figures_text(one, "task"), figures_text(one, "metric"),
                    figures_text(b, "target"), figures_text(b, "precision"));
        compare_print_flipped(one);
    }
    return DROVER_OK;
}
