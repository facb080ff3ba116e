#include "common/text.h"
#include "coordinator/aggregate/evaluation/groups.h"
#include "coordinator/aggregate/evaluation/samples.h"
#include "coordinator/aggregate/evaluation/sections.h"
#include "coordinator/aggregate/figures.h"
#include "proto/findings.h"

#define FLIPS_FILE "evaluation_flips.jsonl"

/* Of the rows that flipped each way, so many are quoted, by the end of their text. */
enum { QUOTED_FLIPS = 3, QUOTED_BYTES = 400 };

typedef struct {
    aggregator *a;
    const piece_list *all;
    json_t *entries, *comparisons;
    json_t **entry_of; /* One a piece; borrowed from `entries`, and NULL for one that is not reported. */
    buffer flips;
} writer;

/* ---- Entries ---- */

static drover_status add_entry(writer *w, size_t index, drover_error *err) {
    const piece *p = &w->all->pieces[index];
    const char *file =
        arena_printf(w->a->memory, "tasks/%s/%s.%s.jsonl", p->target->name, p->task->name, p->precision);
    char digest[HASH_TEXT_BYTES];
    hash256 hash = codec_blob_hash(p->task->rows);
    text_to_hex(hash.bytes, HASH_BYTES, digest);
    json_t *entry = json_pack("{so so ss so}", "target", json_from_text(p->target->name), "task",
                              json_from_text(p->task->name), "precision", p->precision, "rows",
                              figures_count(p->row_count));
    figures_merge(&entry, samples_metrics(p));
    figures_merge(&entry,
                  json_pack("{so ss so so so so sb}", "samples", json_from_text(file), "output_type",
                            samples_output_name(p->task->output), "scored",
                            figures_count(p->measure_count ? p->measures->count : 0), "data_sha256",
                            json_from_text(p->task->digest[0] ? p->task->digest : digest), "truncated",
                            figures_count(p->scoring->truncated), "seen_in_training",
                            figures_count(p->scoring->seen_in_training), "trained", p->target->stage > 0));
    if (p->filtered)
        figures_set(&entry, "cut", figures_count(p->cut));
    if (p->answers.logits && p->measure_count > 0 &&
        p->task->output != DROVER__TASK_OUTPUT__TASK_OUTPUT_REGRESS)
        figures_set(&entry, "classes", samples_classes(p, "text", "text_pair"));
    if (json_array_append_new(w->entries, entry) != 0 || !file)
        return error_memory(err);
    w->entry_of[index] = entry;
    return samples_add_file(w->a, p, file, err);
}

static bool has_task(const Drover__TaskGroup *group, uint32_t task) {
    for (size_t i = 0; i < group->n_tasks; i++)
        if (group->tasks[i] == task)
            return true;
    return false;
}

/* Adds the group's entry if `last` is the piece that completes it. */
static drover_status add_group(writer *w, const Drover__TaskGroup *group, const piece *last,
                               drover_error *err) {
    if (!has_task(group, last->scoring->task))
        return DROVER_OK;
    json_t *members = json_array();
    for (const piece *p = w->all->pieces; p <= last; p++) {
        json_t *entry = w->entry_of[p - w->all->pieces];
        if (entry && p->target == last->target && strcmp(p->precision, last->precision) == 0 &&
            has_task(group, p->scoring->task))
            figures_append(&members, json_incref(entry));
    }
    bool sound = members && (json_array_size(members) < group->n_tasks || group->n_metrics == 0 ||
                             json_array_append_new(w->entries, groups_entry(group, members)) == 0);
    json_decref(members);
    return sound ? DROVER_OK : error_memory(err);
}

/* A group follows the last of its tasks. */
static drover_status add_entries(writer *w, drover_error *err) {
    const piece *pieces = w->all->pieces;
    for (size_t start = 0, end = 0; start < w->all->count; start = end) {
        for (; end < w->all->count && pieces[end].scoring == pieces[start].scoring; end++)
            if (pieces[end].judged &&
                piece_is_from(&pieces[end], DROVER__TASK_SECTION__TASK_SECTION_EVALUATION))
                TRY(add_entry(w, end, err));
        for (size_t group = 0; group < w->all->spec->n_groups; group++)
            for (size_t i = start; i < end; i++)
                TRY(w->entry_of[i] ? add_group(w, w->all->spec->groups[group], &pieces[i], err) : DROVER_OK);
    }
    return DROVER_OK;
}

/* ---- Comparisons ---- */

static json_t *quote(const char *text) {
    size_t length = strlen(text);
    if (length <= QUOTED_BYTES)
        return json_from_text(text);
    const char *end = text + length - QUOTED_BYTES;
    while (((unsigned char)*end & 0xC0) == 0x80)
        end++;
    return json_sprintf("…%s", end);
}

