/* Products with a matrix that is cut. They go in bands of rows, which bounds a request's size. In each round
 * the captain sends the members a band, does one of its own, and takes the replies to those of the round
 * before. So a member computes one band while the next is on its way to it and the last on its way back. */
#include "engine/tensor/team/exchange.h"

#include <string.h>

/* More bands overlap better, but each reads the weights again. */
enum { BANDS_PER_MEMBER = 4, LEAST_BAND_ROWS = 64 };
/* The rounds from sending a band until its reply can be used. */
enum { LAG = 2 };

typedef struct {
    team *team;
    const parameter *w;
    uint32_t members[DROVER_MAX_TEAM]; /* those that have a slice, in order */
    uint32_t count;
    size_t own_first, own_rows;
    size_t rows, bands;
} product;

typedef struct {
    size_t first, count;
} band;

static product plan(const parameter *w, size_t rows) {
    product p = {.team = w->cut->team, .w = w, .own_first = cut_own_first(w->cut), .rows = rows};
    p.own_rows = w->rows - p.own_first;
    size_t widest = 0;
    for (uint32_t member = 0; member < team_members(p.team); member++) {
        size_t width = cut_rows(w->cut, member);
        widest = width > widest ? width : widest;
        if (width > 0)
            p.members[p.count++] = member;
    }
    size_t most = TEAM_PIECE_FLOATS / (widest + w->cols) + 1;
    size_t needed = (rows + most - 1) / most;
    size_t wanted = kernel_min(rows / LEAST_BAND_ROWS, (size_t)BANDS_PER_MEMBER * p.count);
    p.bands = needed > wanted ? needed : wanted;
    return p;
}

/* That of a round, for work that runs `late` rounds behind. It is empty before the first and after the last.
 */
static band band_at(const product *p, size_t round, size_t late) {
    if (round < late || round - late >= p->bands)
        return (band){0};
    size_t index = round - late, first = p->rows * index / p->bands;
    return (band){first, p->rows * (index + 1) / p->bands - first};
}

static void begin(const product *p, team_request header) {
    header.matrix = p->w->cut->matrix;
    team_begin(p->team, header);
}

/* Adds the member's columns of a band of [rows, outputs]. */
static void add_outputs(const product *p, uint32_t member, const float *dy, size_t stride, band b) {
    team_add_rows(p->team, dy + b.first * stride + p->w->cut->starts[member], stride, b.count,
                  cut_rows(p->w->cut, member));
}

static void take_reply(const product *p, uint32_t member, float_rows c, band b, size_t col, size_t cols) {
    const float *reply = b.count ? team_await(p->team, member, b.count * cols * sizeof *reply) : NULL;
    for (size_t row = 0; reply && row < b.count; row++)
        memcpy(float_row(c, b.first + row) + col, reply + row * cols, cols * sizeof *reply);
}

/* The whole product's arguments, for a band and without its finish. */
static matmul_args band_args(const matmul_args *args, band b) {
    matmul_args own = *args;
    own.m = b.count;
    own.a = matrix_from(args->a, b.first, 0);
    own.c.data = float_row(args->c, b.first);
    own.finish = NULL;
    return own;
}

static void forward_round(drover_context *ctx, const product *p, const matmul_args *args, size_t round) {
    const parameter_cut *cut = p->w->cut;
    band b = band_at(p, round, 0);
    matmul_args own = band_args(args, b);
    for (size_t i = 0; b.count && i < p->count; i++) {
        begin(p, (team_request){TEAM_FORWARD, .rounding = args->rounding, .run = args->short_sums,
                                .count = b.count});
        team_add_rows(p->team, own.a.data, own.a.row, b.count, args->k);
        team_send(p->team, p->members[i]);
    }
    own.n = p->own_rows;
    own.c.data += p->own_first;
    matmul(ctx, &own);
    for (const uint32_t *member = p->members; member < p->members + p->count; member++)
        take_reply(p, *member, args->c, band_at(p, round, LAG - 1), cut->starts[*member],
                   cut_rows(cut, *member));
}

/* Each link of the chain runs LAG rounds behind the one before it. The captain is the last. */
static void backward_round(drover_context *ctx, const product *p, const matmul_args *args, size_t round) {
    for (size_t i = 0; i < p->count; i++) {
        band b = band_at(p, round, i * LAG);
        bool accumulate = args->accumulate || i > 0;
        if (b.count == 0)
            continue;
        begin(p, (team_request){TEAM_BACKWARD, .rounding = args->rounding, accumulate, .count = b.count});
        add_outputs(p, p->members[i], args->a.data, args->a.row, b);
        if (accumulate)
            team_add_rows(p->team, float_row(args->c, b.first), args->c.stride, b.count, args->n);
        team_send(p->team, p->members[i]);
    }
    matmul_args own = band_args(args, band_at(p, round, (size_t)p->count * LAG));
    own.k = p->own_rows;
    own.a.data += p->own_first;
    own.accumulate |= p->count > 0;
    matmul(ctx, &own);
    for (size_t i = 0; i < p->count; i++)
        take_reply(p, p->members[i], args->c, band_at(p, round, i * LAG + LAG - 1), 0, args->n);
}

void team_multiply(drover_context *ctx, const parameter *w, const matmul_args *args) {
    if (context_failed(ctx))
        return;
    product p = plan(w, args->m);
    size_t rounds = p.bands + (args->backward ? (size_t)p.count * LAG : LAG - 1);
    for (size_t round = 0; round < rounds; round++)
        (args->backward ? backward_round : forward_round)(ctx, &p, args, round);
    team_fail_step(p.team, ctx);
    matmul_finish(ctx, args);
}

void team_add_weight(drover_context *ctx, const parameter *w, float_rows dy, float_rows x, size_t rows,
                     drover_dtype rounding) {
    if (context_failed(ctx))
        return;
    product p = plan(w, rows);
    for (size_t round = 0; round < p.bands + LAG - 1; round++) {
        band b = band_at(&p, round, 0);
        for (size_t i = 0; b.count && i < p.count; i++) {
            begin(&p, (team_request){TEAM_ADD_WEIGHT, .vector = w->cut->gradient, .rounding = rounding,
                                     .count = b.count});
            add_outputs(&p, p.members[i], dy.data, dy.stride, b);
            team_add_rows(p.team, float_row(x, b.first), x.stride, b.count, w->cols);
            team_send(p.team, p.members[i]);
        }
        if (b.count)
            matmul(ctx,
                   &(matmul_args){p.own_rows, w->cols, b.count,
                                  matrix_transposed(float_row(dy, b.first) + p.own_first, dy.stride),
                                  .b = matrix_plain(float_row(x, b.first), x.stride), .rounding = rounding,
                                  .c = {w->gradient, w->cols}, .accumulate = true});
        for (size_t i = 0; band_at(&p, round, LAG - 1).count && i < p.count; i++)
            team_await(p.team, p.members[i], 0);
    }
    team_fail_step(p.team, ctx);
}
