/* Orders a grid's variants by the most telling figure that any of them has, of what the grid trained. A
 * figure counts only if all that have it took it on the same rows. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/aggregate/aggregator.h"
#include "coordinator/aggregate/figures.h"
#include "proto/metrics.h"

/* Most telling first. */
enum { BY_TASK, BY_MNLI, BY_EXACT_MATCH, BY_ACCURACY, BY_LOSS, BY_COMMON_LOSS, BY_TRAIN_LOSS, CRITERIA };

/* Figures of the last stage, with the metric that each is. */
static const struct {
    const char *key, *metric;
} STAGE_FIGURES[CRITERIA] = {[BY_EXACT_MATCH] = {"exact_match", "exact_match"},
                             [BY_ACCURACY] = {"eval_accuracy", "acc"},
                             [BY_LOSS] = {"eval_loss", "loss"},
                             [BY_COMMON_LOSS] = {"common_eval_loss", "loss"},
                             [BY_TRAIN_LOSS] = {"train_loss", "loss"}};

typedef struct {
    const char *key;    /* In the variant's entry. */
    const char *metric; /* As in proto/metrics.h. */
    const char *rows;   /* A digest of the rows that it was taken on. */
    double value;       /* NaN if the variant has none. */
    const json_t *interval;
} figure;

typedef struct {
    size_t index;
    const json_t *summary;
    figure figures[CRITERIA];
    double scores[CRITERIA]; /* Lower is better; infinite if the figure is missing or does not count. */
} standing;

/* ---- A variant's figures ---- */

/* From 1; 0 for a target that is no stage. */
static size_t stage_number(const json_t *summary, const json_t *entry) {
    const json_t *stages = json_object_get(summary, "stages");
    size_t number = json_array_size(stages);
    while (number > 0 && strcmp(figures_text(json_array_get(stages, number - 1), "name"),
                                figures_text(entry, "target")) != 0)
        number--;
    return number;
}

/* Among the entries whose `key` is `name`: the latest stage's or, where nothing was trained, the last
 * target's; in its first precision. NULL if there is none, as when only the base was scored. */
static const json_t *trained_entry(const json_t *summary, const char *list, const char *key, const char *name,
                                   size_t name_length) {
    const json_t *entries = json_object_get(summary, list), *best = NULL;
    size_t latest = json_array_size(json_object_get(summary, "stages")) > 0;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *own = figures_text(entry, key);
        if (strlen(own) != name_length || memcmp(own, name, name_length) != 0 ||
            stage_number(summary, entry) < latest ||
            (best && strcmp(figures_text(best, "target"), figures_text(entry, "target")) == 0))
            continue;
        best = entry;
        latest = stage_number(summary, entry);
    }
    return best;
}

/* "rank_by" is TASK/METRIC, and either may hold a slash. */
static figure task_figure(const json_t *summary) {
    const char *key = json_get_text(summary, "rank_by", NULL);
    for (const char *slash = key; slash && (slash = strchr(slash, '/')); slash++) {
        const json_t *entry = trained_entry(summary, "evaluation", "task", key, (size_t)(slash - key));
        if (entry && metric_find(slash + 1)) {
            return (figure){key, slash + 1, figures_text(entry, "data_sha256"),
                            figures_get(json_object_get(entry, "metrics"), slash + 1),
                            json_object_get(json_object_get(entry, "ci95"), slash + 1)};
        }
    }
    return (figure){.key = key, .value = NAN};
}

/* validation_accuracy is the last target's, which need not be the one that was trained. */
static figure mnli_figure(const json_t *summary) {
    const json_t *entries = json_object_get(summary, "validation");
    if (json_array_size(entries) == 0)
        return (figure){"validation_accuracy", "acc", "", figures_get(summary, "validation_accuracy"), NULL};
    const char *split = figures_text(json_array_get(entries, 0), "split");
    const json_t *entry = trained_entry(summary, "validation", "split", split, strlen(split));
    const json_t *last = json_array_get(entries, json_array_size(entries) - 1);
    bool is_headline = strcmp(figures_text(entry, "target"), figures_text(last, "target")) == 0;
    return (figure){is_headline ? "validation_accuracy" : "trained_accuracy", "acc",
                    figures_text(entry, "data_sha256"), figures_get(entry, "accuracy"),
                    json_object_get(entry, "ci95")};
}

static figure stage_figure(const json_t *summary, size_t by) {
    const json_t *stages = json_object_get(summary, "stages");
    const json_t *stage = json_array_get(stages, json_array_size(stages) - 1);
    const char *key = STAGE_FIGURES[by].key, *metric = STAGE_FIGURES[by].metric;
    return (figure){key, metric, figures_text(json_object_get(stage, "data_sha256"), key),
                    figures_get(stage, key),
                    by <= BY_LOSS ? json_object_get(json_object_get(stage, "eval_ci95"), metric) : NULL};
}

static void read_standing(const json_t *summaries, size_t index, standing *s) {
    *s = (standing){.index = index, .summary = json_array_get(summaries, index)};
    for (size_t by = 0; by < CRITERIA; by++) {
        const figure *f = &s->figures[by];
        s->figures[by] = by == BY_TASK   ? task_figure(s->summary)
                         : by == BY_MNLI ? mnli_figure(s->summary)
                                         : stage_figure(s->summary, by);
        s->scores[by] = isnan(f->value)                           ? INFINITY
                        : metric_find(f->metric)->lower_is_better ? f->value
                                                                  : -f->value;
    }
}

/* ---- The order ---- */

