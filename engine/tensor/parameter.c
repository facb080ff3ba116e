#include "engine/tensor/parameter.h"

#include "engine/tensor/pages.h"
#include "engine/tensor/tensor.h"

#include <string.h>

void parameter_get_row(const parameter *p, size_t row, float *values) {
    if (p->packed)
        packed_get_output(p->packed, row, values);
    else
        memcpy(values, p->values + row * p->cols, p->cols * sizeof *values);
}

parameter parameter_select_rows(drover_context *ctx, const parameter *p, const int32_t *rows, size_t count) {
    parameter chosen = {
        .rows = count, .cols = p->cols, .rounding = p->rounding, .activations = p->activations};
    if (p->packed)
        chosen.packed = packed_select_outputs(ctx, p->packed, rows, count);
    else if (p->values)
        chosen.values = step_alloc(ctx, count, p->cols * sizeof(float));
    for (size_t i = 0; chosen.values && i < count; i++)
        parameter_get_row(p, (size_t)rows[i], chosen.values + i * p->cols);
    return chosen;
}

void parameter_set_add(parameter_set *set, parameter *member) {
    *(set->last ? &set->last->next : &set->first) = member;
    set->last = member;
}

bool parameter_set_place(parameter_set *set) {
    for (parameter *p = set->first; p; p = p->next) {
        set->count += kernel_round_up(p->rows * p->cols, KERNEL_LANES); /* the padding stays zero */
        set->decayed_count = p->is_vector ? set->decayed_count : set->count;
    }
    float *next = set->values = pages_alloc((set->count + 1) * sizeof *next);
    for (parameter *p = set->first; next && p; p = p->next) {
        p->values = next;
        next += kernel_round_up(p->rows * p->cols, KERNEL_LANES);
    }
    return set->values != NULL;
}

void parameter_set_bind(const parameter_set *set, float *gradient) {
    for (parameter *p = set->first; p; p = p->next)
        p->gradient = gradient + (p->values - set->values);
}
