#include "coordinator/aggregate/stage/preference.h"

#include <string.h>

#include "coordinator/aggregate/figures.h"

/* A metric line's key, and its name beside the held-out pairs' metrics. */
static const char *const KEYS[][2] = {{"reward_accuracy", "acc"},
                                      {"reward_margin", "reward_margin"},
                                      {"reward_chosen", "reward_chosen"},
                                      {"reward_rejected", "reward_rejected"}};

drover_status aggregate_preference(const aggregator *a, const Drover__Preference *preference,
                                   const aggregate_job *job, json_t **entry, drover_error *err) {
    buffer lines = {0};
    drover_status status = aggregator_read_lines(a, job, &lines, err);
    double steps = figures_get(*entry, "steps"), sums[ARRAY_COUNT(KEYS)] = {0}, step = 0, pairs = 0;
    for (const char *at = buffer_text(&lines), *end; (end = strchr(at, '\n')); at = end + 1) {
        if (++step <= 0.9 * steps)
            continue;
        json_t *line = json_try_parse(at, (size_t)(end - at));
        pairs += figures_get(line, "targets");
        for (size_t i = 0; i < ARRAY_COUNT(KEYS); i++)
            sums[i] += figures_get(line, "targets") * figures_get(line, KEYS[i][0]);
        json_decref(line);
    }
    buffer_free(&lines);
    json_t *means = json_object();
    for (size_t i = 0; i < ARRAY_COUNT(KEYS); i++)
        figures_set(&means, KEYS[i][1], json_from_double(sums[i] / pairs));
    figures_merge(entry,
                  json_pack("{so so}", "beta", json_from_double(preference->beta), "train_metrics", means));
    return status;
}