/* Strikes a figure out if two variants took it on different rows, and says so if it would have decided. */
static void settle_figure(standing *all, size_t count, size_t by, bool *decided, json_t **warnings) {
    const standing *first = NULL, *other = NULL;
    for (const standing *s = all; s < all + count && !other; s++) {
        if (isinf(s->scores[by]))
            continue;
        first = first ? first : s;
        if (strcmp(s->figures[by].rows, first->figures[by].rows) != 0 ||
            strcmp(s->figures[by].metric, first->figures[by].metric) != 0)
            other = s;
    }
    for (size_t i = 0; other && i < count; i++)
        all[i].scores[by] = INFINITY;
    bool replaced = other && by == BY_LOSS && !isinf(first->scores[BY_COMMON_LOSS]);
    if (other && !*decided && !replaced) {
        figures_append(warnings, json_sprintf("the variants are not ranked by %s, since %s and %s took it on "
                                              "different rows",
                                              first->figures[by].key, figures_text(first->summary, "variant"),
                                              figures_text(other->summary, "variant")));
    }
    *decided |= first && !other;
}

/* Of sorted standings; CRITERIA if there is none. */
static size_t deciding_figure(const standing *all) {
    size_t by = 0;
    while (by < CRITERIA && isinf(all->scores[by]))
        by++;
    return by;
}

/* A language model's loss is a mean over its own tokens, and another base model may cut a text otherwise. */
static void warn_of_tokenizers(const standing *all, size_t count, json_t **warnings) {
    const json_t *stages = json_object_get(all->summary, "stages");
    const char *task = figures_text(json_array_get(stages, json_array_size(stages) - 1), "task");
    size_t by = deciding_figure(all), other = 0;
    while (other < count && (by == CRITERIA || isinf(all[other].scores[by]) ||
                             !strcmp(figures_text(all->summary, "base_model"),
                                     figures_text(all[other].summary, "base_model"))))
        other++;
    if (other < count && by >= BY_LOSS && strcmp(task, "causal_lm") == 0)
        figures_append(
            warnings,
            json_sprintf("variants with different base models are ranked by %s, a mean over tokens: unless "
                         "they share a tokenizer, rank by an accuracy or bits_per_byte",
                         all->figures[by].key));
}

/* Later figures break ties, and then the order of the grid. */
static int compare_standings(const void *left, const void *right) {
    const standing *a = left, *b = right;
    for (size_t i = 0; i < CRITERIA; i++)
        if (a->scores[i] != b->scores[i])
            return a->scores[i] < b->scores[i] ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* The name that fits the figure of every variant that has it. */
static const char *shared_key(const standing *all, size_t count, size_t by) {
    for (size_t i = 0; by == BY_MNLI && i < count; i++)
        if (!isinf(all[i].scores[by]) && strcmp(all[i].figures[by].key, "trained_accuracy") == 0)
            return all[i].figures[by].key;
    return all->figures[by].key;
}

/* `key` is NULL if nothing is ranked. */
static json_t *variant_json(const standing *s, size_t place, size_t by, const char *key) {
    bool ranked = key && !isinf(s->scores[by]);
    json_t *entry =
        json_pack("{so sO? sO? so so}", "rank", ranked ? figures_count(place + 1) : json_null(), "variant",
                  json_object_get(s->summary, "variant"), "grid", json_object_get(s->summary, "grid"),
                  "validation_accuracy", json_from_double(figures_get(s->summary, "validation_accuracy")),
                  "trained_accuracy", json_from_double(s->figures[BY_MNLI].value));
    for (size_t i = BY_EXACT_MATCH; i < CRITERIA; i++)
        figures_set(&entry, s->figures[i].key, json_from_double(s->figures[i].value));
    if (key && by == BY_TASK)
        figures_set(&entry, key, json_from_double(s->figures[by].value));
    figures_merge(&entry, json_pack("{sO?}", "ranked_ci95", ranked ? s->figures[by].interval : NULL));
    return entry;
}

static json_t *ranking_json(const standing *all, size_t count) {
    size_t by = deciding_figure(all);
    const char *key = by < CRITERIA ? shared_key(all, count, by) : NULL;
    json_t *variants = json_array();
    for (size_t i = 0; i < count; i++)
        figures_append(&variants, variant_json(&all[i], i, by, key));
    return json_pack("{so ss? so}", "validation_accuracy",
                     json_from_double(figures_get(all->summary, "validation_accuracy")), "ranked_by", key,
                     "variants", variants);
}

static drover_status name_the_best(json_t *top, drover_error *err) {
    const char *key = json_get_text(top, "ranked_by", NULL);
    if (!key)
        return DROVER_OK;
    const json_t *best = json_array_get(json_object_get(top, "variants"), 0);
    json_t *finding = json_sprintf("The best variant by %s is %s, with %.4f.", key,
                                   figures_text(best, "variant"), figures_get(best, key));
    return json_array_append_new(json_object_get(top, "findings"), finding) == 0 ? DROVER_OK
                                                                                 : error_memory(err);
}

drover_status aggregate_rank_variants(const json_t *summaries, json_t *top, drover_error *err) {
    size_t count = json_array_size(summaries);
    if (count == 0)
        return DROVER_OK;
    standing *all = calloc(count, sizeof *all);
    if (!all)
        return error_memory(err);
    for (size_t i = 0; i < count; i++)
        read_standing(summaries, i, &all[i]);
    json_t *warnings = json_array();
    bool decided = false;
    for (size_t by = 0; by < CRITERIA; by++)
        settle_figure(all, count, by, &decided, &warnings);
    qsort(all, count, sizeof *all, compare_standings);
    warn_of_tokenizers(all, count, &warnings);
    bool sound = warnings && json_object_update_new(top, ranking_json(all, count)) == 0 &&
                 (json_array_size(warnings) == 0 ||
                  json_array_extend(json_object_get(top, "warnings"), warnings) == 0);
    json_decref(warnings);
    free(all);
    return sound ? name_the_best(top, err) : error_memory(err);
}
