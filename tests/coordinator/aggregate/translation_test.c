#include <math.h>

#include "common/json.h"
#include "coordinator/aggregate/evaluation/translation.h"
#include "tests/support/test.h"

static double corpus_score(metric_kind kind, const json_t *corpus) {
    const json_t *replies = json_object_get(corpus, "replies");
    double sums[TRANSLATION_COUNTS] = {0}, counts[TRANSLATION_COUNTS];
    for (size_t row = 0; row < json_array_size(replies); row++) {
        const json_t *listed = json_array_get(json_object_get(corpus, "references"), row);
        char *references[3];
        for (size_t i = 0; i < json_array_size(listed); i++)
            references[i] = (char *)json_string_value(json_array_get(listed, i));
        ASSERT_OK(translation_counts(kind, json_string_value(json_array_get(replies, row)), references,
                                     json_array_size(listed), counts, &test_err));
        for (size_t i = 0; i < TRANSLATION_COUNTS; i++)
            sums[i] += counts[i];
    }
    return translation_score(kind, sums);
}

TEST_LOOP(translation_metrics_equal_sacrebleus, 3) {
    const metric_info *metric = metric_find((const char *[]){"bleu", "chrf", "ter"}[_i]);
    json_t *corpora;
    ASSERT_OK(json_read_file(TEST_FIXTURES "/translation.json", 1 << 24, &corpora, &test_err));
    ck_assert_uint_gt(json_array_size(corpora), 20);
    for (size_t i = 0; i < json_array_size(corpora); i++) {
        const json_t *corpus = json_array_get(corpora, i);
        double ours = corpus_score(metric->kind, corpus), theirs = json_get_double(corpus, metric->name, -1);
        ck_assert_msg(fabs(ours - theirs) < 1e-9, "%s of corpus %zu: %g, not %g", metric->name, i, ours,
                      theirs);
    }
    json_decref(corpora);
}
