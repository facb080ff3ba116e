/* Loading a model in a team. engine/tensor/team has what is done with it afterwards. */
#ifndef DROVER_ENGINE_MODELS_TEAM_TEAM_H
#define DROVER_ENGINE_MODELS_TEAM_TEAM_H

#include "engine/models/spec.h"
#include "engine/tensor/team/team.h"

/* The matrices of the layers, the token embeddings and the lm_head. All else is small, and the captain's. */
static inline bool team_cuts(const parameter *p) {
    return !p->is_vector && p->role != PACKED_TABLE;
}

/* Cuts those that have no values yet. False if memory runs out. */
bool team_cut_model(team *t, model_spec *spec);

/* Has every holder load its slices. With `stored` NULL the captain has its own already. */
drover_status team_load_model(drover_context *ctx, team *t, const model_spec *spec,
                              drover_precision precision, const weights *stored, drover_error *err);

#endif
