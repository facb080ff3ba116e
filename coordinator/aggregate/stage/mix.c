#include "coordinator/aggregate/stage/mix.h"

#include "coordinator/aggregate/figures.h"

json_t *stage_parts_json(const Drover__StageSpec *spec) {
    json_t *parts = json_array();
    uint64_t held_out = 0, replayed = 0;
    for (size_t i = 0; i < spec->n_parts; i++) {
        const Drover__StagePart *part = spec->parts[i];
        held_out += part->held_out;
        replayed += part->replayed ? part->rows : 0;
        json_t *entry =
            json_pack("{so so so so so so}", "path", json_from_text(part->replayed ? NULL : part->name),
                      "stage", json_from_text(part->replayed ? part->name : NULL), "shape",
                      json_from_text(part->shape), "rows", figures_count(part->rows), "available",
                      figures_count(part->available), "held_out", figures_count(part->held_out));
        if (json_array_append_new(parts, entry) != 0) {
            json_decref(parts);
            return NULL;
        }
    }
    return json_pack("{so so so}", "parts", parts, "held_out", figures_count(held_out), "replayed",
                     figures_count(replayed));
}
