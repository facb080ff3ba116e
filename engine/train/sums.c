#include "engine/train/sums.h"

#include "engine/tensor/pages.h"
#include "engine/tensor/team/team.h"

void sums_free(gradient_sums *sums) {
    for (size_t i = 1; i < SUMS_MAX_DEPTH; i++)
        pages_free(sums->stack[i].values);
}

bool sums_fit(const gradient_sums *sums, uint64_t span) {
    return span > 0 && (span & (span - 1)) == 0 && span <= UINT32_MAX &&
           (sums->depth == 0 || span <= sums->stack[sums->depth - 1].span);
}

float *sums_next(gradient_sums *sums) {
    partial_sum *next = &sums->stack[sums->depth];
    if (!next->values)
        return next->values = pages_alloc(sums->count * sizeof(float));
    if (sums->depth > 0) {
        ops_zero(sums->ctx, next->values, sums->count);
        team_zero(sums->set->team, next->values);
    }
    return next->values;
}

static void add_to_top(gradient_sums *sums, const float *values, double loss) {
    partial_sum *top = &sums->stack[sums->depth - 1];
    ops_accumulate(sums->ctx, top->values, values, sums->count);
    team_accumulate(sums->set->team, top->values, values);
    top->loss += loss;
    top->span *= 2;
}

static void merge_top(gradient_sums *sums) {
    const partial_sum *right = &sums->stack[--sums->depth];
    add_to_top(sums, right->values, right->loss);
}

static void carry(gradient_sums *sums) {
    while (sums->depth > 1 && sums->stack[sums->depth - 1].span == sums->stack[sums->depth - 2].span)
        merge_top(sums);
}

void sums_push(gradient_sums *sums, double loss, uint64_t span) {
    sums->stack[sums->depth].loss = loss;
    sums->stack[sums->depth++].span = span;
    carry(sums);
}

bool sums_add(gradient_sums *sums, const float *values, double loss, uint64_t span) {
    /* A right child needs no vector of its own, unless it must be spread over a team. */
    if (!sums->set->team && sums->depth > 0 && sums->stack[sums->depth - 1].span == span) {
        add_to_top(sums, values, loss);
        carry(sums);
        return true;
    }
    float *copy = sums_next(sums);
    if (!copy)
        return false;
    if (sums->set->team)
        parameter_set_write(sums->set, copy, 0, sums_whole_count(sums), values);
    else
        ops_accumulate(sums->ctx, copy, values, sums->count);
    sums_push(sums, loss, span);
    return true;
}

double sums_finish(gradient_sums *sums) {
    while (sums->depth > 1)
        merge_top(sums);
    return sums->depth > 0 ? sums->stack[0].loss : 0;
}
