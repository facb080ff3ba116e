/* From the shards' replies to the rows that a stage trains on. */
#include "worker/jobs/stage/practice.h"

#include <drover/tokenizer.h>
#include <math.h>
#include <string.h>

#include "proto/replies/practice.h"
#include "worker/jobs/inputs.h"
#include "worker/jobs/outputs.h"

typedef struct {
    job_context *job;
    const Drover__KeepJob *spec;
    drover_example *prompts;
    size_t prompt_count;
    const Drover__TaskRows *rows; /* NULL if replies are not judged. */
    char **replies;               /* [prompt_count, spec->replies] */
    bool *cut;                    /* The same. */
    drover_tokenizer *tokenizer;
    text_workshop texts;

    drover_tokens encoded;
    buffer tokens, flags, lengths; /* Of the Examples. */
    Drover__KeepOutcome outcome;
    size_t right, answered, cut_count;
} keeper;

static void *read_file(job_context *job, const Drover__Blob *blob, const ProtobufCMessageDescriptor *type,
                       drover_error *err) {
    if (blob)
        return blob_store_read_message(job_store(job), blob, type, job_memory(job), err);
    error_write(err, DROVER_ERROR_INPUT, "the job lacks its %s", type->short_name);
    return NULL;
}

static drover_status read_replies(keeper *k, drover_error *err) {
    size_t count = k->prompt_count * k->spec->replies, found = 0;
    k->replies = ARENA_NEW(job_memory(k->job), char *, count);
    k->cut = ARENA_NEW(job_memory(k->job), bool, count);
    TRY(arena_status(job_memory(k->job), err));
    const Drover__Result *shard;
    for (size_t index = 0; (shard = job_parent(k->job, index)); index++) {
        const Drover__Answers *answers =
            read_file(k->job, codec_find_file(shard->files, shard->n_files, "answers"),
                      &drover__answers__descriptor, err);
        if (!answers)
            return error_status(err);
        for (size_t i = 0; i < answers->n_numbers; i++, found++) {
            uint32_t number = answers->numbers[i];
            if (i >= answers->n_replies || i >= answers->n_cut || number >= count || k->replies[number])
                return error_input(err, "shard %zu holds replies to other prompts", index + 1);
            k->replies[number] = answers->replies[i];
            k->cut[number] = answers->cut[i];
            k->cut_count += k->cut[number];
        }
    }
    return found == count ? DROVER_OK
                          : error_input(err, "the shards hold %zu of the %zu replies", found, count);
}

static drover_status read_inputs(keeper *k, drover_error *err) {
    const Drover__KeepJob *spec = k->spec;
    if (!spec->prompts || !spec->tokenizer || spec->replies == 0 || spec->replies > PRACTICE_MAX_REPLIES ||
        !(spec->replay_share >= 0 && spec->replay_share < 1))
        return error_input(err, "the job is malformed");
    TRY(inputs_load_examples(k->job, spec->prompts, job_memory(k->job), &k->prompts, &k->prompt_count, err));
    if (spec->rows && !(k->rows = read_file(k->job, spec->rows, &drover__task_rows__descriptor, err)))
        return error_status(err);
    if (k->rows && k->rows->n_rows != k->prompt_count)
        return error_input(err, "the job has %zu answers for %zu prompts", k->rows->n_rows, k->prompt_count);
    TRY(read_replies(k, err));
    return inputs_open_tokenizer(k->job, spec->tokenizer, NULL, NULL, &k->tokenizer, err);
}

/* ---- Examples ---- */

static void add_tokens(keeper *k, const int32_t *tokens, size_t count, bool graded) {
    buffer_append(&k->tokens, tokens, count * sizeof *tokens);
    for (size_t i = 0; i < count; i++)
        buffer_append_byte(&k->flags, (char)graded);
}

/* A reply that was cut has not ended, so it gets no stop token, unless nothing else would be graded. */
static drover_status add_example(keeper *k, size_t number, bool *truncated, drover_error *err) {
    const drover_example *prompt = &k->prompts[number / k->spec->replies];
    if (prompt->length >= k->spec->max_length)
        return error_input(err, "a prompt leaves no room for its reply");
    const char *reply = k->replies[number];
    TRY(drover_tokenizer_encode(k->tokenizer, reply, strlen(reply), false, &k->encoded, err));
    size_t room = k->spec->max_length - prompt->length, words = k->encoded.count;
    size_t whole = words + (!k->cut[number] || words == 0), length = whole < room ? whole : room;
    add_tokens(k, prompt->tokens, prompt->length, false);
    if (words > 0)
        add_tokens(k, k->encoded.ids, words < length ? words : length, true);
    if (length > words)
        add_tokens(k, &k->spec->stop_token, 1, true);
    buffer_append(&k->lengths, &(uint32_t){(uint32_t)(prompt->length + length)}, sizeof(uint32_t));
    *truncated |= length < whole;
    return DROVER_OK;
}

