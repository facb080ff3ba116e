#include "client/prepare/needs.h"

drover_status prepare_worker_labels(arena *memory, const config_worker_labels *labels, Drover__Label ***items,
                                    size_t *count, drover_error *err) {
    *items = ARENA_NEW(memory, Drover__Label *, labels->count);
    for (*count = 0; *items && *count < labels->count; ++*count) {
        Drover__Label *label = (*items)[*count] = CODEC_NEW(memory, Label, label);
        if (!label)
            break;
        label->key = (char *)labels->items[*count].name;
        label->value = (char *)labels->items[*count].value;
    }
    return arena_status(memory, err);
}

uint64_t prepare_memory_bytes(arena *memory, uint32_t team_size, uint64_t alone, drover_team_bytes in_team,
                              Drover__TeamBytes **message) {
    if ((*message = CODEC_NEW(memory, TeamBytes, team_bytes))) {
        (*message)->own = in_team.own;
        (*message)->divided = in_team.divided;
    }
    return team_size > 1 ? in_team.own + (in_team.divided + team_size - 1) / team_size : alone;
}

uint64_t prepare_inference_bytes(arena *memory, uint32_t team_size, const drover_model_info *model,
                                 drover_precision precision, uint64_t tokens, Drover__TeamBytes **message) {
    return prepare_memory_bytes(memory, team_size, drover_model_memory_bytes(model, precision, tokens, false),
                                drover_model_team_bytes(model, precision, tokens, false), message);
}
