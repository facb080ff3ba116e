#include "engine/tensor/parameter.h"

#include "engine/tensor/pages.h"
#include "engine/tensor/team/team.h"
#include "engine/tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

int parameter_compare_ids(const void *left, const void *right) {
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return (a > b) - (a < b);
}

ptrdiff_t parameter_find_id(const int32_t *ids, size_t count, size_t id) {
    const int32_t *found = bsearch(&(int32_t){(int32_t)id}, ids, count, sizeof *ids, parameter_compare_ids);
    return found ? found - ids : -1;
}

size_t parameter_held_rows(const parameter *p) {
    return p->cut ? p->rows - cut_own_first(p->cut) : p->rows;
}

size_t parameter_height(const parameter *p) {
    if (!p->under)
        return p->rows;
    size_t under = parameter_height(p->under), own = (size_t)p->ids[p->rows - 1] + 1;
    return own > under ? own : under;
}

const parameter *parameter_base(const parameter *p) {
    while (p->under)
        p = p->under;
    return p;
}

const parameter *parameter_find_row(const parameter *p, size_t *row) {
    for (; p->under; p = p->under) {
        ptrdiff_t index = parameter_find_id(p->ids, p->rows, *row);
        if (index >= 0) {
            *row = (size_t)index;
            break;
        }
    }
    return p;
}

void parameter_get_row(const parameter *p, size_t row, float *values) {
    p = parameter_find_row(p, &row);
    if (p->cut)
        team_get_row(p, row, values);
    else if (p->packed)
        packed_get_output(p->packed, row, values);
    else
        memcpy(values, p->values + row * p->cols, p->cols * sizeof *values);
}

drover_status parameter_status(const parameter *p, drover_error *err) {
    const parameter_cut *cut = parameter_base(p)->cut;
    return team_status(cut ? cut->team : NULL, err);
}

bool parameter_mean_row(const parameter *p, size_t rows, float *mean) {
    double *sums = calloc(p->cols, sizeof *sums);
    if (!sums)
        return false;
    for (size_t row = 0; row < rows; row++) {
        parameter_get_row(p, row, mean);
        for (size_t i = 0; i < p->cols; i++)
            sums[i] += mean[i];
    }
    for (size_t i = 0; i < p->cols; i++)
        mean[i] = (float)(sums[i] / (double)rows);
    free(sums);
    return true;
}

bool parameter_fill_with_mean(const parameter *p, size_t first_rows) {
    if (first_rows >= p->rows)
        return true;
    float *mean = malloc(p->cols * sizeof *mean);
    bool made = mean && parameter_mean_row(p, first_rows, mean);
    for (size_t row = first_rows; made && row < p->rows; row++)
        if (p->cut)
            team_set_row(p, row, mean);
        else
            memcpy(p->values + row * p->cols, mean, p->cols * sizeof *mean);
    free(mean);
    return made;
}

/* A patch again, so that each row is multiplied as it is in the whole. */
static parameter select_patched(drover_context *ctx, const parameter *p, const int32_t *rows, size_t count) {
    int32_t *beneath = step_alloc(ctx, 3 * count, sizeof *beneath);
    parameter *under = step_alloc(ctx, 1, sizeof *under), own = *p;
    if (!beneath || !under)
        return (parameter){0};
    int32_t *own_rows = beneath + count, *places = own_rows + count;
    size_t own_count = 0;
    for (size_t i = 0; i < count; i++) {
        ptrdiff_t index = parameter_find_id(p->ids, p->rows, (size_t)rows[i]);
        beneath[i] = index < 0 ? rows[i] : 0;
        own_rows[own_count] = (int32_t)index;
        places[own_count] = (int32_t)i;
        own_count += index >= 0;
    }
    *under = parameter_select_rows(ctx, p->under, beneath, count);
    if (own_count == 0)
        return *under;
    own.under = NULL;
    own = parameter_select_rows(ctx, &own, own_rows, own_count);
    own.under = under;
    own.ids = places;
    return own;
}

parameter parameter_select_rows(drover_context *ctx, const parameter *p, const int32_t *rows, size_t count) {
    if (p->under)
        return select_patched(ctx, p, rows, count);
    parameter chosen = {.rows = count,
                        .cols = p->cols,
                        .rounding = p->rounding,
                        .short_sums = p->short_sums,
                        .activations = p->activations};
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
        set->count +=
            kernel_round_up(parameter_held_rows(p) * p->cols, KERNEL_LANES); /* the padding stays zero */
        set->decayed_count = p->is_vector ? set->decayed_count : set->count;
    }
    float *next = set->values = pages_alloc((set->count + PARAMETER_SET_SPARE) * sizeof *next);
    for (parameter *p = set->first; next && p; p = p->next) {
        p->values = next;
        next += kernel_round_up(parameter_held_rows(p) * p->cols, KERNEL_LANES);
    }
    return set->values && (!set->team || team_map_set(set->team, set));
}

void parameter_set_bind(const parameter_set *set, float *gradient) {
    for (parameter *p = set->first; p; p = p->next) {
        p->gradient = gradient + (p->values - set->values);
        if (p->cut)
            p->cut->gradient = team_vector(set->team, gradient);
    }
}

size_t parameter_set_whole(const parameter_set *set) {
    return set->team ? team_whole_count(set->team) : set->count;
}

void parameter_set_read(const parameter_set *set, const float *vector, size_t first, size_t count,
                        void *values) {
    if (set->team)
        team_read(set->team, vector, first, count, values);
    else
        memcpy(values, vector + first, count * sizeof *vector);
}

void parameter_set_write(const parameter_set *set, float *vector, size_t first, size_t count,
                         const void *values) {
    if (set->team)
        team_write(set->team, vector, first, count, values);
    else
        memcpy(vector + first, values, count * sizeof *vector);
}
