#include "tests/worker/stage/fake_job.h"

#include <drover/adapter.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/json.h"
#include "common/log.h"
#include "common/random.h"
#include "tests/support/test.h"
#include "worker/jobs/inputs.h"
#include "worker/jobs/stage/tree.h"

#define MODEL_FOLDER TEST_FIXTURES "/models/gpt2"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

/* ---- job.h ---- */

const Drover__Job *job_spec(const job_context *job) {
    return &job->job;
}

const Drover__Result *job_parent(const job_context *job, size_t index) {
    return index == 0 ? job->parent : NULL;
}

const blob_store *job_store(const job_context *job) {
    return &job->store;
}

void job_file_path(const job_context *job, const Drover__File *file, char path[PATH_MAX]) {
    hash256 hash = codec_blob_hash(file->blob);
    blob_store_path(&job->store, &hash, path);
}

drover_team job_team(job_context *job) {
    (void)job;
    return (drover_team){.size = 1};
}

arena *job_memory(job_context *job) {
    return &job->memory;
}

drover_status job_folder(job_context *job, const char **path, drover_error *err) {
    (void)err;
    *path = job->folder;
    return DROVER_OK;
}

drover_status job_open_model(job_context *job, const Drover__Model *spec, drover_model **model,
                             drover_error *err) {
    (void)spec;
    *model = job->model;
    return drover_model_attach(job->model, NULL, 0, NULL, err);
}

const Drover__WorkerInfo *job_worker(const job_context *job) {
    static const Drover__WorkerInfo worker = {.threads = 1};
    (void)job;
    return &worker;
}

void job_unload(job_context *job) {
    (void)job;
}

drover_status job_open_examples(job_context *job, const Drover__Blob *blob, const drover_example **rows,
                                size_t *count, drover_error *err) {
    return inputs_load_examples(job, blob, &job->memory, (drover_example **)rows, count, err);
}

drover_status job_add_blob(job_context *job, const char *name, const Drover__Blob *blob, drover_error *err) {
    if (job->result.n_files == FAKE_MOST_FILES)
        return error_input(err, "too many files");
    job->files[job->result.n_files++] = codec_new_file(&job->memory, name, blob);
    return arena_status(&job->memory, err);
}

drover_status job_add_bytes(job_context *job, const char *name, const void *data, size_t size,
                            drover_error *err) {
    Drover__Blob *blob;
    TRY(blob_store_put(&job->store, data, size, &job->memory, &blob, err));
    return job_add_blob(job, name, blob, err);
}

drover_status job_add_file(job_context *job, const char *name, const char *path, drover_error *err) {
    buffer bytes = {0};
    drover_status status = file_read(path, SIZE_MAX, &bytes, err);
    if (status == DROVER_OK)
        status = job_add_bytes(job, name, bytes.data, bytes.size, err);
    buffer_free(&bytes);
    return status;
}

drover_status job_add_line(job_context *job, const char *line, drover_error *err) {
    buffer_printf(&job->lines, "%s\n", line);
    return buffer_status(&job->lines, err);
}

void job_progress(job_context *job, const Drover__Progress *progress) {
    (void)job;
    (void)progress;
}

bool job_stopping(job_context *job) {
    pthread_mutex_lock(&lock);
    bool stopping = job->polls_left == 0;
    job->polls_left -= !stopping;
    pthread_mutex_unlock(&lock);
    return stopping;
}

drover_status job_begin_state(job_context *job, file_writer *state, drover_error *err) {
    char path[PATH_MAX];
    TRY(path_join(path, job->folder, "state", err));
    return file_begin(state, path, 0666, err);
}

drover_status job_checkpoint(job_context *job, uint64_t step, file_writer *state, drover_error *err) {
    buffer_free(&job->saved_state);
    drover_status status = file_read(state->temporary, SIZE_MAX, &job->saved_state, err);
    file_abandon(state);
    job->saved_step = step;
    job->saved_line_bytes = job->lines.size;
    job->checkpoints++;
    return status;
}

drover_status job_resume(job_context *job, uint64_t *step, char path[PATH_MAX], drover_error *err) {
    *step = job->saved_step;
    buffer_resize(&job->lines, job->saved_line_bytes);
    TRY(path_join(path, job->folder, "resumed", err));
    return *step ? file_write(path, job->saved_state.data, job->saved_state.size, 0666, err) : DROVER_OK;
}

/* No test here pauses: tests/integration/test_search.py does. */
drover_status job_pause(job_context *job, uint64_t step, double loss, file_writer *state, drover_error *err) {
    (void)job, (void)step, (void)loss, (void)state;
    return error_input(err, "a fake job cannot pause");
}

void job_drop_checkpoint(job_context *job) {
    buffer_resize(&job->lines, 0);
}

uint64_t job_attempt(const job_context *job) {
    return job->attempt;
}

