#include "client/prepare/stage/preference.h"

#include <string.h>

#include "client/prepare/needs.h"
#include "common/text.h"
#include "proto/conventions.h"

static drover_status refuse_new_tokens(const stage_draft *draft, drover_error *err) {
    const Drover__StageJob *job = draft->spec->job;
    uint32_t known = job->index ? draft->usage[-1].vocab_size : draft->base->info->vocab_size;
    for (size_t i = 0; i < job->n_added_tokens; i++)
        if ((uint32_t)job->added_tokens[i] >= known)
            return error_input(
                err,
                "%s: the reference of task: dpo cannot score the new token '%.60s'; add it in an "
                "earlier stage",
                config_where(draft->p->config, &draft->config->add_tokens),
                draft->config->add_tokens.items[i]);
    return DROVER_OK;
}

drover_status stage_preference_prepare(stage_draft *draft, const examples *set, drover_error *err) {
    TRY(refuse_new_tokens(draft, err));
    preparer *p = draft->p;
    Drover__StageJob *job = draft->spec->job;
    Drover__Preference *preference = job->preference = CODEC_NEW(p->memory, Preference, preference);
    if (!preference)
        return error_memory(err);
    uint32_t pairs = draft->spec->rows,
             shards = (pairs + PREFERENCE_SHARD_PAIRS - 1) / PREFERENCE_SHARD_PAIRS;
    job->task = DROVER__STAGE_TASK__STAGE_TASK_DPO;
    preference->pairs_from_parent = job->practice != NULL;
    preference->beta = draft->config->training.beta;
    preference->reference_shards = shards < PREFERENCE_MAX_SHARDS ? shards : PREFERENCE_MAX_SHARDS;
    preference->shard_memory_bytes = prepare_inference_bytes(
        p->memory, p->variant->team_size, draft->base->info, p->config->experiment.precision,
        stage_draft_most_tokens(set, 1), &preference->shard_team_bytes);

    uint64_t trained = job->steps * job->batch_size;
    char all[TEXT_NUMBER_BYTES], some[TEXT_NUMBER_BYTES];
    if (shards > 1 && !job->practice && trained < pairs / 2)
        stage_draft_warn(draft,
                         "the reference scores all %s pairs, but training takes only %s; the dataset's "
                         "sample or limit would save that work",
                         text_from_count(pairs, all), text_from_count(trained, some));
    return DROVER_OK;
}

/* Every other item of an array of 2 * count. */
static void *every_other(arena *memory, const void *items, size_t count, size_t size) {
    char *kept = arena_alloc(memory, count * size);
    for (size_t i = 0; kept && i < count; i++)
        memcpy(kept + i * size, (const char *)items + 2 * i * size, size);
    return kept;
}

drover_status stage_preference_chosen(const examples *pairs, arena *memory, examples *chosen,
                                      drover_error *err) {
    size_t count = pairs->count / 2;
#define HALF(field) .field = every_other(memory, pairs->field, count, sizeof *pairs->field)
    *chosen = (examples){.count = count,
                         .tokens = ARENA_NEW(memory, int32_t, pairs->token_count),
                         .stop_token = pairs->stop_token,
                         HALF(lengths),
                         HALF(prompt_lengths),
                         HALF(lines),
                         HALF(files),
                         HALF(inputs),
                         HALF(references)};
#undef HALF
    TRY(arena_status(memory, err));
    const int32_t *pair = pairs->tokens;
    for (size_t i = 0; i < count; i++) {
        memcpy(chosen->tokens + chosen->token_count, pair, chosen->lengths[i] * sizeof *pair);
        chosen->token_count += chosen->lengths[i];
        pair += pairs->lengths[2 * i] + pairs->lengths[2 * i + 1];
    }
    return DROVER_OK;
}

void stage_preference_preview(const stage_draft *draft) {
    const config_stage *stage = draft->config;
    const Drover__StageJob *job = draft->spec->job;
    buffer *out = draft->p->preview;
    buffer_printf(out, "  reference   %s%s", job->index ? "the model after " : "the base",
                  job->index ? stage[-1].name : "");
    if (stage->init_adapter.name)
        buffer_printf(out, " with %s", stage->init_adapter.name);
    uint32_t shards = job->preference->reference_shards;
    buffer_printf(out, ", in %u job%s before training; beta is %g\n", shards, shards > 1 ? "s" : "",
                  job->preference->beta);
}
