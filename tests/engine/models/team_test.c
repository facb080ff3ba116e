/* A team gives the bytes of one process. Its members here answer in the captain's own thread. */
#include <drover/preference.h>
#include <drover/team.h>

#include "common/buffer.h"
#include "common/file.h"
#include "common/random.h"
#include "common/remote.h"
#include "engine/tensor/team/requests.h"
#include "tests/engine/models/fixture.h"

#include <stdlib.h>

enum { MOST = 4, IN_FLIGHT = 2, LONG_ROWS = 4 };

static struct {
    drover_context *context;
    drover_member *member;
    buffer replies[IN_FLIGHT];
    size_t sent, received;
} seats[MOST];
static size_t requests_left, requests_of[TEAM_STEP + 1];
static drover_context *captain;

static drover_status send_request(void *user, uint32_t member, const void *request, size_t size,
                                  drover_error *err) {
    (void)user;
    if (requests_left-- == 0)
        return error_set(err, DROVER_ERROR_INTERRUPTED, "the member has gone");
    if (seats[member].sent - seats[member].received == IN_FLIGHT)
        ck_abort_msg("a member has too many requests at once");
    requests_of[((const team_request *)request)->kind]++;
    const void *reply;
    TRY(drover_member_answer(seats[member].member, request, size, &reply, &size, err));
    buffer *kept = &seats[member].replies[seats[member].sent++ % IN_FLIGHT];
    buffer_free(kept);
    buffer_append(kept, reply, size);
    return DROVER_OK;
}

static drover_status receive_reply(void *user, uint32_t member, const void **reply, size_t *size,
                                   drover_error *err) {
    (void)user, (void)err;
    if (seats[member].received == seats[member].sent)
        ck_abort_msg("the captain waits for a reply to nothing");
    const buffer *kept = &seats[member].replies[seats[member].received++ % IN_FLIGHT];
    *reply = buffer_text(kept);
    *size = kept->size;
    return DROVER_OK;
}

static void disband(void) {
    for (size_t i = 0; i < MOST; i++) {
        drover_member_free(seats[i].member);
        drover_context_free(seats[i].context);
        for (size_t j = 0; j < IN_FLIGHT; j++)
            buffer_free(&seats[i].replies[j]);
    }
    memset(seats, 0, sizeof seats);
}

static void release_team(void) {
    disband();
    drover_context_free(captain);
}

/* New members, each with another number of threads. NULL for a team of one. */
static const drover_team *team_of(uint32_t size, const drover_files *files) {
    static drover_team team;
    disband();
    if (!captain) {
        ASSERT_OK(drover_context_create(&(drover_context_options){.threads = 2}, &captain, &test_err));
        atexit(release_team);
    }
    for (uint32_t i = 0; i + 1 < size; i++) {
        ASSERT_OK(
            drover_context_create(&(drover_context_options){.threads = 1 + i}, &seats[i].context, &test_err));
        ASSERT_OK(drover_member_create(seats[i].context, files, &seats[i].member, &test_err));
    }
    requests_left = SIZE_MAX;
    team = (drover_team){size, !files, send_request, receive_reply, NULL};
    return size > 1 ? &team : NULL;
}

static drover_model *open_in(const drover_team *team, const drover_files *files, drover_precision precision) {
    drover_model *model;
    ASSERT_OK(drover_model_open_in_team(captain, files, precision, team, &model, &test_err));
    return model;
}

/* Enough tokens for products to have several bands. */
static const drover_example *long_rows(void) {
    drover_example *rows = scratch(LONG_ROWS, sizeof *rows);
    for (uint32_t i = 0; i < LONG_ROWS; i++)
        rows[i] = random_row(i, (uint32_t[]){61, 2, 55, 47}[i]);
    return rows;
}

static void add_state(buffer *out, const drover_trainer *trainer) {
    drover_trainer_export(trainer, buffer_push(out, drover_trainer_state_bytes(trainer)));
}

/* Updates of one micro-batch, and of several. */
static void add_updates(buffer *out, drover_trainer *trainer, int count) {
    for (int i = 0; i < count; i++) {
        drover_update_report report;
        size_t micro = drover_trainer_steps_done(trainer) % 2 ? 1 : LONG_ROWS;
        ASSERT_OK(drover_trainer_step(trainer, long_rows(), LONG_ROWS, micro, &report, &test_err));
        buffer_append(out, &report, sizeof report);
    }
    add_state(out, trainer);
}

static void add_scores(buffer *out, drover_model *model) {
    const drover_example *rows = long_rows();
    if (drover_model_label_count(model) > 0) {
        buffer_append(out, class_logits(model, rows, LONG_ROWS), LONG_ROWS * LABELS * sizeof(float));
        return;
    }
    const int32_t choices[] = {VOCAB - 1, 3, 200};
    buffer_append(out, next_logits(model, rows, 1), VOCAB * sizeof(float));
    ASSERT_OK(drover_eval_choices(model, rows, LONG_ROWS, choices, 3,
                                  buffer_push(out, LONG_ROWS * sizeof choices), &test_err));
}

