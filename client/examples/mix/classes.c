/* The classes of a blend are those of all its parts, joined by name. */
#include <drover/model.h>
#include <string.h>

#include "client/examples/labels.h"
#include "client/examples/mix/blend.h"
#include "common/mnli.h"
#include "common/text.h"

static bool add_names(text_table *known, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (text_table_add(known, names[i], strlen(names[i])) == TABLE_NONE)
            return false;
    return true;
}

/* label_names keep their order, the whole's before any part's. The other names follow, sorted. */
static drover_status list_names(blend *b, text_table *known, classify_labels *classes) {
    bool whole = add_names(known, b->dataset->label_names.items, b->dataset->label_names.count);
    for (const ingredient *in = b->items; in < b->items + b->count; in++)
        whole &= add_names(known, in->dataset->label_names.items, in->dataset->label_names.count);
    size_t ordered = text_table_count(known), numbers = 0;
    for (const ingredient *in = b->items; in < b->items + b->count; in++)
        whole &= add_names(known, in->set.labelling.classes.names, in->set.labelling.classes.count);
    size_t count = text_table_count(known);
    const char **names = ARENA_NEW(&b->out->memory->text, const char *, count);
    for (size_t i = 0; names && i < count; i++) {
        double ignored;
        names[i] = arena_strdup(&b->out->memory->text, text_table_at(known, (uint32_t)i, NULL));
        numbers += names[i] && text_to_double(names[i], &ignored);
    }
    if (!whole || !names || b->out->memory->text.failed)
        return error_memory(b->err);
    bool numeric = numbers == count;
    labels_sort(names + ordered, count - ordered);
    if (numbers && !numeric && count > classes->count)
        blend_warn(b,
                   "some labels are numbers and some are names, which makes %zu classes; a part's "
                   "label_names says what its numbers mean",
                   count);
    classes->names = names;
    classes->count = count;
    text_table_free(known);
    return add_names(known, names, count) ? DROVER_OK : error_memory(b->err);
}

/* Under a head, or in MNLI, every part has numbered the same classes already. */
static drover_status copy_names(blend *b, classify_labels *classes) {
    arena *memory = &b->out->memory->text;
    const classify_labelling *first = &b->items->set.labelling;
    const char **names = ARENA_NEW(memory, const char *, classes->count);
    for (size_t i = 0; names && i < classes->count; i++)
        names[i] = arena_strdup(memory, classes->names[i]);
    classes->names = names;
    if (first->logit_classes)
        b->out->labelling.logit_classes =
            arena_copy(memory, first->logit_classes, MNLI_LABELS * sizeof(uint32_t));
    for (const ingredient *in = b->items; in < b->items + b->count; in++)
        if (!in->set.labelling.logit_classes != !first->logit_classes)
            return error_input(b->err,
                               "%s: %s and %s cannot be mixed, as one has two labels and the other three",
                               b->dataset->where, b->items->dataset->path, in->dataset->path);
    return arena_status(memory, b->err);
}

drover_status blend_labels(blend *b) {
    classify_labels *classes = &b->out->labelling.classes;
    *classes = b->largest->set.labelling.classes;
    const char **texts[] = {&classes->text, &classes->text_pair, &classes->column};
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++)
        *texts[i] = *texts[i] ? arena_strdup(&b->out->memory->text, *texts[i]) : NULL;
    bool joins = b->options->task == CONFIG_TASK_CLASSIFY && !b->options->head;
    text_table known = {0};
    drover_status status = joins ? list_names(b, &known, classes) : copy_names(b, classes);
    for (ingredient *in = b->items; status == DROVER_OK && in < b->items + b->count; in++) {
        const classify_labels *own = &in->set.labelling.classes;
        classes->kind = own->kind == CLASSIFY_MULTI ? own->kind : classes->kind;
        in->classes = ARENA_NEW(&b->memory, uint32_t, own->count);
        for (uint32_t i = 0; in->classes && i < own->count; i++)
            in->classes[i] = joins ? text_table_find(&known, own->names[i], strlen(own->names[i])) : i;
    }
    text_table_free(&known);
    TRY(status);
    if (classes->count > DROVER_MAX_LABELS)
        return error_input(b->err, "%s: the parts have more than %d labels in all", b->dataset->where,
                           DROVER_MAX_LABELS);
    return arena_status(&b->memory, b->err);
}
