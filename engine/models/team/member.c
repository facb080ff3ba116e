/* A member's side of <drover/team.h>. It knows no model: only the slices that its captain has named. */
#include "engine/kernels/float_mode.h"
#include "engine/models/load.h"
#include "engine/ops/ops.h"
#include "engine/tensor/pages.h"
#include "engine/tensor/team/exchange.h"

#include <stdlib.h>
#include <string.h>

/* Far above what a captain asks for, and low enough that no size overflows. */
enum { MAX_SIDE = 1 << 24, MAX_REPLY_FLOATS = 1 << 28 };

typedef struct {
    parameter weight;                 /* without rows if the slice is empty */
    float *vectors[TEAM_MAX_VECTORS]; /* if it trains; the first is the weight's values */
} slice;

struct drover_member {
    drover_context *ctx;
    weights *stored;
    team_plan plan;
    slice *slices; /* the first `held` of the plan's matrices */
    uint32_t held;
    buffer reply;
};

/* A request while it is being answered. */
typedef struct {
    drover_member *member;
    drover_context *ctx;
    team_request header;
    const char *payload;
    size_t size;
    slice *slice;
    size_t rows, cols; /* of the slice */
} task;

static drover_status malformed(drover_error *err) {
    return error_set(err, DROVER_ERROR_IO, "a request from the team's captain is malformed");
}

static void drop_vectors(slice *s, size_t first) {
    for (size_t i = first; i < TEAM_MAX_VECTORS; i++) {
        pages_free(s->vectors[i]);
        s->vectors[i] = NULL;
    }
}

static void drop_slice(slice *s) {
    packed_free(s->weight.packed);
    drop_vectors(s, 0);
    *s = (slice){0};
}

static void drop_slices(drover_member *member) {
    for (; member->held > 0; member->held--)
        drop_slice(&member->slices[member->held - 1]);
    free(member->slices);
    member->slices = NULL;
    member->plan = (team_plan){0};
}

drover_status drover_member_create(drover_context *context, const drover_files *files, drover_member **member,
                                   drover_error *err) {
    drover_member *made = *member = calloc(1, sizeof *made);
    if (!made)
        return error_memory(err);
    made->ctx = context;
    drover_status status = files ? weights_open(files, "model", &made->stored, err) : DROVER_OK;
    if (status != DROVER_OK) {
        free(made);
        *member = NULL;
    }
    return status;
}

void drover_member_free(drover_member *member) {
    if (!member)
        return;
    drop_slices(member);
    weights_close(member->stored);
    buffer_free(&member->reply);
    free(member);
}

bool drover_member_is_loaded(const drover_member *member) {
    return member->slices && member->held == member->plan.matrices;
}

bool drover_member_trains(const drover_member *member) {
    return member->held > 0 && !member->plan.frozen;
}

static drover_status make_reply(const task *r, size_t floats, float **reply, drover_error *err) {
    buffer *out = &r->member->reply;
    if (floats > MAX_REPLY_FLOATS)
        return malformed(err);
    if (!buffer_reserve(out, floats * sizeof(float)))
        return error_memory(err);
    buffer_resize(out, floats * sizeof(float));
    *reply = BUFFER_ITEMS(out, float);
    return DROVER_OK;
}

/* Row numbers have the size of floats too. */
static drover_status expect_floats(const task *r, size_t count, drover_error *err) {
    return r->size == count * sizeof(float) ? DROVER_OK : malformed(err);
}

static const float *floats_of(const task *r) {
    return (const float *)(const void *)r->payload;
}

static drover_status find_vector(slice *s, uint32_t index, float **vector, drover_error *err) {
    if (index >= TEAM_MAX_VECTORS || !s->weight.values)
        return malformed(err);
    if (!s->vectors[index])
        s->vectors[index] = pages_alloc(s->weight.rows * s->weight.cols * sizeof(float));
    return (*vector = s->vectors[index]) ? DROVER_OK : error_memory(err);
}

/* ---- Loading ---- */

