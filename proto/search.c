#include "proto/search.h"

#include <math.h>

uint32_t search_most_rungs(size_t variants, uint32_t factor) {
    uint32_t rungs = 1;
    while ((variants /= factor) >= factor)
        rungs++;
    return rungs;
}

size_t search_entrants(const Drover__SearchSpec *search, size_t variants, uint32_t rung) {
    for (; rung > 0; rung--)
        variants /= search->factor;
    return variants ? variants : 1;
}

uint32_t search_divisor(const Drover__SearchSpec *search, uint32_t rung) {
    uint32_t divisor = 1;
    for (; rung < search->rungs; rung++)
        divisor *= search->factor;
    return divisor;
}

double search_loss(const Drover__Pause *pause) {
    return isfinite(pause->loss) ? pause->loss : INFINITY;
}

Drover__Variant *search_cut_variant(const Drover__Variant *variant, uint32_t stage, arena *memory) {
    Drover__Variant *cut = arena_copy(memory, variant, sizeof *variant);
    Drover__StagesSpec *stages = arena_copy(memory, variant->stages, sizeof *stages);
    Drover__StageSpec **list = arena_copy(memory, variant->stages->stages, (stage + 1) * sizeof *list);
    if (!cut || !stages || !list)
        return NULL;
    stages->stages = list;
    stages->n_stages = stage + 1;
    cut->stages = stages;
    cut->sweep = NULL;
    cut->evaluation = NULL;
    return cut;
}
