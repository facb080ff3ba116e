/* Where replies end, and how tokens are drawn. */
#include "tests/engine/models/fixture.h"

#include "engine/eval/cache_rows.h"
#include "engine/eval/draft.h"
#include "engine/eval/order.h"
#include "engine/eval/sample.h"
#include "engine/models/model.h"

#include <math.h>
#include <stdlib.h>

static drover_reply reply_to(drover_model *model, drover_example prompt, drover_generate_options options,
                             int32_t tokens[NEW_TOKENS]) {
    drover_reply reply;
    options.max_new_tokens = NEW_TOKENS;
    ASSERT_OK(drover_generate(model, &prompt, 1, &options, tokens, &reply, &test_err));
    return reply;
}

static bool take_three(void *user, size_t row, int32_t token) {
    (void)row;
    (void)token;
    return ++*(int *)user < 3;
}

TEST(a_reply_ends_at_a_stop_token_or_when_cancelled) {
    drover_model *model = open_model("gpt2");
    drover_example prompt = reference_rows("gpt2")[0];
    int32_t tokens[NEW_TOKENS], first = (int32_t)expected("gpt2", "base.replies", NULL)[0];
    drover_reply reply = reply_to(
        model, prompt, (drover_generate_options){.stop_tokens = &first, .stop_token_count = 1}, tokens);
    ck_assert(reply.end == DROVER_REPLY_STOP_TOKEN && reply.length == 1 && tokens[0] == first);

    const drover_files *files =
        with_keys(fixture("gpt2"), "generation_config.json", text_of("{'eos_token_id': [1, %d]}", first));
    drover_model *stopping = open_with(files, DROVER_PRECISION_FP32, (drover_context_options){0});
    ck_assert_uint_eq(reply_to(stopping, prompt, (drover_generate_options){0}, tokens).length, 1);
    ck_assert_uint_eq(
        reply_to(stopping, prompt, (drover_generate_options){.fixed_length = true}, tokens).length,
        NEW_TOKENS);

    int seen = 0;
    reply = reply_to(model, prompt, (drover_generate_options){.on_token = take_three, .user = &seen}, tokens);
    ck_assert(reply.end == DROVER_REPLY_CANCELLED && reply.length == 3);
}

TEST(a_reply_ends_at_the_models_last_position) {
    drover_model *model = open_model("dialogpt"); /* 160 positions */
    const drover_example prompts[] = {random_row(0, 160), random_row(0, 157), random_row(1, 3)};
    int32_t tokens[3 * NEW_TOKENS];
    drover_reply replies[3];
    drover_generate_options options = {.max_new_tokens = NEW_TOKENS, .fixed_length = true, .batch_size = 2};
    ASSERT_OK(drover_generate(model, prompts, 3, &options, tokens, replies, &test_err));
    ck_assert(replies[0].length == 0 && replies[1].length == 3 && replies[2].length == NEW_TOKENS);
    ck_assert(replies[0].end == DROVER_REPLY_LENGTH && replies[1].end == DROVER_REPLY_LENGTH);
}

TEST(a_prompt_longer_than_a_pass_is_read_in_pieces) {
    const drover_files *files =
        with_keys(fixture("llama"), "config.json", "{'max_position_embeddings': 2048}");
    drover_model *model = open_with(files, DROVER_PRECISION_FP32, (drover_context_options){0});
    drover_example prompt = random_row(0, BATCH_PASS_TOKENS + 9);
    int32_t tokens[NEW_TOKENS];
    reply_to(model, prompt, (drover_generate_options){0}, tokens);
    ck_assert_int_eq(tokens[0], ops_argmax(next_logits(model, &prompt, 1), VOCAB));
}

TEST(a_logit_that_is_not_finite_is_never_a_token) {
    float *gain = stored_tensor(fixture("gpt2"), "model", "ln_f.weight", NULL);
    gain[3] = NAN;
    const drover_files *files =
        with_tensors(fixture("gpt2"), "model", &(test_tensor){"ln_f.weight", HIDDEN, 0, gain}, 1);
    int32_t tokens[NEW_TOKENS];
    drover_reply reply = reply_to(open_with(files, DROVER_PRECISION_FP32, (drover_context_options){0}),
                                  random_row(0, 3), (drover_generate_options){0}, tokens);
    ck_assert(reply.end == DROVER_REPLY_NOT_FINITE && reply.length == 0);
}

TEST(the_seed_decides_the_samples) {
    drover_model *model = open_model("gpt2");
    int32_t tokens[3][NEW_TOKENS];
    for (uint64_t i = 0; i < 3; i++)
        reply_to(model, random_row(0, 3),
                 (drover_generate_options){.temperature = 1, .fixed_length = true, .seed = i / 2}, tokens[i]);
    ASSERT_SAME_BYTES(tokens[0], tokens[1], NEW_TOKENS);
    ck_assert(memcmp(tokens[0], tokens[2], sizeof tokens[0]) != 0);
}

