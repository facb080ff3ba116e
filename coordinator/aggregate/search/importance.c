/* Which keys mattered: for each, a one-way analysis of variance of the variants' ranks over its values. Ranks
 * keep one diverged trial from deciding it, and groups of values see a best in the middle of a range, as a
 * learning rate has, which a correlation would miss. */
#include <math.h>
#include <stdlib.h>

#include "coordinator/aggregate/figures.h"
#include "coordinator/aggregate/search/search.h"

typedef struct {
    const json_t *grid;
    double rank;
    json_t *value; /* Of the key at hand: */
    double number; /* as a number, or NaN, */
    size_t first;  /* and the first sample that has it. */
} sample;

static int compare_values(const void *left, const void *right) {
    const sample *a = left, *b = right;
    double x = isnan(a->number) ? INFINITY : a->number, y = isnan(b->number) ? INFINITY : b->number;
    return x != y ? (x > y) - (x < y) : (a->first > b->first) - (a->first < b->first);
}

/* Sorts the samples by the key's value. Returns the least size of a group: more than 1 only for numbers with
 * more distinct values than the square root of the count, which are cut into that many ranges. */
static size_t sort_by_value(sample *all, size_t count, const char *key) {
    size_t distinct = 0, ranges = 2;
    while ((ranges + 1) * (ranges + 1) <= count)
        ranges++;
    bool numeric = true;
    for (size_t i = 0; i < count; i++) {
        all[i].value = json_object_get(all[i].grid, key);
        all[i].number = figures_get(all[i].grid, key);
        for (all[i].first = 0; all[i].first < i && !json_equal(all[all[i].first].value, all[i].value);)
            all[i].first++;
        distinct += all[i].first == i;
        numeric &= !isnan(all[i].number);
    }
    qsort(all, count, sizeof *all, compare_values);
    return numeric && distinct > ranges && 2 * distinct > count ? count / ranges : 1;
}

/* The share is epsilon squared, 1 - MS(within) / MS(total), which is about 0 for a key without effect. */
static json_t *analyse(sample *all, size_t count, const char *key) {
    size_t least = sort_by_value(all, count, key), groups = 0, best_start = 0, best_end = 0;
    double centre = ((double)count + 1) / 2, total = 0, between = 0, best = INFINITY;
    for (size_t start = 0, end; start < count; start = end, groups++) {
        double sum = 0;
        for (end = start; end < count && (end < start + least || count - end < least ||
                                          all[end].first == all[end - 1].first);
             end++) {
            sum += all[end].rank - centre;
            total += pow(all[end].rank - centre, 2);
        }
        between += sum * sum / (double)(end - start);
        if (sum / (double)(end - start) < best) {
            best = sum / (double)(end - start);
            best_start = start;
            best_end = end;
        }
    }
    double within = fmax(0, total - between), freedom = (double)(count - groups), share = NAN, p = NAN;
    if (groups > 1 && groups < count && total > 0) {
        share = fmax(0, 1 - within / freedom / (total / (double)(count - 1)));
        p = statistics_f_p(between / (double)(groups - 1) / (within / freedom), (double)(groups - 1),
                           freedom);
    }
    bool tells = p < STATISTICS_ALPHA;
    return json_pack("{so so so sO? sO?}", "key", json_from_text(key), "share", json_from_double(share), "p",
                     json_from_double(p), "best_from", tells ? all[best_start].value : NULL, "best_to",
                     tells ? all[best_end - 1].value : NULL);
}

json_t *search_importance(const json_t *entries, const double *scores, arena *memory) {
    size_t count = 0;
    sample *all = ARENA_NEW(memory, sample, json_array_size(entries));
    for (size_t i = 0; all && i < json_array_size(entries); i++) {
        double rank = 0.5; /* Equal scores share the mean of their places. */
        for (size_t j = 0; j < json_array_size(entries); j++)
            rank += scores[j] < scores[i] ? 1 : scores[j] == scores[i] ? 0.5 : 0;
        if (!isnan(scores[i]))
            all[count++] =
                (sample){.grid = json_object_get(json_array_get(entries, i), "grid"), .rank = rank};
    }
    json_t *keys = all ? json_array() : NULL, *grid = count ? (json_t *)all->grid : NULL, *unused;
    const char *key;
    json_object_foreach(grid, key, unused) {
        json_t *one = analyse(all, count, key);
        size_t place = 0;
        while (place < json_array_size(keys) &&
               json_get_double(json_array_get(keys, place), "share", -1) >= json_get_double(one, "share", -1))
            place++;
        if (json_array_insert_new(keys, place, one) != 0) {
            json_decref(keys);
            return NULL;
        }
    }
    return keys;
}
