#include "coordinator/aggregate/evaluation/preference.h"

#include <math.h>

bool preference_find_reference(piece *p, const piece *first) {
    if (p->scoring->is_reference)
        p->reference = p->answers.n_numbers == 2 * p->row_count ? p->answers.loglikelihoods : NULL;
    for (const piece *other = first; other < p && !p->reference; other++)
        if (other->task == p->task)
            p->reference = other->reference;
    return p->reference && !p->scoring->is_reference;
}

/* Scores are floats in training, and a pair that ties there must tie here. */
static double reward(const piece *p, size_t request) {
    return p->task->beta * ((double)(float)p->answers.loglikelihoods[request] - (float)p->reference[request]);
}

void preference_terms(const piece *p, size_t row, metric_kind kind, double *terms) {
    double chosen = reward(p, 2 * row), rejected = reward(p, 2 * row + 1), margin = chosen - rejected;
    switch (kind) {
    case METRIC_ACC: terms[0] = margin > 0; break;
    case METRIC_REWARD_CHOSEN: terms[0] = chosen; break;
    case METRIC_REWARD_REJECTED: terms[0] = rejected; break;
    case METRIC_REWARD_MARGIN: terms[0] = margin; break;
    default: /* -log sigmoid(margin), over one pair */
        terms[0] = fmax(-margin, 0) + log1p(exp(-fabs(margin)));
        terms[1] = 1;
        break;
    }
}

json_t *preference_line(const piece *p, size_t row) {
    const double *own = p->answers.loglikelihoods + 2 * row, *reference = p->reference + 2 * row;
    return json_pack("{s[oo] s[oo]}", "loglikelihoods", json_from_double(own[0]), json_from_double(own[1]),
                     "reference", json_from_double(reference[0]), json_from_double(reference[1]));
}
