#include "client/config/sections/mix.h"

#include <math.h>
#include <string.h>

#include "client/config/foreign.h"
#include "client/config/sections/dataset_rules.h"
#include "client/config/sections/section.h"

#define MAX_PARTS 1000

static const void *field_of(const config_dataset *d, const config_key *key) {
    return (const char *)d + key->offset;
}

/* Every default of a training dataset is zero. A resolved config spells them out, so being given tells
 * nothing.
 */
static bool is_set(const config_dataset *d, const config_key *key) {
    static const config_dataset ZERO;
    return memcmp(field_of(d, key), field_of(&ZERO, key), config_key_size(key)) != 0;
}

static bool has_templates(const config_dataset *d) {
    return d->prompt || d->completion || d->text || d->text_pair || d->messages || d->chosen || d->rejected;
}

static void inherit(const config_loader *l, const config_dataset *d, config_dataset *part) {
    bool own_shape = has_templates(part);
    const config_key *key;
    for (size_t i = 0; (key = config_section_key(&config_training_dataset_section, i)); i++)
        if (!config_words_match("mix sample seed", key->name) &&
            !config_given(l->variant, field_of(part, key)) &&
            !(own_shape &&
              config_words_match("prompt completion text text_pair messages chosen rejected", key->name)))
            memcpy((char *)part + key->offset, field_of(d, key), config_key_size(key));
    part->evaluates = d->evaluates;
}

static drover_status check_mix(config_loader *l, const config_dataset *d) {
    if (d->paths.count)
        return REFUSE(l, &d->mix, "a dataset takes path or mix, not both");
    if (d->mix.count > MAX_PARTS)
        return REFUSE(l, &d->mix, "a mix may have at most 1,000 parts");
    if (d->holdout >= 1)
        return REFUSE(l, &d->holdout,
                      "beside mix, holdout is a share below 1; a part may have a number of its own");
    const config_key *key;
    for (size_t i = 0; (key = config_section_key(&config_training_dataset_section, i)); i++)
        if (config_words_match("offset limit sort_by descending", key->name) && is_set(d, key))
            return REFUSE(l, field_of(d, key),
                          "%s is for a part of the mix; sample sets the size of the whole", key->name);
    return DROVER_OK;
}

drover_status config_finish_mix(config_loader *l, config_dataset *d, config_task task) {
    if (d->holdout > 0 && d->evaluates)
        return REFUSE(l, &d->holdout, "holdout is for the dataset that a stage trains on");
    if (d->holdout > 1 && d->holdout != floor(d->holdout))
        return REFUSE(l, &d->holdout, "holdout must be a share below 1, or a whole number of rows");
    if (d->weight > 0 && d->evaluates)
        return REFUSE(l, &d->weight, "an eval_dataset scores each row once, so its parts have no weight");
    TRY(d->mix.count ? check_mix(l, d) : DROVER_OK);
    for (config_dataset *part = d->mix.items; part && part < d->mix.items + d->mix.count; part++) {
        inherit(l, d, part);
        TRY(config_finish_task_dataset(l, part, task));
        if (!config_given(l->variant, &part->seed))
            part->draw_seed = d->draw_seed;
    }
    return DROVER_OK;
}

/* ---- A stage ---- */

bool config_holds_out(const config_dataset *d) {
    for (size_t i = 0; i < d->mix.count; i++)
        if (d->mix.items[i].holdout > 0)
            return true;
    return !d->mix.count && d->holdout > 0;
}

static drover_status finish_holdout(config_loader *l, config_stage *stage) {
    const config_key *key = config_find_key(&config_stage_section, "eval_dataset");
    if (!stage->eval_dataset)
        TRY(config_bind_empty(l, key, stage->dataset->where, (void *)&stage->eval_dataset));
    config_dataset *rows = (config_dataset *)stage->eval_dataset;
    for (size_t i = 0; (key = config_section_key(&config_training_dataset_section, i)); i++)
        if (is_set(rows, key) &&
            !(strcmp(key->name, "label_names") == 0 && stage->dataset->label_names.count))
            return REFUSE(
                l, field_of(rows, key),
                "the dataset's holdout gives the rows to evaluate on, so eval_dataset takes no %s; it may "
                "still say how they are scored, as with exact_match",
                key->name);
    rows->held_from = stage->dataset;
    return DROVER_OK;
}

/* Of a pair, a causal_lm stage learns the chosen reply. */
static bool can_replay(const config_stage *stage, const config_stage *earlier) {
    return earlier->task == stage->task ||
           (earlier->task == CONFIG_TASK_DPO && stage->task == CONFIG_TASK_CAUSAL_LM);
}

static drover_status finish_replay(config_loader *l, config_stage *stage, size_t index) {
    config_dataset *d = (config_dataset *)stage->dataset;
    if (!index)
        return REFUSE(l, &stage->replay, "the first stage has nothing to replay; to add other rows, use mix");
    if (!(d->replayed.items = ARENA_NEW(l->memory, config_replayed, index)))
        return error_memory(l->err);
    d->replay = stage->replay;
    d->replays_apart = stage->sampling != NULL;
    for (const config_stage *earlier = stage - index; earlier < stage; earlier++)
        if (earlier->dataset && !earlier->sampling && can_replay(stage, earlier))
            d->replayed.items[d->replayed.count++] =
                (config_replayed){earlier->name, earlier->dataset, earlier->template_text};
    if (!d->replayed.count && !l->lenient)
        return REFUSE(l, &stage->replay, "replay needs an earlier stage that has rows for task: %s",
                      config_task_name(stage->task));
    return DROVER_OK;
}

drover_status config_finish_stage_rows(config_loader *l, size_t index) {
    config_stage *stage = &l->variant->stages.items[index];
    if (stage->dataset && config_holds_out(stage->dataset))
        TRY(finish_holdout(l, stage));
    return stage->dataset && stage->replay > 0 ? finish_replay(l, stage, index) : DROVER_OK;
}
