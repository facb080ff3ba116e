#include <math.h>

#include "coordinator/aggregate/figures.h"
#include "coordinator/aggregate/search/search.h"
#include "tests/support/test.h"

/* The p-values are those of scipy's f_oneway on rankdata. */
TEST(a_best_in_the_middle_of_a_range_matters_and_a_key_without_effect_does_not) {
    const double scores[] = {9, 7, 7, 2, 1, 3, 4, 8, 6, NAN};
    json_t *entries = json_array();
    for (int i = 0; i < 10; i++)
        figures_append(&entries,
                       json_pack("{s{ss si si}}", "grid", "kind", &"abc"[i % 3], "rate", i + 1, "same", 0));
    arena memory = {0};
    json_t *keys = search_importance(entries, scores, &memory);
    const json_t *rate = json_array_get(keys, 0), *kind = json_array_get(keys, 1),
                 *same = json_array_get(keys, 2);
    ck_assert_str_eq(figures_text(rate, "key"), "rate");
    ck_assert_double_eq_tol(figures_get(rate, "share"), 0.6676003734827265, 1e-12);
    ck_assert_double_eq_tol(figures_get(rate, "p"), 0.015494064929756166, 1e-12);
    ck_assert(figures_get(rate, "best_from") == 4 && figures_get(rate, "best_to") == 6);
    ck_assert_double_eq(figures_get(kind, "share"), 0);
    ck_assert_double_eq_tol(figures_get(kind, "p"), 0.9916201555043943, 1e-12);
    ck_assert(json_is_null(json_object_get(kind, "best_from")));
    ck_assert(json_is_null(json_object_get(same, "share")));
    json_decref(keys);
    json_decref(entries);
    arena_free(&memory);
}
