/* Tensor parallelism: a team of processes that hold one model between them.
 *
 * The captain opens the model and uses it as any other: adapters, trainers and evaluation do not change. Each
 * of its large matrices is cut by outputs, and the other slices lie with the members, which only answer the
 * captain's requests. In full fine-tuning a slice's gradient and AdamW's moments lie with it. On the native
 * back end every result has the bytes that one process gives, and so has a trainer's state.
 *
 * The engine has no network: the caller carries the requests and the replies. Once that has failed, every
 * call on the model fails with the same error, until drover_model_set_team.
 */
#ifndef DROVER_TEAM_H
#define DROVER_TEAM_H

#include <drover/full.h>
#include <drover/limits.h>

typedef struct {
    uint32_t size; /* the captain and its members, which are numbered from 0 */
    /* The members do not have the model's files, so the captain reads their slices and sends them. */
    bool sends_weights;

    /* Requests must reach a member once and in order, and so must its replies. It may be sent a second before
     * the first is answered, so `send` must not wait for that. A request is lent for the call. A reply is
     * aligned for floats, and lent until the next call of either. */
    drover_status (*send)(void *user, uint32_t member, const void *request, size_t size, drover_error *err);
    drover_status (*receive)(void *user, uint32_t member, const void **reply, size_t *size,
                             drover_error *err);
    void *user;
} drover_team;

/* drover_model_open and drover_full_model_open, as the captain. `link` is copied; NULL is a team of one. */
drover_status drover_model_open_in_team(drover_context *context, const drover_files *files,
                                        drover_precision precision, const drover_team *link,
                                        drover_model **model, drover_error *err);
drover_status drover_full_model_open_in_team(drover_context *context, const drover_files *files,
                                             drover_precision precision, const drover_full_config *config,
                                             const drover_team *link, drover_full_model **full,
                                             drover_error *err);

/* Gives a frozen model another team of the same size, whose members have the files. One that holds the right
 * slices already reads nothing. */
drover_status drover_model_set_team(drover_model *model, const drover_team *link, drover_error *err);

/* ---- Members ---- */

typedef struct drover_member drover_member;

/* `files` are the captain's, or NULL if it sends the weights. A member keeps them open, reads only its slices
 * of them, and may serve one captain after another. It borrows the context. */
drover_status drover_member_create(drover_context *context, const drover_files *files, drover_member **member,
                                   drover_error *err);
void drover_member_free(drover_member *member);

/* `request` is aligned for floats. The reply is lent until the next call. */
drover_status drover_member_answer(drover_member *member, const void *request, size_t size,
                                   const void **reply, size_t *reply_size, drover_error *err);

/* Whether it has read all that its captain will have it read. */
bool drover_member_is_loaded(const drover_member *member);
/* Whether it holds weights that train, which no later captain has a use for. */
bool drover_member_trains(const drover_member *member);

/* ---- Memory ---- */

/* An estimate of the peak bytes of any process of a team of N: own + divided / N. */
typedef struct {
    uint64_t own, divided;
} drover_team_bytes;

/* The team's forms of drover_model_memory_bytes and drover_full_memory_bytes. */
drover_team_bytes drover_model_team_bytes(const drover_model_info *info, drover_precision precision,
                                          uint64_t tokens, bool training);
drover_team_bytes drover_full_team_bytes(const drover_model_info *info, uint64_t parameters, uint64_t tokens);

#endif
