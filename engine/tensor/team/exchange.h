/* The inside of a team, for the files that make its requests. */
#ifndef DROVER_ENGINE_TENSOR_TEAM_EXCHANGE_H
#define DROVER_ENGINE_TENSOR_TEAM_EXCHANGE_H

#include "common/buffer.h"
#include "engine/tensor/team/requests.h"
#include "engine/tensor/team/team.h"

struct team {
    drover_team link;
    drover_error error;
    buffer request;
    uint64_t held[DROVER_MAX_TEAM]; /* the weights that each holder has been given */

    /* Rows that were fetched ahead, which any other request puts out of date. */
    const struct parameter_cut *ahead_of;
    size_t ahead_first;
    buffer ahead;

    buffer pieces; /* of the set that trains, in the order of the whole */
    size_t whole_count;
    const float *vectors[TEAM_MAX_VECTORS]; /* the captain's part of each, by which it is known */
};

static inline uint32_t team_members(const team *t) {
    return t->link.size - 1;
}

/* A request is begun, given its payload in parts, and sent. Then it must be awaited, in its turn, for a reply
 * of `size` bytes, or NULL after a failure. */
void team_begin(team *t, team_request header);
void team_add(team *t, const void *data, size_t size);
void team_add_rows(team *t, const float *data, size_t stride, size_t rows, size_t cols);
void team_send(team *t, uint32_t member);
const void *team_await(team *t, uint32_t member, size_t size);
/* Whether a reply of any size has bytes. */
bool team_await_flag(team *t, uint32_t member);
/* All of that, with a payload of one part. */
const void *team_ask(team *t, uint32_t member, team_request header, const void *data, size_t size,
                     size_t reply_size);

#endif
