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
    /* The base is the last target, and the same in both. */
    {"[{'variant': 'a', 'validation_accuracy': 0.3, 'stages': [{'name': 's'}], 'validation':"
     "  [{'target': 's', 'accuracy': 0.5}, {'target': 'base', 'accuracy': 0.3}]},"
     " {'variant': 'b', 'validation_accuracy': 0.3, 'stages': [{'name': 's'}], 'validation':"
     "  [{'target': 's', 'accuracy': 0.6}, {'target': 'base', 'accuracy': 0.3}]}]",
     "b 1, a 2, trained_accuracy"},
    /* Only the base was validated. */
    {"[{'variant': 'a', 'stages': [{'name': 's', 'train_loss': 2}], 'validation': [{'target': 'base', "
     "'accuracy': 1}]},"
     " {'variant': 'b', 'stages': [{'name': 's', 'train_loss': 1}], 'validation': [{'target': 'base', "
     "'accuracy': 1}]}]",
     "b 1, a 2, train_loss"},
    /* The first precision counts, and a lower perplexity is better. */
    {"[{'variant': 'a', 'rank_by': 'x/y/perplexity', 'evaluation': [{'task': 'x/y', 'metrics': "
     "{'perplexity': 9}},"
     "  {'task': 'x/y', 'metrics': {'perplexity': 1}}]},"
     " {'variant': 'b', 'rank_by': 'x/y/perplexity', 'evaluation': [{'task': 'x/y', 'metrics': "
     "{'perplexity': 8}}]}]",
     "b 1, a 2, x/y/perplexity"},
    {"[{'variant': 'a', 'stages': [{'eval_loss': 1, 'data_sha256': {'eval_loss': 'some'}}]},"
     " {'variant': 'b', 'stages': [{'eval_loss': 2, 'data_sha256': {'eval_loss': 'others'}}]}]",
     "a 0, b 0, nothing"},
};

TEST_LOOP(variants_are_ranked_by_the_first_figure_that_any_has, ARRAY_COUNT(CASES)) {
    buffer text = {0};
    for (const char *at = CASES[_i].summaries; *at; at++)
        buffer_append(&text, *at == '\'' ? "\"" : at, 1);
    json_t *summaries, *top = json_pack("{s[] s[]}", "findings", "warnings");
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