TEST(a_sample_depends_on_its_row_and_reply_number_alone) {
    enum { PROMPTS = 3, COUNT = 4 * PROMPTS };
    drover_model *model =
        open_with(fixture("llama"), DROVER_PRECISION_FP32, (drover_context_options){.threads = 3});
    drover_example prompts[COUNT];
    for (uint32_t i = 0; i < COUNT; i++) {
        prompts[i] = random_row(i % PROMPTS, 5 + i % PROMPTS);
        prompts[i].id = drover_reply_id(i % PROMPTS, i / PROMPTS);
    }
    drover_generate_options options = {NEW_TOKENS, .fixed_length = true, .batch_size = 7, .temperature = 0.8,
                                       .seed = 5};
    int32_t together[COUNT][NEW_TOKENS], alone[NEW_TOKENS];
    drover_reply replies[COUNT];
    ASSERT_OK(drover_generate(model, prompts, COUNT, &options, together[0], replies, &test_err));
    for (size_t i = 0; i < COUNT; i++) {
        reply_to(open_model("llama"), prompts[i], options, alone);
        ASSERT_SAME_BYTES(alone, together[i], NEW_TOKENS);
        ck_assert(memcmp(alone, together[(i + PROMPTS) % COUNT], sizeof alone) != 0);
    }
}

enum { MOST_ROWS = 24, LONG_REPLY = 70 };

/* Ends each reply at its own length, and notes whose turn each token was. */
typedef struct {
    uint32_t wanted[MOST_ROWS], lengths[MOST_ROWS];
    size_t turns[MOST_ROWS * LONG_REPLY], count;
} transcript;

static bool note_turn(void *user, size_t row, int32_t token) {
    (void)token;
    transcript *t = user;
    t->turns[t->count++] = row;
    return ++t->lengths[row] < t->wanted[row];
}

static int32_t *transcribe(drover_model *model, const drover_example *prompts, size_t count,
                           drover_generate_options options, transcript *t) {
    int32_t *tokens = scratch(count * LONG_REPLY, sizeof *tokens);
    drover_reply replies[MOST_ROWS];
    options.max_new_tokens = LONG_REPLY;
    options.on_token = note_turn;
    options.user = t;
    ASSERT_OK(drover_generate(model, prompts, count, &options, tokens, replies, &test_err));
    return tokens;
}

TEST(a_finished_reply_gives_its_slot_to_the_next_row) {
    drover_example prompts[6];
    transcript t = {.wanted = {40, 3, 3, 3, 3, 3}};
    for (int32_t i = 0; i < 6; i++) {
        prompts[i] = random_row((uint64_t)i, 9);
        *(int32_t *)prompts[i].tokens = i;
    }
    transcribe(open_model("llama"), prompts, 6,
               (drover_generate_options){.fixed_length = true, .batch_size = 2}, &t);
    ck_assert_uint_eq(t.count, 55);
    for (size_t i = 0; i < t.count; i++)
        ck_assert_uint_eq(t.turns[i], i < 30 && i % 2 ? 1 + i / 6 : 0);
}

/* Each row parts from the one before a little later, so a prefix lies in many half-used pages. */
TEST_LOOP(replies_are_the_same_in_whichever_pages_they_fall, 4) {
    drover_model *model = open_model(_i % 2 ? "gemma3" : "llama");
    drover_example prompts[MOST_ROWS];
    transcript together = {0};
    for (uint32_t i = 0; i < MOST_ROWS; i++) {
        prompts[i] = random_row(0, 3 + 2 * i);
        prompts[i].id = i;
        ((int32_t *)prompts[i].tokens)[2 + 2 * i] = 0;
        together.wanted[i] = 1 + i * 29 % LONG_REPLY;
    }
    drover_generate_options options = {.fixed_length = true, .batch_size = _i < 2 ? 1 : 5, .temperature = 1};
    const int32_t *tokens = transcribe(model, prompts, MOST_ROWS, options, &together);
    for (size_t i = 0; i < MOST_ROWS; i++) {
        const int32_t *alone =
            transcribe(model, &prompts[i], 1, options, &(transcript){.wanted = {together.wanted[i]}});
        ASSERT_SAME_BYTES(alone, tokens + i * LONG_REPLY, LONG_REPLY);
    }
}

