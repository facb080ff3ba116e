/* Settles what successive halving decides by, once every variant is prepared. */
#include "client/prepare/search.h"

#include <string.h>

#include "proto/search.h"

static const Drover__StageSpec *stage_of(const Drover__Submission *s, size_t variant, size_t stage) {
    return s->variants[variant]->stages->stages[stage];
}

/* Without the sizes, which follow from earlier stages too. */
static hash256 hash_settings(const Drover__StageSpec *stage) {
    Drover__StageSpec settings = *stage;
    settings.memory_bytes = settings.trainable_parameters = 0;
    settings.team_bytes = NULL;
    return codec_hash(&settings.base, CODEC_WITHOUT_INCIDENTAL);
}

/* The index of the last stage whose own settings differ between variants, or -1. */
static int last_different_stage(const Drover__Submission *s) {
    for (size_t stage = s->variants[0]->stages->n_stages; stage-- > 0;) {
        hash256 first = hash_settings(stage_of(s, 0, stage));
        for (size_t i = 1; i < s->n_variants; i++) {
            hash256 other = hash_settings(stage_of(s, i, stage));
            if (!hash_equal(&first, &other))
                return (int)stage;
        }
    }
    return -1;
}

static drover_status choose_stage(const config_set *configs, const Drover__Submission *s, uint32_t *stage,
                                  drover_error *err) {
    const config *first = configs->variants;
    const config_halving *halving = first->search->halving;
    for (size_t i = 0; i < configs->count; i++)
        if (!first[i].stages.count || first[i].stages.count != first->stages.count)
            return error_input(err, "%s: halving needs progressive_stages, and as many in every variant",
                               halving->where);
    int last = last_different_stage(s),
        named = halving->stage ? config_find_stage(first, halving->stage) : last;
    const char *where = config_where(first, &halving->stage);
    if (last < 0)
        return error_input(err, "%s: the variants all train alike, so halving has nothing to choose by",
                           where);
    if (named < 0)
        return error_input(err, "%s: there is no stage '%s'", where, halving->stage);
    if (named < last)
        return error_input(err, "%s: the variants still differ after '%s', in '%s'; halve there or later",
                           where, halving->stage, first->stages.items[last].name);
    *stage = (uint32_t)named;
    return DROVER_OK;
}

/* The scoring of a stage's own held-out loss, or NULL. */
static const Drover__Scoring *find_held_out(const Drover__Variant *variant, uint32_t stage) {
    const Drover__TasksSpec *spec = variant->evaluation;
    for (size_t i = 0; spec && i < spec->n_scorings; i++) {
        const Drover__Scoring *scoring = spec->scorings[i];
        const Drover__Task *task = spec->tasks[scoring->task];
        if (task->section == DROVER__TASK_SECTION__TASK_SECTION_STAGE && task->stage == stage &&
            !task->common && spec->targets[scoring->target]->stage == stage + 1 &&
            scoring->requests->kind != DROVER__REQUEST_KIND__REQUEST_KIND_REPLY)
            return scoring;
    }
    return NULL;
}

/* A loss for each token is comparable only over the same tokens; one for each row, over the same rows. */
static bool are_comparable(const Drover__Submission *s, uint32_t stage, size_t variant) {
    const Drover__Scoring *a = find_held_out(s->variants[0], stage),
                          *b = find_held_out(s->variants[variant], stage);
    const Drover__StageJob *job = stage_of(s, 0, stage)->job;
    hash256 first = codec_blob_hash(a->requests->examples), other = codec_blob_hash(b->requests->examples);
    if (job->task != stage_of(s, variant, stage)->job->task)
        return false;
    return hash_equal(&first, &other) || (job->task != DROVER__STAGE_TASK__STAGE_TASK_CAUSAL_LM &&
                                          !strcmp(s->variants[0]->evaluation->tasks[a->task]->digest,
                                                  s->variants[variant]->evaluation->tasks[b->task]->digest));
}