uint64_t job_leader(const job_context *job) {
    return job->leader ? job->leader->attempt : 0;
}

const uint64_t *job_helpers(job_context *job, size_t *count) {
    *count = job->helper_count;
    return job->present;
}

static job_context *find_member(const job_context *job, uint64_t attempt) {
    job_context *leader = job->leader ? job->leader : (job_context *)job;
    return attempt == leader->attempt ? leader : leader->helpers[attempt - leader->attempt - 1];
}

static bool is_dead(const job_context *job) {
    return job->last_send && job->sends >= job->last_send;
}

/* A living helper is always heard, and a dead one was last heard long ago. */
int64_t job_heard_ms(const job_context *job, uint64_t from) {
    pthread_mutex_lock(&lock);
    bool dead = is_dead(find_member(job, from));
    pthread_mutex_unlock(&lock);
    return dead ? 0 : clock_now_ms();
}

static void deliver(job_context *from, job_context *to, const job_message *message) {
    if (is_dead(from))
        return;
    if (from->loses_weights && message->micro_batch == TREE_WEIGHTS) {
        from->lost_weights = true;
        return;
    }
    from->sends++;
    from->sums_sent += message->micro_batch == TREE_SUM;
    if (is_dead(from))
        from->polls_left = 0;
    buffer data = {0};
    buffer_append(&data, message->head ? message->head : "", message->head_size);
    buffer_append(&data, message->data, message->size);
    job_message copy = {from->attempt, message->step, message->micro_batch, .data = data.data,
                        .size = data.size};
    buffer_append(&to->mailbox, &copy, sizeof copy);
    to->idle = false;
}

drover_status job_send(job_context *job, const uint64_t *to, size_t to_count, const job_message *message,
                       drover_error *err) {
    (void)err;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < to_count; i++)
        deliver(job, find_member(job, to[i]), message);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return DROVER_OK;
}

static job_message *find_message(job_context *job, job_message_filter *wanted, void *user) {
    BUFFER_EACH (job_message, message, &job->mailbox)
        if (!wanted || wanted(user, message))
            return message;
    return NULL;
}

static bool helpers_are_busy(const job_context *job) {
    for (size_t i = 0; i < job->helper_count; i++)
        if (!job->helpers[i]->idle && !job->helpers[i]->gone)
            return true;
    return false;
}

bool job_receive_if(job_context *job, job_message_filter *wanted, void *user, int timeout_ms,
                    job_message *message) {
    pthread_mutex_lock(&lock);
    while (helpers_are_busy(job))
        pthread_cond_wait(&changed, &lock);
    job_message *found;
    while (!(found = find_message(job, wanted, user)) && job->leader && timeout_ms > 0 && job->polls_left) {
        if (!job->idle)
            pthread_cond_broadcast(&changed);
        job->idle = true;
        job->last_send = job->lost_weights ? job->sends : job->last_send;
        pthread_cond_wait(&changed, &lock);
    }
    if (found) {
        *message = *found;
        free(job->lent);
        job->lent = (void *)message->data;
        memmove(found, found + 1, (size_t)(job->mailbox.data + job->mailbox.size - (char *)(found + 1)));
        buffer_resize(&job->mailbox, job->mailbox.size - sizeof *message);
    }
    pthread_mutex_unlock(&lock);
    if (!found && !job->leader)
        clock_sleep_ms(timeout_ms);
    return found != NULL;
}

/* ---- For tests ---- */

static Drover__Blob *put_rows(job_context *job, size_t count, uint64_t seed) {
    enum { MOST_ROWS = 300, MOST_TOKENS = 12, WORDS = 20 };
    int32_t tokens[MOST_ROWS * MOST_TOKENS];
    uint32_t lengths[MOST_ROWS];
    Drover__Examples rows = DROVER__EXAMPLES__INIT;
    rows.tokens = tokens;
    rows.lengths = lengths;
    random_stream stream = {.key = seed};
    while (rows.n_lengths < count) {
        uint32_t length = lengths[rows.n_lengths++] = 3 + (uint32_t)random_below(&stream, MOST_TOKENS - 2);
        while (length--)
            tokens[rows.n_tokens++] = (int32_t)random_below(&stream, WORDS);
    }
    buffer packed = {0};
    codec_pack(&rows.base, &packed);
    Drover__Blob *blob;
    ASSERT_OK(blob_store_put(&job->store, packed.data, packed.size, &job->memory, &blob, &test_err));
    buffer_free(&packed);
    return blob;
}

