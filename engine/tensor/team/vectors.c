/* The vectors of a set whose matrices are cut: the weights, their gradients and AdamW's moments. */
#include "engine/tensor/team/exchange.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Values that follow each other both in the whole vector and at one holder. */
typedef struct {
    size_t first, count;
    uint32_t holder, matrix;
    size_t offset; /* in a member's slice, or in the captain's part */
} piece;

static void add_piece(team *t, piece p) {
    p.first = t->whole_count;
    t->whole_count += p.count;
    if (p.count > 0)
        buffer_append(&t->pieces, &p, sizeof p);
}

/* Rows are cut at multiples of KERNEL_LANES, so a matrix's padding is that of the captain's slice. */
bool team_map_set(team *t, const parameter_set *set) {
    uint32_t captain = team_members(t);
    for (const parameter *p = set->first; p; p = p->next) {
        for (uint32_t member = 0; p->cut && member < captain; member++)
            add_piece(t, (piece){.count = cut_rows(p->cut, member) * p->cols, member, p->cut->matrix});
        add_piece(t, (piece){.count = kernel_round_up(parameter_held_rows(p) * p->cols, KERNEL_LANES),
                             .holder = captain,
                             .offset = (size_t)(p->values - set->values)});
    }
    add_piece(t, (piece){.count = PARAMETER_SET_SPARE, .holder = captain, .offset = set->count});
    t->whole_count -= PARAMETER_SET_SPARE;
    t->vectors[0] = set->values;
    return !t->pieces.failed;
}

size_t team_whole_count(const team *t) {
    return t->whole_count;
}

uint32_t team_vector(team *t, const float *vector) {
    uint32_t index = 0;
    for (; t->vectors[index] && t->vectors[index] != vector; index++)
        assert(index + 1 < TEAM_MAX_VECTORS);
    t->vectors[index] = vector;
    return index;
}

static int compare_place(const void *place, const void *item) {
    size_t at = *(const size_t *)place;
    const piece *p = item;
    return at < p->first ? -1 : at >= p->first + p->count;
}

/* What one holder has from `first` on, up to `most` values and the size of a request. */
static piece piece_from(const team *t, size_t first, size_t most) {
    const piece *found =
        bsearch(&first, t->pieces.data, BUFFER_COUNT(&t->pieces, piece), sizeof *found, compare_place);
    assert(found);
    size_t skipped = first - found->first;
    return (piece){first, kernel_min(found->count - skipped, kernel_min(most, TEAM_PIECE_FLOATS)),
                   found->holder, found->matrix, found->offset + skipped};
}

static team_request about(team *t, team_request_kind kind, const float *vector, piece p) {
    return (team_request){kind, p.matrix, team_vector(t, vector), .first = p.offset, .count = p.count};
}

void team_read(team *t, const float *vector, size_t first, size_t count, void *values) {
    for (size_t done = 0; done < count;) {
        piece p = piece_from(t, first + done, count - done);
        size_t bytes = p.count * sizeof *vector;
        char *to = (char *)values + done * sizeof *vector;
        const void *from = p.holder == team_members(t)
                               ? vector + p.offset
                               : team_ask(t, p.holder, about(t, TEAM_READ, vector, p), NULL, 0, bytes);
        if (from)
            memcpy(to, from, bytes);
        else
            memset(to, 0, bytes);
        done += p.count;
    }
}

void team_write(team *t, float *vector, size_t first, size_t count, const void *values) {
    for (size_t done = 0; done < count;) {
        piece p = piece_from(t, first + done, count - done);
        size_t bytes = p.count * sizeof *vector;
        const char *from = (const char *)values + done * sizeof *vector;
        if (p.holder == team_members(t))
            memcpy(vector + p.offset, from, bytes);
        else
            team_ask(t, p.holder, about(t, TEAM_WRITE, vector, p), from, bytes, 0);
        done += p.count;
    }
    t->ahead_of = NULL;
}

/* The piece is whole runs. */
static double add_runs(const drover_context *ctx, team *t, const float *vector, piece p, size_t run,
                       double sum) {
    size_t runs = p.count / run;
    if (p.holder == team_members(t)) {
        for (const float *values = vector + p.offset; runs-- > 0; values += run)
            sum += ctx->kernels.dot(values, values, run);
        return sum;
    }
    team_request header = about(t, TEAM_SQUARES, vector, p);
    header.count = runs;
    header.run = (uint32_t)run;
    const float *squares = team_ask(t, p.holder, header, NULL, 0, runs * sizeof *squares);
    for (size_t i = 0; squares && i < runs; i++)
        sum += squares[i];
    return sum;
}

double team_sum_squares(drover_context *ctx, team *t, const float *vector, size_t run) {
    float *joined = malloc(run * sizeof *joined); /* a run that lies in more than one piece */
    if (!joined)
        (void)error_memory(&t->error);
    double sum = 0;
    for (size_t first = 0; joined && first < t->whole_count;) {
        piece p = piece_from(t, first, t->whole_count - first);
        if (p.count >= run) {
            p.count -= p.count % run;
            sum = add_runs(ctx, t, vector, p, run, sum);
        } else {
            p.count = kernel_min(t->whole_count - first, run);
            team_read(t, vector, first, p.count, joined);
            sum += ctx->kernels.dot(joined, joined, p.count);
        }
        first += p.count;
    }
    free(joined);
    return sum;
}

/* ---- Whole vectors ---- */

static void ask_all(team *t, team_request header, const void *data, size_t size) {
    for (uint32_t member = 0; member < team_members(t); member++) {
        team_begin(t, header);
        team_add(t, data, size);
        team_send(t, member);
    }
    for (uint32_t member = 0; member < team_members(t); member++)
        team_await(t, member, 0);
}

void team_forget_vectors(team *t) {
    if (!t)
        return;
    for (size_t i = 1; i < TEAM_MAX_VECTORS; i++)
        t->vectors[i] = NULL;
    ask_all(t, (team_request){.kind = TEAM_FORGET}, NULL, 0);
}

void team_zero(team *t, const float *vector) {
    if (t)
        ask_all(t, (team_request){TEAM_ZERO, .vector = team_vector(t, vector)}, NULL, 0);
}

void team_accumulate(team *t, const float *sums, const float *vector) {
    if (!t)
        return;
    team_request header = {TEAM_ACCUMULATE, .vector = team_vector(t, sums)};
    header.others[0] = team_vector(t, vector);
    ask_all(t, header, NULL, 0);
}

void team_step(team *t, const kernel_adamw *step, const float *gradient, const float *mean,
               const float *variance) {
    if (!t)
        return;
    team_request header = {TEAM_STEP, .vector = team_vector(t, gradient)};
    header.others[0] = team_vector(t, mean);
    header.others[1] = team_vector(t, variance);
    ask_all(t, header, step, sizeof *step);
}