TEST(a_page_is_free_when_its_last_holder_lets_go) {
    cache_rows cache = {(uint32_t[4]){0}, 4, 4};
    row_lease first = {(ops_span[4]){{0}}, 0}, second = {(ops_span[4]){{0}}, 0};
    lease_extend(&cache, &first, 2 * CACHE_PAGE_ROWS + 1);
    lease_share(&cache, &first, 5, &second);
    lease_release(&cache, &first);
    ck_assert_uint_eq(cache.free_pages, 3);
    lease_extend(&cache, &second, 2 * CACHE_PAGE_ROWS);
    ck_assert_uint_eq(second.count, 2);
    ck_assert_uint_eq(batch_key_row(second.spans, 5), CACHE_PAGE_ROWS);
    lease_release(&cache, &second);
    ck_assert_uint_eq(cache.free_pages, 4);
}

TEST(a_draft_follows_the_longest_match_and_is_shorter_than_it) {
    int32_t text[16] = {1, 2, 3, 4, 5, 6, 2, 3, 9, 1, 2, 3};
    ck_assert_uint_eq(draft_tokens(text, 12, 3), 2);
    ck_assert(text[12] == 4 && text[13] == 5);
    ck_assert_uint_eq(draft_tokens(text, 12, 1), 1);
    ck_assert_uint_eq(draft_tokens(text, 10, 3), 0);
    ck_assert_uint_eq(draft_tokens(text, 1, 3), 0);
}

/* The tiny models soon repeat themselves. A reply of fixed length is never drafted. */
TEST_LOOP(drafting_saves_passes_and_changes_no_token, 3) {
    drover_model *model = open_model((const char *[]){"gpt2", "llama", "phi3"}[_i]);
    drover_model_info *info = &model->spec->info;
    info->stop_token_count = 0;
    size_t repeated_turns = 0;
    for (uint64_t seed = 0; seed < 6; seed++) {
        const drover_example prompts[] = {random_row(seed, 9), random_row(seed + 10, 14)};
        transcript plain = {.wanted = {LONG_REPLY, 61}}, drafted = plain;
        const int32_t *wanted =
            transcribe(model, prompts, 2, (drover_generate_options){.fixed_length = true}, &plain);
        const int32_t *tokens = transcribe(model, prompts, 2, (drover_generate_options){0}, &drafted);
        ASSERT_SAME_BYTES(wanted, tokens, 2 * LONG_REPLY);
        for (size_t i = 1; i < 40; i++)
            repeated_turns += drafted.turns[i] == drafted.turns[i - 1];
    }
    ck_assert_uint_gt(repeated_turns, 0);
}

static const struct {
    drover_generate_options options;
    double shares[4];
} distributions[] = {
    {{.temperature = 1}, {0.1, 0.4, 0.2, 0.3}},
    {{.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}},
    {{.temperature = 1, .top_k = 2}, {0, 4 / 7.0, 0, 3 / 7.0}},
    {{.temperature = 1, .top_p = 0.75}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
    {{.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4 / 7.0, 0, 3 / 7.0}},
    {{.temperature = 1, .top_p = 0.01}, {0, 1, 0, 0}},
};

TEST_LOOP(samples_have_the_distribution_that_the_options_leave, ARRAY_COUNT(distributions)) {
    enum { DRAWS = 1000 };
    const float logits[] = {logf(1), logf(4), logf(2), logf(3)};
    sample_candidate candidates[4];
    double shares[4] = {0};
    drover_context *ctx = open_model("gpt2")->ctx;
    for (int i = 0; i < DRAWS; i++)
        shares[sample_token(ctx, logits, 4, logits[1], &distributions[_i].options, (i + 0.5) / DRAWS,
                            candidates)] += 1.0 / DRAWS;
    for (size_t i = 0; i < 4; i++)
        ck_assert_double_eq_tol(shares[i], distributions[_i].shares[i], 1.5 / DRAWS);
}

TEST(each_shared_prefix_is_laid_out_once_wherever_its_rows_stand) {
    enum { PREFIXES = 40, EACH = 3, PREFIX = 30, SUFFIX = 10, COUNT = PREFIXES * EACH };
    drover_example rows[COUNT];
    for (uint32_t i = 0; i < COUNT; i++) {
        rows[i] = random_row(i % PREFIXES, PREFIX + SUFFIX);
        ((int32_t *)rows[i].tokens)[0] = (int32_t)(i % PREFIXES);
        ((int32_t *)rows[i].tokens)[PREFIX] = (int32_t)(i / PREFIXES);
    }
    row_order order;
    ASSERT_OK(order_rows(spec_of(drover_model_get_info(open_model("gpt2"))), rows, COUNT, false, &order,
                         &test_err));
    size_t tokens = 0, passes = 0;
    for (size_t first = 0, taken; first < COUNT; first += taken, passes++) {
        taken = order_next_pass(&order, first);
        for (size_t i = first; i < first + taken; i++)
            tokens += order.rows[i].length - (i == first ? 0 : order.rows[i].shared);
    }
    free(order.rows);
    ck_assert_uint_gt(passes, 2);
    ck_assert_uint_eq(tokens, PREFIXES * PREFIX + COUNT * SUFFIX);
}
