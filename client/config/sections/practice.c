#include <string.h>

#include "client/config/sections/mix.h"
#include "client/config/sections/section.h"
#include "common/log.h"
#include "proto/replies/practice.h"

/* clang-format off */
#define OWNER config_sampling
const config_section config_sampling_section = SECTION(
    {FIELD(from, KEY_MODEL, "Who writes the replies: previous, which is the model before this stage, or any target."), .fallback = "previous", .elsewhere = "teacher model"},
    {FIELD(precision, KEY_WORD, "The precision that it writes in; by default the experiment's."), WORDS(FROZEN_PRECISIONS)},
    {FIELD(replies, KEY_COUNT, "Replies to each prompt."), .fallback = "8", RANGE(1, PRACTICE_MAX_REPLIES), .elsewhere = "n num_generations num_return_sequences"},
    {FIELD(temperature, KEY_NUMBER, "0 always takes the likeliest token."), .fallback = "0.8", RANGE(0, 100)},
    {FIELD(top_k, KEY_COUNT, "Draw among so many of the likeliest tokens; 0 is all."), .fallback = "0", RANGE(0, MANY)},
    {FIELD(top_p, KEY_NUMBER, "Draw among the likeliest tokens that make up this probability."), .fallback = "1", RANGE(1e-9, 1)},
    {FIELD(max_new_tokens, KEY_COUNT, "The longest reply."), .fallback = "256", RANGE(1, MAX_TOKENS), .elsewhere = "max_completion_length max_tokens"},
    {FIELD(stop, KEY_LIST, "Texts before which a reply ends."), OF(KEY_TEXT, .flags = KEY_NOT_EMPTY), .flags = KEY_DISTINCT, .elsewhere = "until stop_strings"},
    {FIELD(answer_pattern, KEY_TEXT, "A regex whose first group is a reply's answer; by default the whole reply is."), .flags = KEY_NOT_EMPTY},
    {FIELD(as_numbers, KEY_BOOL, "Compare answers that are numbers by their values, so that 1,000 equals 1000."), .fallback = "false"},
    {FIELD(keep, KEY_WORD, "The replies to train on. Under task: dpo each right one is paired with a wrong one."), .fallback = "correct", WORDS("correct", "all")},
    {FIELD(distinct, KEY_BOOL, "Keep only the first of a prompt's equal replies."), .fallback = "false"},
    {FIELD(shard_rows, KEY_COUNT, "Prompts in one job; by default as many as give 96 replies."), RANGE(1, MANY)});
#undef OWNER
/* clang-format on */

static drover_status finish_writer(config_loader *l, config_sampling *s, size_t index) {
    int stage = config_find_stage(l->variant, s->from.name);
    bool previous = strcmp(s->from.name, "previous") == 0;
    if (!previous && stage >= (int)index)
        return REFUSE(l, &s->from,
                      "the replies must come from a model that is there before this stage, and '%s' is not",
                      s->from.name);
    if (previous || stage >= 0 || strcmp(s->from.name, "base") == 0)
        s->from.source = s->from.name;
    if (!config_given(l->variant, &s->precision))
        s->precision = l->variant->experiment.precision;
    return DROVER_OK;
}

drover_status config_finish_sampling(config_loader *l, size_t index) {
    const config_stage *stage = &l->variant->stages.items[index];
    config_sampling *s = (config_sampling *)stage->sampling;
    bool pairs = stage->task == CONFIG_TASK_DPO;
    if (stage->task != CONFIG_TASK_CAUSAL_LM && !pairs)
        return REFUSE(l, &stage->task, "sampling is for task: causal_lm or dpo, not %s",
                      config_task_name(stage->task));
    if (pairs && s->keep == CONFIG_KEEP_ALL)
        return REFUSE(l, &s->keep, "task: dpo pairs right replies with wrong ones, so it cannot keep all");
    if (pairs && (s->replies < 2 || s->temperature == 0))
        return REFUSE(l, s->replies < 2 ? (void *)&s->replies : &s->temperature,
                      "a pair needs two replies that differ: at least 2 replies, and a temperature above 0");
    if (pairs && stage->dataset && config_holds_out(stage->dataset))
        return REFUSE(
            l, &stage->dataset->holdout,
            "task: dpo is evaluated on pairs, and these rows are prompts; give the stage an eval_dataset "
            "of pairs, or score it under evaluation");
    if (s->temperature == 0 && s->replies > 1)
        log_warning("%s: at a temperature of 0 a prompt's %u replies are all the same; set replies: 1",
                    s->where, s->replies);
    return finish_writer(l, s, index);
}