static json_t *quote_flips(const piece *a, const piece *b, const json_t *flipped) {
    json_t *examples = json_array();
    for (int gained = 1; gained >= 0; gained--) {
        const json_t *rows = json_object_get(flipped, gained ? "gained" : "lost");
        for (size_t i = 0; i < json_array_size(rows) && i < QUOTED_FLIPS; i++) {
            size_t row = (size_t)json_integer_value(json_array_get(rows, i));
            figures_append(&examples,
                           json_pack("{so sb so? so? so so so}", "index", figures_count(row), "gained",
                                     gained, "text", quote(a->rows[row]->text), "text_pair",
                                     quote(a->rows[row]->text_pair), "label", samples_label_text(a, row), "a",
                                     samples_prediction_text(a, row), "b", samples_prediction_text(b, row)));
        }
    }
    return examples;
}

/* The rows that flipped go to a file of their own, to keep the summary short. Those of the first measure are
 * quoted, if it judges the prediction that the samples show. */
static json_t *compare(writer *w, size_t first, size_t second, size_t index) {
    const piece *a = &w->all->pieces[first], *b = &w->all->pieces[second];
    json_t *entry = groups_comparison_head(w->entry_of[first], w->entry_of[second]);
    json_t *line = json_copy(entry);
    figures_merge(&entry, measure_difference(&a->measures[index], &b->measures[index]));
    json_t *flipped = json_object_get(entry, "flipped");
    if (!flipped) {
        json_decref(line);
        return entry;
    }
    figures_set(&line, "metric", json_from_text(b->measures[index].name));
    figures_merge(&line, json_incref(flipped));
    figures_write_line(&w->flips, line);
    if (&a->measures[index] == piece_measure(a, "acc") || (index == 0 && a->filtered))
        figures_set(&entry, "examples", quote_flips(a, b, flipped));
    figures_set(&entry, "flipped", json_string(FLIPS_FILE));
    return entry;
}

static drover_status compare_pieces(writer *w, drover_error *err) {
    const piece *pieces = w->all->pieces;
    for (size_t second = 0; second < w->all->count; second++) {
        for (size_t first = 0; w->entry_of[second] && first < second; first++) {
            const piece *a = &pieces[first], *b = &pieces[second];
            for (size_t i = 0; section_compares(a, b) && i < a->measure_count; i++)
                if (a->measures[i].width == b->measures[i].width &&
                    json_array_append_new(w->comparisons, compare(w, first, second, i)) != 0)
                    return error_memory(err);
        }
    }
    return w->flips.size > 0 || w->flips.failed ? aggregator_add_file(w->a, FLIPS_FILE, &w->flips, err)
                                                : DROVER_OK;
}

