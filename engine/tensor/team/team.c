/* Who holds what, and the carrying of requests. */
#include "engine/tensor/team/exchange.h"

#include <stdlib.h>

drover_status team_create(const drover_team *link, team **made, drover_error *err) {
    if (link->size < 2 || link->size > DROVER_MAX_TEAM)
        return error_input(err, "a team has from 2 to %d processes, not %u", DROVER_MAX_TEAM, link->size);
    if (!(*made = calloc(1, sizeof **made)))
        return error_memory(err);
    (*made)->link = *link;
    return DROVER_OK;
}

void team_free(team *t) {
    if (!t)
        return;
    buffer_free(&t->request);
    buffer_free(&t->ahead);
    buffer_free(&t->pieces);
    free(t);
}

bool team_relink(team *t, const drover_team *link) {
    if (link->size != t->link.size || link->sends_weights)
        return false;
    t->link = *link;
    t->error.status = DROVER_OK;
    return true;
}

drover_status team_status(const team *t, drover_error *err) {
    if (!t || t->error.status == DROVER_OK)
        return DROVER_OK;
    *err = t->error;
    return error_status(err);
}

void team_fail_step(const team *t, drover_context *ctx) {
    if (!context_failed(ctx))
        (void)team_status(t, &ctx->error);
}

void team_cut(team *t, const parameter *p, size_t unit, parameter_cut *cut) {
    uint32_t size = t->link.size, captain = size - 1;
    size_t units = (p->rows + unit - 1) / unit, left = units, shares[DROVER_MAX_TEAM] = {0};
    for (uint32_t h = 0; h < size; h++) {
        shares[h] = units < size ? h == captain : units / size;
        left -= shares[h];
    }
    for (uint64_t weights = unit * p->cols; left > 0; left--) {
        uint32_t least = 0;
        for (uint32_t h = 1; h < size; h++)
            least = t->held[h] + shares[h] * weights < t->held[least] + shares[least] * weights ? h : least;
        shares[least]++;
    }
    cut->team = t;
    cut->captain = captain;
    cut->starts[0] = 0;
    for (uint32_t h = 0; h < size; h++) {
        cut->starts[h + 1] = (uint32_t)kernel_min(cut->starts[h] + shares[h] * unit, p->rows);
        t->held[h] += cut_rows(cut, h) * p->cols;
    }
}

/* ---- Requests ---- */

static bool has_failed(const team *t) {
    return t->error.status != DROVER_OK;
}

void team_begin(team *t, team_request header) {
    t->ahead_of = NULL;
    if (t->request.size > 0)
        buffer_resize(&t->request, 0);
    team_add(t, &header, sizeof header);
}

void team_add(team *t, const void *data, size_t size) {
    if (size > 0 && !has_failed(t))
        buffer_append(&t->request, data, size);
}

void team_add_rows(team *t, const float *data, size_t stride, size_t rows, size_t cols) {
    for (size_t row = 0; row < rows; row++)
        team_add(t, data + row * stride, cols * sizeof *data);
}

void team_send(team *t, uint32_t member) {
    const buffer *request = &t->request;
    if (!has_failed(t) && buffer_status(request, &t->error) == DROVER_OK)
        t->error.status = t->link.send(t->link.user, member, request->data, request->size, &t->error);
}

static const void *receive(team *t, uint32_t member, size_t *size) {
    const void *reply = NULL;
    if (!has_failed(t))
        t->error.status = t->link.receive(t->link.user, member, &reply, size, &t->error);
    return reply;
}

const void *team_await(team *t, uint32_t member, size_t size) {
    size_t got = 0;
    const void *reply = receive(t, member, &got);
    if (!has_failed(t) && got != size)
        error_write(&t->error, DROVER_ERROR_IO, "member %u of the team replied with %zu bytes, not %zu",
                    member + 1, got, size);
    return has_failed(t) ? NULL : reply;
}

bool team_await_flag(team *t, uint32_t member) {
    size_t got = 0;
    receive(t, member, &got);
    return !has_failed(t) && got > 0;
}

const void *team_ask(team *t, uint32_t member, team_request header, const void *data, size_t size,
                     size_t reply_size) {
    team_begin(t, header);
    team_add(t, data, size);
    team_send(t, member);
    return team_await(t, member, reply_size);
}
