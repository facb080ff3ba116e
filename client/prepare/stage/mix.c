#include "client/prepare/stage/mix.h"

#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/text.h"

static void warn_of_unreplayed(stage_draft *draft) {
    const config_dataset *d = draft->config->dataset;
    size_t next = 0;
    for (const config_stage *earlier = draft->p->config->stages.items;
         d->replayed.count && earlier < draft->config; earlier++) {
        if (next < d->replayed.count && d->replayed.items[next].dataset == earlier->dataset)
            next++;
        else
            stage_draft_warn(draft, "replay leaves out stage %s, which has no rows of its own for task: %s",
                             earlier->name, config_task_name(draft->config->task));
    }
}

/* NULL past the last. */
static const config_dataset *part_of(const config_stage *stage, size_t index) {
    const config_dataset *d = stage->dataset;
    return d->mix.count ? index < d->mix.count ? &d->mix.items[index] : NULL : index ? NULL : d;
}

static bool draws_by_class(const config_stage *stage) {
    return stage->task == CONFIG_TASK_MNLI || stage->task == CONFIG_TASK_CLASSIFY;
}

/* Under other templates the rows have other tokens, so the count of rows that occur in training misses this.
 */
static void warn_of_other_holdouts(stage_draft *draft, const config_dataset *own) {
    const config_stages *stages = &draft->p->config->stages;
    for (const config_stage *stage = stages->items; stage < stages->items + stages->count; stage++) {
        const config_dataset *other;
        for (size_t i = 0; stage != draft->config && (other = part_of(stage, i)); i++) {
            bool same_rows =
                !strcmp(own->path, other->path) && own->offset == other->offset && own->limit == other->limit;
            if (same_rows && (own->holdout != other->holdout || own->draw_seed != other->draw_seed ||
                              draws_by_class(draft->config) != draws_by_class(stage)))
                stage_draft_warn(
                    draft,
                    "stage %s does not hold out the same rows of %s, so it trains on some that are held out "
                    "here; the same holdout and seed would, unless just one of the two draws by class",
                    stage->name, path_name(own->path));
        }
    }
}

drover_status stage_draft_note_parts(stage_draft *draft, const examples *set, drover_error *err) {
    arena *memory = draft->p->memory;
    Drover__StageSpec *spec = draft->spec;
    warn_of_unreplayed(draft);
    const config_dataset *own;
    for (size_t i = 0; (own = part_of(draft->config, i)); i++)
        if (own->holdout > 0)
            warn_of_other_holdouts(draft, own);
    if (!set->mixed && !draft->config->dataset->sample && draft->config->dataset->holdout == 0)
        return DROVER_OK;
    spec->parts = ARENA_NEW(memory, Drover__StagePart *, set->part_count);
    for (const examples_part *part = set->parts; spec->parts && part < set->parts + set->part_count; part++) {
        Drover__StagePart *noted = CODEC_NEW(memory, StagePart, stage_part);
        if (!noted)
            break;
        noted->name = arena_strdup(memory, part->name);
        noted->replayed = part->replayed;
        noted->shape = arena_strdup(memory, part->shape);
        noted->rows = (uint32_t)part->rows;
        noted->available = (uint32_t)part->available;
        noted->held_out = (uint32_t)part->held_out;
        spec->parts[spec->n_parts++] = noted;
    }
    return arena_status(memory, err);
}

void stage_draft_list_parts(const stage_draft *draft, buffer *out) {
    const Drover__StageSpec *spec = draft->spec;
    double all = 0;
    for (size_t i = 0; i < spec->n_parts; i++)
        all += spec->parts[i]->rows;
    for (size_t i = 0; i < spec->n_parts; i++) {
        const Drover__StagePart *part = spec->parts[i];
        char a[TEXT_NUMBER_BYTES];
        buffer_printf(out, "    %7s ", text_from_count(part->rows, a));
        if (spec->n_parts > 1)
            buffer_printf(out, "(%.1f%%) ", 100 * part->rows / all);
        buffer_printf(out, "%s %s (%s)", part->replayed ? "replayed from stage" : "from", part->name,
                      part->shape);
        if (part->rows != part->available)
            buffer_printf(out, ", %s %s", part->rows > part->available ? "repeating its" : "drawn from",
                          text_from_count(part->available, a));
        if (part->held_out)
            buffer_printf(out, "; %s held out", text_from_count(part->held_out, a));
        buffer_append_byte(out, '\n');
    }
}

drover_status stage_draft_show_parts(const stage_draft *draft, const examples *set, buffer *out,
                                     drover_error *err) {
    for (const examples_part *part = set->parts; part < set->parts + set->part_count; part++) {
        char *text;
        if (!part->first)
            continue;
        TRY(examples_render(set, part->first, draft->usage->tokenizer, &text, err));
        buffer_printf(out, "  The first from %s%s:\n%s\n\n", part->replayed ? "stage " : "",
                      path_name(part->name), text);
        free(text);
    }
    return buffer_status(out, err);
}
