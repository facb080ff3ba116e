#include "engine/models/team/team.h"

#include "engine/models/load.h"
#include "engine/tensor/team/exchange.h"

#include <stdlib.h>
#include <string.h>

/* No format has a block of outputs that crosses a multiple of PACKED_PIECE. */
bool team_cut_model(team *t, model_spec *spec) {
    parameter *end = spec->parameters + spec->parameter_count;
    for (const parameter *p = spec->parameters; p < end; p++)
        t->held[team_members(t)] += team_cuts(p) && !p->values ? 0 : p->rows * p->cols;
    uint32_t matrices = 0;
    for (parameter *p = spec->parameters; p < end; p++) {
        if (!team_cuts(p) || p->values)
            continue;
        if (!(p->cut = ARENA_NEW(&spec->memory, parameter_cut, 1)))
            return false;
        p->cut->matrix = matrices++;
        team_cut(t, p, PACKED_PIECE, p->cut);
    }
    return true;
}

/* Notes the members that need their slices. */
static void begin(team *t, const model_spec *spec, drover_precision precision, bool needy[DROVER_MAX_TEAM]) {
    team_plan plan = {t->link.size, .precision = precision, .frozen = !t->link.sends_weights};
    for (const parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++) {
        plan.matrices += p->cut != NULL;
        plan.frozen &= !team_cuts(p) || !p->values;
    }
    for (plan.member = 0; plan.member < team_members(t); plan.member++) {
        team_begin(t, (team_request){.kind = TEAM_BEGIN});
        team_add(t, &plan, sizeof plan);
        team_send(t, plan.member);
    }
    for (uint32_t member = 0; member < team_members(t); member++)
        needy[member] = !team_await_flag(t, member);
}

static void order_slice(team *t, uint32_t member, const parameter *p) {
    team_slice slice = {
        p->cut->starts[member], (uint32_t)cut_rows(p->cut, member), (uint32_t)p->cols, p->role, p->conv1d,
        p->values != NULL};
    team_begin(t, (team_request){TEAM_HOLD, .matrix = p->cut->matrix});
    team_add(t, &slice, sizeof slice);
    if (!t->link.sends_weights)
        team_add(t, p->stored_name, strlen(p->stored_name) + 1);
    team_send(t, member);
}

static drover_status send_slice(team *t, uint32_t member, const parameter *p, const weights *stored,
                                drover_error *err) {
    size_t rows = cut_rows(p->cut, member),
           most = kernel_round_up(TEAM_PIECE_FLOATS / p->cols + 1, PACKED_PIECE);
    float *values = calloc(kernel_min(rows, most) + 1, p->cols * sizeof *values);
    drover_status status = values ? DROVER_OK : error_memory(err);
    for (size_t first = 0; status == DROVER_OK && first < rows; first += most) {
        stored_slice piece = {stored, weights_find(stored, p->stored_name), p->conv1d,
                              p->cut->starts[member] + first, kernel_min(rows - first, most)};
        if ((status = load_values(&piece, values, err)) == DROVER_OK)
            team_ask(t, member,
                     (team_request){TEAM_SET_ROWS, p->cut->matrix, .first = first, .count = piece.count},
                     values, piece.count * p->cols * sizeof *values, 0);
    }
    free(values);
    return status;
}

drover_status team_load_model(drover_context *ctx, team *t, const model_spec *spec,
                              drover_precision precision, const weights *stored, drover_error *err) {
    bool needy[DROVER_MAX_TEAM] = {0};
    begin(t, spec, precision, needy);
    for (parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++) {
        if (!p->cut)
            continue;
        for (uint32_t member = 0; member < team_members(t); member++)
            if (needy[member])
                order_slice(t, member, p);
        if (stored)
            TRY(load_parameter(ctx, stored, precision, p, cut_own_first(p->cut), err));
        for (uint32_t member = 0; member < team_members(t); member++)
            if (needy[member])
                team_await(t, member, 0);
        for (uint32_t member = 0; t->link.sends_weights && member < team_members(t); member++)
            TRY(send_slice(t, member, p, stored, err));
        TRY(team_status(t, err));
    }
    return team_status(t, err);
}