static drover_status settle_halving(const config_set *configs, Drover__Submission *s, arena *memory,
                                    drover_error *err) {
    const config *first = configs->variants;
    const config_halving *halving = first->search->halving;
    Drover__SearchSpec *search = s->search;
    uint32_t most = search_most_rungs(configs->count, halving->factor);
    if (halving->rungs > most)
        return error_input(err, "%s: at a factor of %u, %zu variants have at most %u rung%s",
                           config_where(first, &halving->rungs), halving->factor, configs->count, most,
                           most == 1 ? "" : "s");
    search->factor = halving->factor;
    search->rungs = halving->rungs ? halving->rungs : most;
    TRY(choose_stage(configs, s, &search->stage, err));
    if (!(search->eval_examples = ARENA_NEW(memory, Drover__Blob *, configs->count)))
        return error_memory(err);
    for (size_t i = 0; i < configs->count; i++) {
        const config_stage *stage = &first[i].stages.items[search->stage];
        const Drover__Scoring *held_out = find_held_out(s->variants[i], search->stage);
        if (!held_out)
            return error_input(err,
                               "%s: halving decides by the held-out loss of '%s', so give that stage an "
                               "eval_dataset or a holdout",
                               halving->where, stage->name);
        if (stage->training.beta != first->stages.items[search->stage].training.beta)
            return error_input(
                err, "%s: losses under different betas cannot be compared; search beta without halving",
                halving->where);
        if (!are_comparable(s, search->stage, i))
            return error_input(
                err,
                "%s: %s and %s do not have the same held-out rows and tokens in '%s', so halving cannot "
                "compare their losses; vary no key that changes those",
                halving->where, first->variant, first[i].variant, stage->name);
        search->eval_examples[search->n_eval_examples++] = held_out->requests->examples;
    }
    return DROVER_OK;
}

static void preview_trials(const config_set *configs, buffer *out) {
    buffer_printf(out, "Trials, of which the first is shown above\n");
    for (const config *c = configs->variants; c < configs->variants + configs->count; c++) {
        buffer_printf(out, "  %s", c->variant);
        for (size_t i = 0; i < c->grid.count; i++)
            buffer_printf(out, "%s%s: %s", i ? ", " : "  ", c->grid.items[i].key,
                          c->grid.items[i].value.text);
        buffer_append_byte(out, '\n');
    }
    buffer_append_byte(out, '\n');
}

static void preview_rungs(const Drover__Submission *s, buffer *out) {
    const Drover__SearchSpec *search = s->search;
    double share = 0, reached = 0;
    buffer_printf(out, "Halving, by the held-out loss of %s\n", stage_of(s, 0, search->stage)->name);
    for (uint32_t rung = 0; rung <= search->rungs; rung++) {
        size_t count = search_entrants(search, s->n_variants, rung);
        uint32_t divisor = search_divisor(search, rung);
        buffer_printf(out, "  %zu variant%s to ", count, count == 1 ? " trains" : "s train");
        if (divisor > 1)
            buffer_printf(out, "1/%u of the steps\n", divisor);
        share += (double)count * (1.0 / divisor - reached) / (double)s->n_variants;
        reached = 1.0 / divisor;
    }
    buffer_printf(out, "the end\n  about %.0f%% of the steps of training all to the end\n\n", 100 * share);
}

drover_status prepare_search(const config_set *configs, Drover__Submission *submission, arena *memory,
                             buffer *preview, drover_error *err) {
    const config_search *search = configs->variants[0].search;
    if (!(submission->search = CODEC_NEW(memory, SearchSpec, search_spec)))
        return error_memory(err);
    if (search->halving)
        TRY(settle_halving(configs, submission, memory, err));
    if (preview && search->trials)
        preview_trials(configs, preview);
    if (preview && search->halving)
        preview_rungs(submission, preview);
    return DROVER_OK;
}
