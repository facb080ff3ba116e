#include "worker/jobs/stage/tree.h"

#include <stdlib.h>

#define WEIGHTS_PIECE_BYTES ((size_t)256 << 10)

drover_status tree_send_weights(tree_part *part, const void *data, size_t size, drover_error *err) {
    uint64_t below[TREE_MAX_MEMBERS];
    size_t count = 0;
    /* The largest subtree first, since it has the furthest to go. */
    for (size_t step = (part->place ? tree_span(part->place) : TREE_MAX_MEMBERS) / 2; step > 0; step /= 2)
        if (part->place + step < part->plan.count)
            below[count++] = part->plan.shares[part->place + step].attempt;
    job_message piece = {.step = part->number, .micro_batch = TREE_WEIGHTS};
    for (size_t sent = 0; count > 0 && sent < size; sent += piece.size) {
        piece.data = (const char *)data + sent;
        piece.size = size - sent < WEIGHTS_PIECE_BYTES ? size - sent : WEIGHTS_PIECE_BYTES;
        TRY(job_send(part->stage->job, below, count, &piece, err));
    }
    part->sent_bytes += count * size;
    return DROVER_OK;
}

drover_status tree_send_own_weights(tree_part *part, drover_error *err) {
    size_t all = part->stage->parameter_bytes;
    void *piece = malloc(WEIGHTS_PIECE_BYTES);
    drover_status status = piece ? DROVER_OK : error_memory(err);
    for (size_t sent = 0; status == DROVER_OK && sent < all; sent += WEIGHTS_PIECE_BYTES) {
        size_t size = all - sent < WEIGHTS_PIECE_BYTES ? all - sent : WEIGHTS_PIECE_BYTES;
        if ((status = stage_setup_get_weights(part->stage, sent, piece, size, err)) == DROVER_OK)
            status = tree_send_weights(part, piece, size, err);
    }
    free(piece);
    return status;
}

drover_status tree_send_sum(tree_part *part, size_t first, drover_error *err) {
    const tree_share *above = part->plan.shares;
    while (above->end <= first - tree_span(first))
        above++;
    tree_sum head = {.first = first};
    const float *values;
    TRY(stage_setup_pending(part->stage, &values, &head.loss_sum, err));
    const job_message message = {.step = part->number,
                                 .micro_batch = TREE_SUM,
                                 .head = &head,
                                 .head_size = sizeof head,
                                 .data = values,
                                 .size = part->stage->parameter_bytes};
    return job_send(part->stage->job, &above->attempt, 1, &message, err);
}

bool tree_sum_is_next(const tree_part *part, const job_message *message) {
    return message->size == sizeof(tree_sum) + part->stage->parameter_bytes &&
           ((const tree_sum *)message->data)->first == part->next;
}

drover_status tree_add_sum(tree_part *part, const job_message *message, drover_error *err) {
    const tree_sum *sum = message->data;
    size_t span = tree_span(part->next);
    part->next += span;
    return stage_setup_add_sum(part->stage, sum->values, sum->loss_sum, span, err);
}
