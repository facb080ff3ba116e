/* Single rows of a matrix that is cut, as a table of embeddings has them read and trained. */
#include "engine/tensor/team/exchange.h"

#include <string.h>

enum { ROWS_AHEAD = 64 };

static bool holds(const parameter_cut *cut, uint32_t holder, int32_t id) {
    return id >= 0 && (uint32_t)id >= cut->starts[holder] && (uint32_t)id < cut->starts[holder + 1];
}

static uint32_t holder_of(const parameter_cut *cut, size_t row) {
    uint32_t holder = 0;
    while (row >= cut->starts[holder + 1])
        holder++;
    return holder;
}

static size_t rows_at_once(const parameter *p) {
    return TEAM_PIECE_FLOATS / p->cols + 1;
}

/* Begins a request with the numbers of those rows that the member has, and returns how many they are. */
static size_t begin_with_rows(const parameter_cut *cut, uint32_t member, team_request_kind kind,
                              const int32_t *ids, size_t count) {
    size_t held = 0;
    for (size_t i = 0; i < count; i++)
        held += holds(cut, member, ids[i]);
    team_begin(cut->team, (team_request){kind, cut->matrix, cut->gradient, .count = held});
    for (size_t i = 0; i < count; i++)
        if (holds(cut, member, ids[i]))
            team_add(cut->team, &(uint32_t){(uint32_t)ids[i] - cut->starts[member]}, sizeof(uint32_t));
    return held;
}

static void get_own_row(const parameter *p, size_t row, float *values) {
    parameter own = *p;
    own.cut = NULL;
    parameter_get_row(&own, row - cut_own_first(p->cut), values);
}

static void get_some_rows(const parameter *p, const int32_t *ids, size_t count, float_rows out) {
    const parameter_cut *cut = p->cut;
    uint32_t members = team_members(cut->team);
    size_t held[DROVER_MAX_TEAM] = {0}, bytes = p->cols * sizeof(float);
    for (uint32_t member = 0; member < members; member++)
        if ((held[member] = begin_with_rows(cut, member, TEAM_GET_ROWS, ids, count)) > 0)
            team_send(cut->team, member);
    for (size_t i = 0; i < count; i++)
        if (holds(cut, members, ids[i]))
            get_own_row(p, (size_t)ids[i], float_row(out, i));
    for (uint32_t member = 0; member < members; member++) {
        const char *reply = held[member] ? team_await(cut->team, member, held[member] * bytes) : NULL;
        for (size_t i = 0, taken = 0; i < count; i++)
            if (holds(cut, member, ids[i]) && reply)
                memcpy(float_row(out, i), reply + taken++ * bytes, bytes);
            else if (holds(cut, member, ids[i]))
                memset(float_row(out, i), 0, bytes);
    }
}

void team_get_rows(const parameter *p, const int32_t *ids, size_t count, float_rows out) {
    for (size_t first = 0; first < count; first += rows_at_once(p))
        get_some_rows(p, ids + first, kernel_min(count - first, rows_at_once(p)),
                      (float_rows){float_row(out, first), out.stride});
}

void team_get_row(const parameter *p, size_t row, float *values) {
    team *t = p->cut->team;
    size_t bytes = p->cols * sizeof *values;
    if (row >= cut_own_first(p->cut)) {
        get_own_row(p, row, values);
        return;
    }
    if (t->ahead_of != p->cut || row < t->ahead_first || (row - t->ahead_first) * bytes >= t->ahead.size) {
        int32_t ids[ROWS_AHEAD];
        size_t count = kernel_min(p->rows - row, ROWS_AHEAD);
        for (size_t i = 0; i < count; i++)
            ids[i] = (int32_t)(row + i);
        buffer_free(&t->ahead);
        float *ahead = buffer_push(&t->ahead, count * bytes);
        if (!ahead) {
            (void)error_memory(&t->error);
            memset(values, 0, bytes);
            return;
        }
        team_get_rows(p, ids, count, (float_rows){ahead, p->cols});
        t->ahead_of = p->cut;
        t->ahead_first = row;
    }
    memcpy(values, t->ahead.data + (row - t->ahead_first) * bytes, bytes);
}

static void add_to_some_rows(drover_context *ctx, const parameter *p, const int32_t *ids, size_t count,
                             float_rows dy) {
    const parameter_cut *cut = p->cut;
    uint32_t members = team_members(cut->team);
    for (uint32_t member = 0; member < members; member++) {
        if (begin_with_rows(cut, member, TEAM_ADD_ROWS, ids, count) == 0)
            continue;
        for (size_t i = 0; i < count; i++)
            if (holds(cut, member, ids[i]))
                team_add(cut->team, float_row(dy, i), p->cols * sizeof(float));
        team_send(cut->team, member);
        team_await(cut->team, member, 0);
    }
    for (size_t i = 0; i < count; i++) {
        if (holds(cut, members, ids[i])) {
            float *gradient = p->gradient + ((size_t)ids[i] - cut_own_first(cut)) * p->cols;
            ctx->kernels.add(gradient, float_row(dy, i), gradient, p->cols);
        }
    }
}

void team_add_to_rows(drover_context *ctx, const parameter *p, const int32_t *ids, size_t count,
                      float_rows dy) {
    for (size_t first = 0; first < count && !context_failed(ctx); first += rows_at_once(p))
        add_to_some_rows(ctx, p, ids + first, kernel_min(count - first, rows_at_once(p)),
                         (float_rows){float_row(dy, first), dy.stride});
    team_fail_step(p->cut->team, ctx);
}

void team_set_row(const parameter *p, size_t row, const float *values) {
    const parameter_cut *cut = p->cut;
    uint32_t holder = holder_of(cut, row);
    size_t first = row - cut->starts[holder], bytes = p->cols * sizeof *values;
    if (holder == team_members(cut->team))
        memcpy(p->values + first * p->cols, values, bytes);
    else
        team_ask(cut->team, holder, (team_request){TEAM_SET_ROWS, cut->matrix, .first = first, .count = 1},
                 values, bytes, 0);
    cut->team->ahead_of = NULL;
}