static drover_status begin(const task *r, drover_error *err) {
    drover_member *member = r->member;
    team_plan plan;
    if (r->size != sizeof plan)
        return malformed(err);
    memcpy(&plan, r->payload, sizeof plan);
    if (plan.matrices > TEAM_MAX_MATRICES || !precision_is_resolved((drover_precision)plan.precision))
        return malformed(err);
    if (plan.frozen && member->held == plan.matrices && memcmp(&plan, &member->plan, sizeof plan) == 0) {
        for (uint32_t i = 0; i < member->held; i++)
            packed_drop_transposed(member->slices[i].weight.packed); /* the next job may not train */
        buffer_append_byte(&member->reply, 1);
        return buffer_status(&member->reply, err);
    }
    drop_slices(member);
    if (!(member->slices = calloc(plan.matrices + 1, sizeof *member->slices)))
        return error_memory(err);
    member->plan = plan;
    return DROVER_OK;
}

/* Only a table that trains may be longer than the stored one. */
static bool is_stored(const weights *stored, const char *name, const team_slice *shape) {
    const weights_tensor *found = stored ? weights_find(stored, name) : NULL;
    return found && found->rank == 2 && stored_outputs(found, !shape->conv1d) == shape->cols &&
           ((shape->trains && !shape->conv1d) ||
            (size_t)shape->first + shape->rows <= stored_outputs(found, shape->conv1d));
}

static drover_status fill(const drover_member *member, slice *s, const team_slice *shape, const char *name,
                          drover_error *err) {
    drover_precision precision = (drover_precision)member->plan.precision;
    parameter *p = &s->weight;
    *p = (parameter){.rows = shape->rows, .cols = shape->cols, .role = shape->role, .conv1d = shape->conv1d};
    if (shape->trains && !(p->values = s->vectors[0] = pages_alloc(p->rows * p->cols * sizeof(float))))
        return error_memory(err);
    if (!name)
        return p->values ? DROVER_OK : packed_create(p->rows, p->cols, precision, p->role, &p->packed, err);
    if (!is_stored(member->stored, name, shape))
        return error_set(err, DROVER_ERROR_IO, "the team's captain has other weights: %.200s differs", name);
    p->stored_name = name;
    drover_status status = load_parameter(member->ctx, member->stored, precision, p, shape->first, err);
    p->stored_name = NULL;
    return status;
}

static drover_status hold(const task *r, drover_error *err) {
    drover_member *member = r->member;
    team_slice shape;
    if (r->size < sizeof shape || r->header.matrix != member->held || member->held == member->plan.matrices)
        return malformed(err);
    memcpy(&shape, r->payload, sizeof shape);
    const char *name = r->size > sizeof shape ? r->payload + sizeof shape : NULL;
    if ((name && r->payload[r->size - 1] != '\0') || shape.rows > MAX_SIDE || shape.cols == 0 ||
        shape.cols > MAX_SIDE || shape.role >= PACKED_TABLE)
        return malformed(err);
    slice *s = &member->slices[member->held];
    drover_status status = shape.rows > 0 ? fill(member, s, &shape, name, err) : DROVER_OK;
    if (status == DROVER_OK)
        member->held++;
    else
        drop_slice(s);
    return status;
}

/* ---- Rows ---- */

static drover_status set_rows(const task *r, drover_error *err) {
    size_t first = r->header.first, count = r->header.count;
    const parameter *p = &r->slice->weight;
    TRY(expect_floats(r, count * r->cols, err));
    if (first > r->rows || count > r->rows - first ||
        (p->packed && (first % PACKED_PIECE != 0 || (count % PACKED_PIECE != 0 && first + count < r->rows))))
        return malformed(err);
    if (p->packed)
        packed_set_outputs(r->ctx, p->packed, first, count, floats_of(r));
    else
        memcpy(p->values + first * r->cols, r->payload, r->size);
    return DROVER_OK;
}

static drover_status row_at(const task *r, size_t index, size_t *row, drover_error *err) {
    uint32_t number;
    memcpy(&number, r->payload + index * sizeof number, sizeof number);
    *row = number;
    return number < r->rows ? DROVER_OK : malformed(err);
}