static void expect_equal(buffer *alone, buffer *shared) {
    ck_assert(alone->size > 0 && alone->size == shared->size);
    ASSERT_SAME_BYTES(alone->data, shared->data, alone->size);
    buffer_free(alone);
    buffer_free(shared);
}

static const char *const families[] = {"gpt2", "llama", "gemma3", "gpt_neox", "phi3", "roberta", "deberta"};
enum { FAMILIES = ARRAY_COUNT(families), DECODERS = 5 };

static drover_precision precision_at(int index) {
    return (drover_precision)(index < DROVER_PRECISION_AS_STORED ? index : index + 1);
}

/* ---- Adapters ---- */

static buffer train_adapter(const char *family, drover_precision precision, uint32_t size,
                            const char *config) {
    drover_model *model = open_in(team_of(size, fixture(family)), fixture(family), precision);
    const drover_model_info *info = drover_model_get_info(model);
    bool decoder = info->kind == DROVER_MODEL_DECODER;
    const drover_adapter *frozen = reference_adapter(model, family, decoder ? "causal_lm" : "classify");
    drover_adapter *adapter = new_adapter(model, config ? config : "{'r': 2}", 1);
    if (!config)
        ASSERT_OK(drover_adapter_add_tokens(adapter, info, (int32_t[]){5, VOCAB}, 2, &test_err));
    if (!decoder)
        ASSERT_OK(drover_adapter_add_mnli_head(adapter, model, NULL, 42, 1, &test_err));
    ASSERT_OK(drover_model_attach(model, &frozen, config != NULL, adapter, &test_err));
    buffer out = {0};
    add_updates(
        &out,
        new_trainer(model, NULL, reference_options(decoder ? DROVER_TASK_CAUSAL_LM : DROVER_TASK_CLASSIFY)),
        3);
    if (config)
        add_scores(&out, model);
    drover_model_close(model);
    return out;
}

#define ALL_LINEAR "{'r': 5, 'lora_dropout': 0.1, 'target_modules': 'all-linear'}"

TEST_LOOP(an_adapter_has_the_same_bytes_in_every_family, FAMILIES) {
    buffer alone = train_adapter(families[_i], DROVER_PRECISION_FP32, 1, ALL_LINEAR);
    buffer shared = train_adapter(families[_i], DROVER_PRECISION_FP32, 2 + _i % 3, ALL_LINEAR);
    ck_assert(requests_of[TEAM_GET_ROWS] > 0 && (_i >= DECODERS || requests_of[TEAM_BACKWARD] > 0));
    expect_equal(&alone, &shared);
}

TEST_LOOP(an_adapter_has_the_same_bytes_in_every_precision, 2 * DROVER_PRECISION_INT4) {
    buffer alone = train_adapter(families[_i % 2], precision_at(_i / 2), 1, ALL_LINEAR);
    buffer shared = train_adapter(families[_i % 2], precision_at(_i / 2), _i % 2 ? 2 : 4, ALL_LINEAR);
    expect_equal(&alone, &shared);
}

TEST_LOOP(added_tokens_start_and_train_as_in_one_process, 2) {
    buffer alone = train_adapter(families[_i], DROVER_PRECISION_BF16, 1, NULL);
    buffer shared = train_adapter(families[_i], DROVER_PRECISION_BF16, 3, NULL);
    expect_equal(&alone, &shared);
}

/* ---- Full fine-tuning ---- */

typedef struct {
    drover_full_model *model;
    drover_trainer *trainer;
} full_run;

static full_run begin_full(const char *family, drover_precision precision, drover_full_config config,
                           const drover_team *team) {
    full_run run;
    ASSERT_OK(drover_full_model_open_in_team(captain, fixture(family), precision, &config, team, &run.model,
                                             &test_err));
    drover_model *model = drover_full_model_get(run.model);
    drover_train_options options =
        reference_options(drover_model_label_count(model) ? DROVER_TASK_CLASSIFY : DROVER_TASK_CAUSAL_LM);
    ASSERT_OK(drover_trainer_create(model, &options, &run.trainer, &test_err));
    return run;
}

static void end_full(full_run run) {
    drover_trainer_free(run.trainer);
    drover_full_model_close(run.model);
}

static buffer train_full(const char *family, drover_precision precision, drover_full_config config,
                         const drover_team *team) {
    full_run run = begin_full(family, precision, config, team);
    buffer out = {0};
    add_updates(&out, run.trainer, 3);
    ASSERT_OK(drover_full_model_save(run.model, fixture(family), test_path(""), &test_err));
    ASSERT_OK(file_read(text_of("%s/model.safetensors", test_path("")), SIZE_MAX, &out, &test_err));
    end_full(run);
    return out;
}

