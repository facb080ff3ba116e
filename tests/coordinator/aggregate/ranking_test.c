#include "coordinator/aggregate/aggregator.h"
#include "tests/support/test.h"

/* Each variant's name and rank, in order, and then the figure that they are ranked by. */
static const struct {
    const char *summaries, *expected;
} CASES[] = {
    {"[{'variant': 'a', 'validation_accuracy': 0.5, 'stages': [{'eval_loss': 1}]},"
     " {'variant': 'b', 'validation_accuracy': 0.7, 'stages': [{'eval_loss': 2}]}]",
     "b 1, a 2, validation_accuracy"},
    {"[{'variant': 'a', 'stages': [{'eval_loss': 0}, {'exact_match': 0, 'eval_loss': 2}]},"
     " {'variant': 'b', 'stages': [{'eval_loss': 9}, {'exact_match': 0, 'eval_loss': 1}]}]",
     "b 1, a 2, exact_match"},
    {"[{'variant': 'failed', 'stages': [{'train_loss': null}]},"
     " {'variant': 'a', 'stages': [{'train_loss': 3}]}, {'variant': 'b', 'stages': [{'train_loss': 3}]}]",
     "a 1, b 2, failed 0, train_loss"},
    {"[{'variant': 'a', 'stages': []}, {'variant': 'b', 'stages': []}]", "a 0, b 0, nothing"},
};

TEST_LOOP(variants_are_ranked_by_the_first_figure_that_any_has, ARRAY_COUNT(CASES)) {
    buffer text = {0};
    for (const char *at = CASES[_i].summaries; *at; at++)
        buffer_append(&text, *at == '\'' ? "\"" : at, 1);
    json_t *summaries, *top = json_pack("{s[]}", "findings");
    ASSERT_OK(json_parse("the case", text.data, text.size, &summaries, &test_err));
    ASSERT_OK(aggregate_rank_variants(summaries, top, &test_err));

    buffer_resize(&text, 0);
    const json_t *variants = json_object_get(top, "variants");
    for (size_t i = 0; i < json_array_size(variants); i++)
        buffer_printf(&text, "%s %d, ", json_get_text(json_array_get(variants, i), "variant", "?"),
                      (int)json_get_integer(json_array_get(variants, i), "rank", 0));
    buffer_append_text(&text, json_get_text(top, "ranked_by", "nothing"));
    ck_assert_str_eq(text.data, CASES[_i].expected);
    json_decref(top);
    json_decref(summaries);
    buffer_free(&text);
}
