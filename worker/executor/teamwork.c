/* Tensor parallelism: carries the engine's requests from a captain to its members, and their replies back.
 *
 * Neither side gives up on the other: the coordinator ends the whole team when one is lost. Nor does either
 * leave when it is asked to stop, since a checkpoint takes them all. A member passes the word on with its
 * replies instead, and both go on until they are released. */
#include "worker/executor/context.h"

/* An executor that uses no CPU at all is taken for frozen. */
#define WAKE_MS 200

/* A message's micro_batch. */
enum { TAG_PLAIN, TAG_STOPPING };

static drover_status await(job_context *job, mailbox *mail, uint64_t from, job_message *message,
                           drover_error *err) {
    while (!mailbox_take(mail, job_message_is_from, &from, message)) {
        if (mail->failed)
            return error_memory(err);
        if (job->released || job->host->link.broken)
            return error_set(err, DROVER_ERROR_INTERRUPTED, "the team has been disbanded");
        job_listen(job, WAKE_MS);
    }
    return DROVER_OK;
}

static drover_status send_request(void *user, uint32_t member, const void *request, size_t size,
                                  drover_error *err) {
    job_context *job = user;
    return job_send(job, &job->assignment->members[member], 1, &(job_message){.data = request, .size = size},
                    err);
}

static drover_status receive_reply(void *user, uint32_t member, const void **reply, size_t *size,
                                   drover_error *err) {
    job_context *job = user;
    job_message message;
    TRY(await(job, &job->replies, job->assignment->members[member], &message, err));
    job->stopping |= message.micro_batch == TAG_STOPPING;
    *reply = message.data;
    *size = message.size;
    return DROVER_OK;
}

drover_team job_team(job_context *job) {
    return (drover_team){(uint32_t)job->assignment->n_members + 1, false, send_request, receive_reply, job};
}

static drover_status serve_captain(job_context *job, drover_member *member, drover_error *err) {
    for (;;) {
        job_message request, reply = {0};
        TRY(await(job, &job->mail, job->assignment->captain, &request, err));
        TRY(drover_member_answer(member, request.data, request.size, &reply.data, &reply.size, err));
        reply.micro_batch = job_stopping(job) ? TAG_STOPPING : TAG_PLAIN;
        TRY(job_send(job, &job->assignment->captain, 1, &reply, err));
        if (job->remote.client && drover_member_is_loaded(member))
            job_hang_up(job);
    }
}

drover_status job_run_member(job_context *job, drover_error *err) {
    drover_member *member;
    TRY(job_open_member(job, &member, err));
    drover_status status = serve_captain(job, member, err);
    if (drover_member_trains(member))
        job_unload(job);
    return status;
}