static drover_status keep_replies(keeper *k, size_t prompt, drover_error *err) {
    practice_verdict verdicts[PRACTICE_MAX_REPLIES];
    size_t count = k->spec->replies, first = prompt * count, wrong = 0;
    bool pairs = k->spec->rule == DROVER__KEEP_RULE__KEEP_RULE_PAIRS;
    practice_judge(&k->texts, k->spec, k->rows ? k->rows->rows[prompt] : NULL, k->replies + first, verdicts);
    for (size_t i = 0; i < count; i++) {
        k->right += verdicts[i].right;
        k->answered += verdicts[i].answer != NULL;
        if (!verdicts[i].kept || (pairs && !verdicts[i].right))
            continue;
        bool truncated = false;
        TRY(add_example(k, first + i, &truncated, err));
        while (pairs && (!verdicts[wrong].kept || verdicts[wrong].right))
            wrong++;
        if (pairs)
            TRY(add_example(k, first + wrong++, &truncated, err));
        k->outcome.rows++;
        k->outcome.truncated += truncated;
    }
    return DROVER_OK;
}

static drover_status add_replay(keeper *k, drover_error *err) {
    const Drover__Examples *earlier = read_file(k->job, k->spec->replay, &drover__examples__descriptor, err);
    if (!earlier)
        return error_status(err);
    size_t width = k->spec->rule == DROVER__KEEP_RULE__KEEP_RULE_PAIRS ? 2 : 1, tokens = 0;
    size_t offered = earlier->n_lengths / width;
    double share = k->spec->replay_share;
    k->outcome.replayed = (uint32_t)fmin(round(k->outcome.rows * share / (1 - share)), (double)offered);
    k->outcome.rows += k->outcome.replayed;
    for (size_t i = 0; i < k->outcome.replayed * width; i++)
        tokens += earlier->lengths[i];
    if (tokens > earlier->n_tokens || tokens > earlier->flags.len)
        return error_input(err, "the rows to replay are malformed");
    buffer_append(&k->tokens, earlier->tokens, tokens * sizeof *earlier->tokens);
    buffer_append(&k->flags, earlier->flags.data, tokens);
    buffer_append(&k->lengths, earlier->lengths, k->outcome.replayed * width * sizeof *earlier->lengths);
    return DROVER_OK;
}

static drover_status explain_none(const keeper *k, drover_error *err) {
    size_t all = k->prompt_count * k->spec->replies;
    if (k->right > 0) {
        return error_set(
            err, DROVER_ERROR_FAILED,
            "no reply was kept: %zu of the %zu are right, but no prompt has both a right and a wrong "
            "one to pair. Raise replies or temperature, or use harder rows",
            k->right, all);
    }
    return error_set(
        err, DROVER_ERROR_FAILED,
        "no reply was kept: none of the %zu is right (%zu have an answer, and %zu were cut by "
        "max_new_tokens). They are in the output's practice folder; check answer_pattern, or train "
        "on worked examples first",
        all, k->answered, k->cut_count);
}

static drover_status keep_all(keeper *k, drover_error *err) {
    TRY(read_inputs(k, err));
    for (size_t i = 0; i < k->prompt_count; i++) {
        if (job_stopping(k->job))
            return error_set(err, DROVER_ERROR_INTERRUPTED, "the job was interrupted");
        TRY(keep_replies(k, i, err));
    }
    if (k->outcome.rows == 0)
        return explain_none(k, err);
    if (k->spec->replay)
        TRY(add_replay(k, err));
    if (k->tokens.failed || k->flags.failed || k->lengths.failed)
        return error_memory(err);
    Drover__Examples examples = DROVER__EXAMPLES__INIT;
    examples.tokens = BUFFER_ITEMS(&k->tokens, int32_t);
    examples.n_tokens = BUFFER_COUNT(&k->tokens, int32_t);
    examples.lengths = BUFFER_ITEMS(&k->lengths, uint32_t);
    examples.n_lengths = BUFFER_COUNT(&k->lengths, uint32_t);
    examples.flags = (ProtobufCBinaryData){k->flags.size, BUFFER_ITEMS(&k->flags, uint8_t)};
    TRY(outputs_add_message(k->job, PRACTICE_EXAMPLES_FILE, &examples.base, err));
    return outputs_add_message(k->job, PRACTICE_OUTCOME_FILE, &k->outcome.base, err);
}

drover_status job_run_keep(job_context *job, drover_error *err) {
    keeper k = {.job = job,
                .spec = job_spec(job)->keep,
                .texts = {.memory = job_memory(job)},
                .outcome = DROVER__KEEP_OUTCOME__INIT};
    drover_status status = keep_all(&k, err);
    drover_tokenizer_free(k.tokenizer);
    drover_tokens_free(&k.encoded);
    buffer_free(&k.tokens);
    buffer_free(&k.flags);
    buffer_free(&k.lengths);
    TRY(texts_close(&k.texts, err));
    return status;
}

/* ---- The stage ---- */

drover_status stage_practice_settle(job_context *job, const Drover__StageJob **spec, drover_error *err) {
    if (!(*spec)->practice)
        return DROVER_OK;
    const Drover__Result *kept = job_parent(job, (*spec)->index > 0);
    if (!kept)
        return error_input(err, "the stage lacks its replies");
    const Drover__KeepOutcome *outcome =
        read_file(job, codec_find_file(kept->files, kept->n_files, PRACTICE_OUTCOME_FILE),
                  &drover__keep_outcome__descriptor, err);
    if (!outcome)
        return error_status(err);
    Drover__StageJob *settled = arena_copy(job_memory(job), *spec, sizeof **spec);
    if (!settled)
        return error_memory(err);
    settled->examples = (Drover__Blob *)codec_find_file(kept->files, kept->n_files, PRACTICE_EXAMPLES_FILE);
    practice_set_steps(settled, outcome->rows);
    *spec = settled;
    return settled->examples ? DROVER_OK : error_input(err, "the stage lacks its replies");
}