static drover_status get_rows(const task *r, drover_error *err) {
    float *reply;
    TRY(expect_floats(r, r->header.count, err));
    TRY(make_reply(r, r->header.count * r->cols, &reply, err));
    for (size_t i = 0, row; i < r->header.count; i++) {
        TRY(row_at(r, i, &row, err));
        parameter_get_row(&r->slice->weight, row, reply + i * r->cols);
    }
    return DROVER_OK;
}

static drover_status add_rows(const task *r, drover_error *err) {
    float *gradient;
    size_t count = r->header.count;
    TRY(expect_floats(r, count * (1 + r->cols), err));
    TRY(find_vector(r->slice, r->header.vector, &gradient, err));
    for (size_t i = 0, row; i < count; i++) {
        TRY(row_at(r, i, &row, err));
        r->ctx->kernels.add(gradient + row * r->cols, floats_of(r) + count + i * r->cols,
                            gradient + row * r->cols, r->cols);
    }
    return DROVER_OK;
}

/* ---- Products ---- */

static drover_status multiply(const task *r, drover_error *err) {
    const parameter *w = &r->slice->weight;
    bool backward = r->header.kind == TEAM_BACKWARD, accumulate = r->header.accumulate;
    size_t m = r->header.count, n = backward ? r->cols : r->rows, k = backward ? r->rows : r->cols;
    float *c;
    TRY(expect_floats(r, m * (k + (accumulate ? n : 0)), err));
    TRY(make_reply(r, m * n, &c, err));
    if (accumulate)
        memcpy(c, floats_of(r) + m * k, m * n * sizeof *c);
    matmul(r->ctx, &(matmul_args){m, n, k, matrix_plain(floats_of(r), k), .weights = w->packed,
                                  .backward = backward, .short_sums = !backward && r->header.run,
                                  .b = (backward ? matrix_plain : matrix_transposed)(w->values, w->cols),
                                  .rounding = w->packed ? DROVER_DTYPE_FP32 : r->header.rounding, .c = {c, n},
                                  .accumulate = accumulate});
    return step_status(r->ctx, err);
}

static drover_status add_weight(const task *r, drover_error *err) {
    size_t count = r->header.count;
    float *gradient;
    TRY(expect_floats(r, count * (r->rows + r->cols), err));
    TRY(find_vector(r->slice, r->header.vector, &gradient, err));
    matmul(r->ctx,
           &(matmul_args){r->rows, r->cols, count, matrix_transposed(floats_of(r), r->rows),
                          .b = matrix_plain(floats_of(r) + count * r->rows, r->cols),
                          .rounding = r->header.rounding, .c = {gradient, r->cols}, .accumulate = true});
    return step_status(r->ctx, err);
}

/* ---- Vectors ---- */

static drover_status find_values(const task *r, size_t count, float **values, drover_error *err) {
    size_t total = r->rows * r->cols;
    if (r->header.first > total || count > total - r->header.first)
        return malformed(err);
    TRY(find_vector(r->slice, r->header.vector, values, err));
    *values += r->header.first;
    return DROVER_OK;
}

static drover_status read_values(const task *r, drover_error *err) {
    float *values, *reply;
    TRY(find_values(r, r->header.count, &values, err));
    TRY(make_reply(r, r->header.count, &reply, err));
    memcpy(reply, values, r->header.count * sizeof *reply);
    return DROVER_OK;
}

static drover_status write_values(const task *r, drover_error *err) {
    float *values;
    TRY(expect_floats(r, r->header.count, err));
    TRY(find_values(r, r->header.count, &values, err));
    memcpy(values, r->payload, r->size);
    return DROVER_OK;
}

static drover_status sum_squares(const task *r, drover_error *err) {
    size_t run = r->header.run;
    float *values, *reply;
    TRY(find_values(r, r->header.count * run, &values, err));
    TRY(make_reply(r, r->header.count, &reply, err));
    for (size_t i = 0; i < r->header.count; i++, values += run)
        reply[i] = r->ctx->kernels.dot(values, values, run);
    return DROVER_OK;
}

typedef struct {
    const kernel_set *kernels;
    kernel_adamw step;
    float *values, *gradient, *mean, *variance;
} step_job;