TEST_LOOP(full_fine_tuning_has_the_same_bytes_in_every_family_and_precision, FAMILIES) {
    static const drover_precision precisions[] = {DROVER_PRECISION_FP32, DROVER_PRECISION_BF16,
                                                  DROVER_PRECISION_FP16, DROVER_PRECISION_PURE_BF16};
    const char *family = families[_i];
    const drover_head_config head = {(const char *[]){"a", "b", "c"}, LABELS, DROVER_PROBLEM_SINGLE_LABEL,
                                     NULL};
    drover_full_config config = {.head = _i < DECODERS ? NULL : &head};
    buffer alone = train_full(family, precisions[_i % 4], config, team_of(1, NULL));
    buffer shared = train_full(family, precisions[_i % 4], config, team_of(2 + _i % 3, fixture(family)));
    ck_assert(requests_of[TEAM_ADD_ROWS] > 0 && (_i >= DECODERS || requests_of[TEAM_ADD_WEIGHT] > 0));
    expect_equal(&alone, &shared);
}

/* So many tokens are added that the members hold some. */
TEST_LOOP(frozen_layers_added_tokens_and_sent_weights_change_no_byte, 4) {
    int32_t added[300];
    for (size_t i = 0; i < ARRAY_COUNT(added); i++)
        added[i] = (int32_t)(VOCAB + i);
    const char *family = families[_i % 2];
    drover_full_config config = {
        .frozen_layers = 1, .added_tokens = added, .added_token_count = ARRAY_COUNT(added)};
    buffer alone = train_full(family, DROVER_PRECISION_BF16, config, team_of(1, NULL));
    buffer shared =
        train_full(family, DROVER_PRECISION_BF16, config, team_of(4, _i / 2 ? NULL : fixture(family)));
    expect_equal(&alone, &shared);
}

TEST(a_state_resumes_in_a_team_of_another_size) {
    buffer alone = {0}, shared = {0};
    full_run run = begin_full("gpt2", DROVER_PRECISION_FP32, (drover_full_config){0}, team_of(1, NULL));
    for (int i = 0; i < 3; i++)
        add_updates(&alone, run.trainer, 1);
    end_full(run);
    for (int i = 0; i < 3; i++) {
        run = begin_full("gpt2", DROVER_PRECISION_FP32, (drover_full_config){0},
                         team_of((uint32_t[]){2, 4, 1}[i], fixture("gpt2")));
        size_t size = drover_trainer_state_bytes(run.trainer);
        if (i > 0)
            ASSERT_OK(drover_trainer_import(run.trainer, shared.data + shared.size - size, size, &test_err));
        add_updates(&shared, run.trainer, 1);
        end_full(run);
    }
    expect_equal(&alone, &shared);
}

/* As data parallelism has them travel between teams. */
static buffer exchange_gradients(uint32_t size) {
    full_run run =
        begin_full("llama", DROVER_PRECISION_FP32, (drover_full_config){0}, team_of(size, fixture("llama")));
    buffer out = {0};
    size_t count = drover_trainer_parameter_count(run.trainer);
    float *values = scratch(count, sizeof *values);
    double loss;
    for (size_t i = 0; i < 3; i++) {
        ASSERT_OK(drover_trainer_gradient(run.trainer, long_rows() + i, 1, 1, 100, values, &loss, &test_err));
        buffer_append(&out, values, count * sizeof *values);
        drover_trainer_accumulate(run.trainer, values, loss);
    }
    const float *sum;
    ASSERT_OK(drover_trainer_pending(run.trainer, &sum, &loss, &test_err));
    buffer_append(&out, sum, count * sizeof *sum);
    ASSERT_OK(drover_trainer_update(run.trainer, 100, &(drover_update_report){0}, &test_err));
    ASSERT_OK(drover_trainer_get_parameters(run.trainer, 0, count, values, &test_err));
    ASSERT_OK(drover_trainer_set_parameters(run.trainer, 7, count - 7, values, &test_err));
    add_state(&out, run.trainer);
    end_full(run);
    return out;
}

TEST(gradients_and_weights_go_in_and_out_whole) {
    buffer alone = exchange_gradients(1), shared = exchange_gradients(3);
    expect_equal(&alone, &shared);
}

/* ---- Members that come and go ---- */

