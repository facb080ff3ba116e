#include <string.h>

#include "client/config/sections/section.h"

/* clang-format off */
#define OWNER config_validation
const config_section config_validation_section = SECTION(
    {FIELD(splits, KEY_MAP, "The files to score, by name."), OF(KEY_SECTION, .section = &config_split_section), .flags = KEY_REQUIRED | KEY_NOT_EMPTY | KEY_NAMED},
    {FIELD(targets, KEY_LIST, "base, stages, adapter folders, model folders and hub ids."), OF(KEY_MODEL), .flags = SET, .elsewhere = "models"},
    {FIELD(scoring, KEY_WORD, "By head, by prompt, or by head where the target has one."), .fallback = "auto", WORDS("auto", "head", "prompt")},
    {FIELD(precisions, KEY_LIST, "Precisions to score in; by default the experiment's."), OF(KEY_WORD, WORDS(FROZEN_PRECISIONS)), .flags = SET},
    {FIELD(max_length, KEY_COUNT, "The most tokens in a row."), .fallback = "512", RANGE(2, MAX_TOKENS), .elsewhere = "max_seq_length"},
    {FIELD(limit, KEY_COUNT, "Score only the first rows of each split."), RANGE(1, MANY), .elsewhere = "max_samples"},
    {FIELD(shard_rows, KEY_COUNT, "Rows in one job."), .fallback = "256", RANGE(1, MANY), .elsewhere = "shard_size batch_size"},
    {RENAMED("template", template_text, KEY_TEXT, "A decoder's prompt, with {premise} and {hypothesis}."), .flags = KEY_NOT_EMPTY},
    WORKER_LABELS_KEY,
    {FIELD(label_order, KEY_LIST, "The labels in the order of a head's rows, for a head that names none."), OF(KEY_TEXT)});
#undef OWNER
/* clang-format on */

drover_status config_finish_validation(config_loader *l, config_validation *v) {
    const config *c = l->variant;
    const char *last = c->stages.count ? c->stages.items[c->stages.count - 1].name : "base";
    config_model fallback = {last, last};
    if (!v->targets.count)
        LIST_OF_ONE(l, v->targets, fallback);
    if (!v->precisions.count)
        LIST_OF_ONE(l, v->precisions, c->experiment.precision);
    TRY(config_finish_targets(l, &v->targets));
    for (size_t i = 0; i < v->splits.count; i++) {
        config_dataset *d = &v->splits.items[i].dataset;
        if (v->limit && (!d->limit || d->limit > v->limit))
            d->limit = v->limit;
        TRY(config_finish_dataset(l, d, true));
    }
    TRY(config_finish_labels(l, &v->label_order, "label_order"));
    return arena_status(l->memory, l->err);
}
