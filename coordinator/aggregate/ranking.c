/* Orders a grid's variants by the most telling figure that any of them has. */
#include <math.h>
#include <stdlib.h>

#include "coordinator/aggregate/aggregator.h"
#include "coordinator/aggregate/figures.h"

typedef struct {
    const char *key;
    bool of_stage; /* Of the last stage, not of the summary. */
    double sign;   /* Makes lower better. */
} criterion;

static const criterion CRITERIA[] = {{"validation_accuracy", false, -1},
                                     {"exact_match", true, -1},
                                     {"eval_accuracy", true, -1},
                                     {"eval_loss", true, 1},
                                     {"train_loss", true, 1}};

typedef struct {
    size_t index;
    double scores[ARRAY_COUNT(CRITERIA)]; /* Lower is better; infinite if the figure is missing. */
} standing;

static double figure_of(const json_t *summary, const criterion *c) {
    const json_t *stages = json_object_get(summary, "stages");
    return figures_get(c->of_stage ? json_array_get(stages, json_array_size(stages) - 1) : summary, c->key);
}

/* Later figures break ties, and then the order of the grid. */
static int compare_standings(const void *left, const void *right) {
    const standing *a = left, *b = right;
    for (size_t i = 0; i < ARRAY_COUNT(CRITERIA); i++)
        if (a->scores[i] != b->scores[i])
            return a->scores[i] < b->scores[i] ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static json_t *variant_json(const json_t *summary, json_t *rank) {
    json_t *entry = json_pack("{so sO? sO?}", "rank", rank, "variant", json_object_get(summary, "variant"),
                              "grid", json_object_get(summary, "grid"));
    for (size_t i = 0; i < ARRAY_COUNT(CRITERIA); i++)
        figures_set(&entry, CRITERIA[i].key, json_from_double(figure_of(summary, &CRITERIA[i])));
    return entry;
}

static json_t *ranking_json(const json_t *summaries, const standing *standings) {
    size_t by = 0;
    while (by < ARRAY_COUNT(CRITERIA) && isinf(standings[0].scores[by]))
        by++;
    bool ranked = by < ARRAY_COUNT(CRITERIA);
    json_t *variants = json_array();
    for (size_t i = 0; i < json_array_size(summaries); i++) {
        json_t *rank = ranked && !isinf(standings[i].scores[by]) ? figures_count(i + 1) : json_null();
        figures_append(&variants, variant_json(json_array_get(summaries, standings[i].index), rank));
    }
    const json_t *best = json_array_get(summaries, standings[0].index);
    return json_pack("{so ss? so}", "validation_accuracy",
                     json_from_double(figures_get(best, "validation_accuracy")), "ranked_by",
                     ranked ? CRITERIA[by].key : NULL, "variants", variants);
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
    standing *standings = calloc(count, sizeof *standings);
    if (!standings)
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        standings[i].index = i;
        for (size_t j = 0; j < ARRAY_COUNT(CRITERIA); j++) {
            double figure = figure_of(json_array_get(summaries, i), &CRITERIA[j]);
            standings[i].scores[j] = isnan(figure) ? INFINITY : CRITERIA[j].sign * figure;
        }
    }
    qsort(standings, count, sizeof *standings, compare_standings);
    json_t *ranking = ranking_json(summaries, standings);
    free(standings);
    return json_object_update_new(top, ranking) == 0 ? name_the_best(top, err) : error_memory(err);
}