TEST(an_update_fails_wherever_a_member_goes) {
    bool done = false;
    for (size_t allowed = 0; !done; allowed += 1 + allowed / 16) {
        full_run run =
            begin_full("gpt2", DROVER_PRECISION_FP32, (drover_full_config){0}, team_of(2, fixture("gpt2")));
        requests_left = allowed;
        drover_status status =
            drover_trainer_step(run.trainer, long_rows() + 1, 1, 1, &(drover_update_report){0}, &test_err);
        done = requests_left <= allowed;
        ck_assert_int_eq(status, done ? DROVER_OK : DROVER_ERROR_INTERRUPTED);
        end_full(run);
    }
}

TEST(a_frozen_model_goes_on_with_old_members_or_new_ones) {
    const drover_team *team = team_of(3, fixture("llama"));
    drover_model *model = open_in(team, fixture("llama"), DROVER_PRECISION_INT8);
    const float *first = next_logits(model, long_rows(), 1);
    size_t loads = requests_of[TEAM_HOLD];
    ASSERT_OK(drover_model_set_team(model, team, &test_err));
    ck_assert_uint_eq(requests_of[TEAM_HOLD], loads);

    requests_left = 3;
    ck_assert_int_eq(drover_eval_loss(model, long_rows(), 1, &(drover_row_loss){0}, &test_err),
                     DROVER_ERROR_INTERRUPTED);
    ASSERT_OK(drover_model_set_team(model, team_of(3, fixture("llama")), &test_err));
    ck_assert_uint_eq(requests_of[TEAM_HOLD], 2 * loads);
    ASSERT_SAME_BYTES(next_logits(model, long_rows(), 1), first, VOCAB);
    ck_assert_int_eq(drover_model_set_team(model, team_of(2, fixture("llama")), &test_err),
                     DROVER_ERROR_INPUT);
    drover_model_close(model);
}

/* Each of these reads single rows, which a team that has failed gives as zeros. */
TEST_LOOP(an_adapter_is_neither_blamed_nor_started_when_a_member_goes, 3) {
    drover_model *model = open_in(team_of(2, fixture("gpt2")), fixture("gpt2"), DROVER_PRECISION_FP32);
    drover_adapter *adapter = _i == 0 ? reference_adapter(model, "gpt2", "lm_head")
                                      : new_adapter(model, "{'trainable_token_indices': [5]}", 0);
    requests_left = 0;
    ASSERT_ERROR(_i < 2 ? drover_model_attach(model, NULL, 0, adapter, &test_err)
                        : drover_adapter_add_mnli_head(adapter, model, (int32_t[]){7, 8, 9}, 1, 0, &test_err),
                 DROVER_ERROR_INTERRUPTED, "the member has gone");
    ASSERT_OK(drover_model_attach(model, NULL, 0, NULL, &test_err));
    drover_model_close(model);
}

TEST(a_member_with_other_weights_says_so) {
    const drover_team *team = team_of(2, fixture("llama"));
    drover_model *model;
    ck_assert_int_ne(
        drover_model_open_in_team(captain, fixture("gpt2"), DROVER_PRECISION_FP32, team, &model, &test_err),
        DROVER_OK);
    ASSERT_CONTAINS(test_err.message, "the team's captain has other weights");
}

/* ---- Remote files ---- */

static buffer remote_bytes;
static _Atomic size_t fetched;

static drover_status measure(void *user, const char *path, uint64_t *size, drover_error *err) {
    (void)user, (void)path, (void)err;
    *size = remote_bytes.size;
    return DROVER_OK;
}

static drover_status fetch(void *user, const char *path, remote_runs runs, void *out, drover_error *err) {
    (void)user, (void)path, (void)err;
    for (size_t i = 0; i < runs.count; i++)
        memcpy((char *)out + i * runs.size, remote_bytes.data + runs.offset + i * runs.stride, runs.size);
    fetched += runs.count * runs.size;
    return DROVER_OK;
}

TEST_LOOP(a_team_fetches_a_remote_file_once_between_them, 2) {
    static const remote_reader reader = {measure, fetch, NULL};
    const drover_files *local = fixture(families[_i]);
    drover_files files = {0};
    ASSERT_OK(file_read(drover_files_find(local, "model.safetensors"), SIZE_MAX, &remote_bytes, &test_err));
    ASSERT_OK(drover_files_add(&files, "config.json", drover_files_find(local, "config.json"), &test_err));
    ASSERT_OK(drover_files_add(&files, "model.safetensors", REMOTE_PREFIX "weights", &test_err));
    remote_set_reader(&reader);
    const drover_team *team = team_of(3, &files);
    fetched = 0; /* The members have read the header. */
    drover_model *model = open_in(team, &files, DROVER_PRECISION_FP32);
    ck_assert_uint_le(fetched, remote_bytes.size + 64);
    ASSERT_SAME_BYTES(next_logits(model, long_rows(), 1),
                      next_logits(open_model(families[_i]), long_rows(), 1), VOCAB);
    drover_model_close(model);
    drover_files_free(&files);
}