static bool same_text(const json_t *a, const json_t *b, const char *key) {
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* By the rule of section_compares. */
static drover_status compare_groups(writer *w, drover_error *err) {
    for (size_t second = 0; second < json_array_size(w->entries); second++) {
        const json_t *b = json_array_get(w->entries, second);
        bool first_precision = true;
        for (size_t first = 0; json_object_get(b, "tasks") && first < second; first++) {
            const json_t *a = json_array_get(w->entries, first);
            if (!same_text(a, b, "task") || !same_text(a, b, "tasks"))
                continue;
            if (same_text(a, b, "target") ? first_precision : same_text(a, b, "precision"))
                TRY(groups_compare(a, b, w->comparisons, err));
            first_precision &= !same_text(a, b, "target");
        }
    }
    return DROVER_OK;
}

/* ---- Findings ---- */

/* The names of the tasks that are in a group, as an object's keys. NULL if memory runs out. */
static json_t *grouped_tasks(const writer *w) {
    json_t *names = json_object(), *entry, *task;
    size_t i, j;
    json_array_foreach(w->entries, i, entry) {
        json_array_foreach(json_object_get(entry, "tasks"), j, task) {
            figures_set(&names, json_string_value(task), json_true());
        }
    }
    return names;
}

/* The place of one side's target among its task's entries, from 0. */
static size_t place_of(const json_t *own, const json_t *side) {
    size_t place = 0;
    for (size_t i = 1; i < json_array_size(own) && !same_text(json_array_get(own, i - 1), side, "target");
         i++)
        place += !same_text(json_array_get(own, i), json_array_get(own, i - 1), "target");
    return place;
}

static void state_difference(aggregator *a, const json_t *comparison) {
    const json_t *from = json_object_get(comparison, "a"), *to = json_object_get(comparison, "b");
    bool precisions = same_text(from, to, "target");
    const char *differs = precisions ? "precision" : "target";
    buffer text = {0};
    buffer_printf(&text, "On %s %s %s, ", figures_text(comparison, "task"), precisions ? "with" : "in",
                  figures_text(from, precisions ? "target" : "precision"));
    groups_write_difference(comparison, figures_text(from, differs), figures_text(to, differs), &text);
    aggregator_find(a, "%s", buffer_text(&text));
    a->memory->failed |= text.failed;
    buffer_free(&text);
}

/* With many targets and tasks, people read a target against its neighbour and against the first, and a group
 * in place of its tasks. Those comparisons are marked "main". Each gets a sentence for its first metric if it
 * is against the first target. */
static drover_status mark_main_comparisons(writer *w, drover_error *err) {
    json_t *tasks = figures_group(w->entries, "task"), *grouped = grouped_tasks(w), *one;
    bool sound = tasks && grouped;
    size_t i;
    json_array_foreach(w->comparisons, i, one) {
        const char *task = figures_text(one, "task");
        const json_t *own = json_object_get(tasks, task);
        size_t from = place_of(own, json_object_get(one, "a")), to = place_of(own, json_object_get(one, "b"));
        bool main = !json_object_get(grouped, task) && (from == 0 || from + 1 >= to);
        sound &= json_object_set_new(one, "main", json_boolean(main)) == 0;
        const json_t *before = json_array_get(w->comparisons, i - 1);
        if (main && from == 0 &&
            !(same_text(one, before, "task") && same_text(one, before, "a") && same_text(one, before, "b")))
            state_difference(w->a, one);
    }
    json_decref(tasks);
    json_decref(grouped);
    return sound ? arena_status(w->a->memory, err) : error_memory(err);
}

/* Of the first metric of `task`, which is an entry's name. */
static void state_best(const writer *w, const char *task) {
    const json_t *best = NULL;
    const char *metric = NULL;
    size_t i, rivals = 0;
    double top = 0;
    json_t *entry;
    json_array_foreach(w->entries, i, entry) {
        json_t *metrics = json_object_get(entry, "metrics");
        if (strcmp(figures_text(entry, "task"), task) != 0 || json_object_size(metrics) == 0)
            continue;
        metric = json_object_iter_key(json_object_iter(metrics));
        double merit = figures_get(metrics, metric) * (metric_find(metric)->lower_is_better ? -1 : 1);
        if (rivals++ == 0 || merit > top) {
            best = entry;
            top = merit;
        }
    }
    char value[FINDINGS_VALUE_BYTES], rows[TEXT_NUMBER_BYTES];
    if (best) {
        aggregator_find(
            w->a, "On %s (%s rows), %s in %s scores %s%s in %s.", task,
            text_from_count((uint64_t)json_get_integer(best, "scored", 0), rows),
            figures_text(best, "target"), figures_text(best, "precision"), rivals > 1 ? "best, with " : "",
            findings_value(metric, figures_get(json_object_get(best, "metrics"), metric), value), metric);
    }
}

/* Unless the config says: the first metric of the first task, or of the largest group that it is in. */
static drover_status name_headline(writer *w, drover_error *err) {
    const Drover__TasksSpec *spec = w->all->spec;
    const piece *first = NULL;
    for (const piece *p = w->all->pieces; p < w->all->pieces + w->all->count; p++)
        if (piece_is_from(p, DROVER__TASK_SECTION__TASK_SECTION_EVALUATION) && p->measure_count > 0 &&
            (!first || p->scoring->task < first->scoring->task))
            first = p;
    if (!first)
        return DROVER_OK;
    const Drover__TaskGroup *group = NULL;
    for (size_t i = 0; i < spec->n_groups; i++)
        if (spec->groups[i]->n_metrics > 0 && has_task(spec->groups[i], first->scoring->task) &&
            (!group || spec->groups[i]->n_tasks > group->n_tasks))
            group = spec->groups[i];
    state_best(w, group ? group->name : first->task->name);
    json_t *name = spec->rank_by[0] ? json_from_text(spec->rank_by)
                   : group          ? json_sprintf("%s/%s", group->name, group->metrics[0]->name)
                                    : json_sprintf("%s/%s", first->task->name, first->measures->name);
    return json_object_set_new(w->a->summary, "rank_by", name) == 0 ? DROVER_OK : error_memory(err);
}

drover_status section_write_tasks(aggregator *a, const piece_list *all, drover_error *err) {
    writer w = {.a = a,
                .all = all,
                .entries = json_object_get(a->summary, "evaluation"),
                .comparisons = json_object_get(a->summary, "evaluation_comparisons"),
                .entry_of = ARENA_NEW(a->memory, json_t *, all->count)};
    drover_status status = w.entry_of ? add_entries(&w, err) : error_memory(err);
    if (status == DROVER_OK)
        status = compare_pieces(&w, err);
    if (status == DROVER_OK)
        status = compare_groups(&w, err);
    if (status == DROVER_OK)
        status = name_headline(&w, err);
    if (status == DROVER_OK)
        status = mark_main_comparisons(&w, err);
    buffer_free(&w.flips);
    return status;
}