static job_context *new_job(void) {
    log_set_level(LOG_LEVEL_ERROR);
    job_context *job = malloc(sizeof *job);
    ck_assert_ptr_nonnull(job);
    *job = (job_context){.job = DROVER__JOB__INIT,
                         .stage = DROVER__STAGE_JOB__INIT,
                         .result = DROVER__RESULT__INIT,
                         .polls_left = SIZE_MAX,
                         .attempt = 1};
    job->job.stage = &job->stage;
    job->result.files = job->files;
    ASSERT_OK(blob_store_open(&job->store, test_path("blobs"), &test_err));
    ASSERT_OK(file_make_temporary_folder(test_path(""), job->folder, &test_err));
    drover_files files;
    ASSERT_OK(drover_files_from_folder(MODEL_FOLDER, &files, &test_err));
    ASSERT_OK(drover_context_create(&(drover_context_options){.threads = 1}, &job->context, &test_err));
    ASSERT_OK(drover_model_open(job->context, &files, DROVER_PRECISION_FP32, &job->model, &test_err));
    drover_files_free(&files);
    return job;
}

job_context *fake_stage(void) {
    job_context *job = new_job();
    Drover__StageJob *stage = &job->stage;
    stage->adapter_config_json =
        arena_strdup(&job->memory, "{\"peft_type\": \"LORA\", \"r\": 1, \"lora_alpha\": 2, "
                                   "\"lora_dropout\": 0.1, \"target_modules\": [\"c_attn\"]}");
    stage->examples = put_rows(job, 10, 1);
    stage->eval_examples = put_rows(job, 4, 2);
    stage->seed = 42;
    stage->steps = 9;
    stage->batch_size = 4;
    stage->micro_batch_size = 1;
    stage->shuffle = true;
    stage->learning_rate = 0.02;
    stage->warmup_steps = 1;
    stage->weight_decay = 0.01;
    stage->max_grad_norm = 1;
    stage->eval_steps = 2;
    stage->keep_best = true;
    return job;
}

void fake_set_eval_rows(job_context *job, size_t count) {
    job->stage.eval_examples = put_rows(job, count, 2);
}

job_context *fake_add_helper(job_context *leader) {
    job_context *helper = new_job();
    helper->stage = leader->stage;
    helper->parent = leader->parent;
    helper->leader = leader;
    helper->attempt = leader->present[leader->helper_count] = leader->attempt + leader->helper_count + 1;
    leader->helpers[leader->helper_count++] = helper;
    leader->job.max_helpers = FAKE_MOST_HELPERS;
    return helper;
}

static void free_one(job_context *job) {
    for (size_t i = 0; i < BUFFER_COUNT(&job->mailbox, job_message); i++) {
        free(job->lent);
        memcpy(&job->lent, &BUFFER_ITEMS(&job->mailbox, job_message)[i].data, sizeof job->lent);
    }
    free(job->lent);
    drover_model_close(job->model);
    drover_context_free(job->context);
    buffer_free(&job->mailbox);
    buffer_free(&job->lines);
    buffer_free(&job->saved_state);
    arena_free(&job->memory);
    free(job);
}

void fake_free(job_context *job) {
    for (size_t i = 0; i < job->helper_count; i++)
        free_one(job->helpers[i]);
    free_one(job);
}

static void *run_helper(void *argument) {
    job_context *helper = argument;
    drover_error err;
    helper->status = job_run_stage(helper, &err);
    pthread_mutex_lock(&lock);
    helper->gone = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return NULL;
}

drover_status fake_run(job_context *job) {
    job->result.n_files = 0;
    for (size_t i = 0; i < job->helper_count; i++)
        ck_assert_int_eq(pthread_create(&job->helpers[i]->thread, NULL, run_helper, job->helpers[i]), 0);
    drover_status status = job_run_stage(job, &test_err);
    for (size_t i = 0; i < job->helper_count; i++) {
        pthread_mutex_lock(&lock);
        job->helpers[i]->polls_left = 0;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
        pthread_join(job->helpers[i]->thread, NULL);
        ck_assert_int_eq(job->helpers[i]->status, DROVER_ERROR_INTERRUPTED);
    }
    return status;
}

hash256 fake_result_hash(const job_context *job) {
    ck_assert_uint_gt(job->result.n_files, 0);
    return codec_hash(&job->result.base, CODEC_ALL_FIELDS);
}

const Drover__StageOutcome *fake_outcome(job_context *job) {
    const Drover__StageOutcome *outcome =
        blob_store_read_message(&job->store, codec_find_file(job->files, job->result.n_files, "outcome"),
                                &drover__stage_outcome__descriptor, &job->memory, &test_err);
    ck_assert_ptr_nonnull(outcome);
    return outcome;
}

const double *fake_metric(job_context *job, const char *key, size_t *count) {
    double *values = ARENA_NEW(&job->memory, double, job->stage.steps * 2);
    *count = 0;
    for (const char *line = buffer_text(&job->lines); *line; line = strchr(line, '\n') + 1) {
        json_t *object;
        ck_assert_uint_lt(*count, job->stage.steps * 2);
        ASSERT_OK(json_parse("a line", line, strcspn(line, "\n"), &object, &test_err));
        values[(*count)++] = json_get_double(object, key, NAN);
        json_decref(object);
    }
    return values;
}