static void step_range(void *user, size_t first, size_t end) {
    const step_job *job = user;
    job->kernels->adamw(&job->step, job->values + first, job->gradient + first, job->mean + first,
                        job->variance + first, end - first);
    memset(job->gradient + first, 0, (end - first) * sizeof(float));
}

static drover_status change_slice(const task *r, slice *s, drover_error *err) {
    const team_request *header = &r->header;
    size_t count = s->weight.rows * s->weight.cols;
    float *vector, *other;
    if (header->kind == TEAM_FORGET) {
        drop_vectors(s, 1);
        return DROVER_OK;
    }
    TRY(find_vector(s, header->vector, &vector, err));
    if (header->kind == TEAM_ZERO) {
        ops_zero(r->ctx, vector, count);
        return DROVER_OK;
    }
    TRY(find_vector(s, header->others[0], &other, err));
    if (header->kind == TEAM_ACCUMULATE) {
        ops_accumulate(r->ctx, vector, other, count);
        return DROVER_OK;
    }
    step_job job = {&r->ctx->kernels, .values = s->weight.values, .gradient = vector, .mean = other};
    if (r->size != sizeof job.step)
        return malformed(err);
    memcpy(&job.step, r->payload, sizeof job.step);
    TRY(find_vector(s, header->others[1], &job.variance, err));
    context_for(r->ctx, count, 4, step_range, &job);
    return DROVER_OK;
}

static drover_status change_all(const task *r, drover_error *err) {
    for (uint32_t i = 0; i < r->member->held; i++)
        if (r->member->slices[i].weight.values)
            TRY(change_slice(r, &r->member->slices[i], err));
    return DROVER_OK;
}

/* ---- Answering ---- */

static const struct {
    drover_status (*answer)(const task *r, drover_error *err);
    bool of_slice; /* it is about `count` items of one slice, which is not empty */
} KINDS[] = {
    [TEAM_BEGIN] = {begin, false},          [TEAM_HOLD] = {hold, false},
    [TEAM_SET_ROWS] = {set_rows, true},     [TEAM_GET_ROWS] = {get_rows, true},
    [TEAM_FORWARD] = {multiply, true},      [TEAM_BACKWARD] = {multiply, true},
    [TEAM_ADD_WEIGHT] = {add_weight, true}, [TEAM_ADD_ROWS] = {add_rows, true},
    [TEAM_READ] = {read_values, true},      [TEAM_WRITE] = {write_values, true},
    [TEAM_SQUARES] = {sum_squares, true},   [TEAM_FORGET] = {change_all, false},
    [TEAM_ZERO] = {change_all, false},      [TEAM_ACCUMULATE] = {change_all, false},
    [TEAM_STEP] = {change_all, false},
};

drover_status drover_member_answer(drover_member *member, const void *request, size_t size,
                                   const void **reply, size_t *reply_size, drover_error *err) {
    FLOAT_DEFAULTS;
    task r = {.member = member, .ctx = member->ctx};
    if (size < sizeof r.header)
        return malformed(err);
    memcpy(&r.header, request, sizeof r.header);
    r.payload = (const char *)request + sizeof r.header;
    r.size = size - sizeof r.header;
    if (r.header.kind >= ARRAY_COUNT(KINDS) || r.header.rounding > DROVER_DTYPE_FP16)
        return malformed(err);
    if (KINDS[r.header.kind].of_slice) {
        r.slice = r.header.matrix < member->held ? &member->slices[r.header.matrix] : NULL;
        if (!r.slice || r.slice->weight.rows == 0 || r.header.count == 0 || r.header.count > MAX_SIDE)
            return malformed(err);
        r.rows = r.slice->weight.rows;
        r.cols = r.slice->weight.cols;
    }
    if (member->reply.size > 0)
        buffer_resize(&member->reply, 0);
    step_begin(member->ctx, false);
    TRY(KINDS[r.header.kind].answer(&r, err));
    *reply = buffer_text(&member->reply);
    *reply_size = member->reply.size;
    return DROVER_OK;
}
