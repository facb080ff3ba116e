/* A helper's side of team.h. It holds nothing that the leader needs, so it may vanish at any time. */
#include <string.h>

#include "common/clock.h"
#include "worker/jobs/stage/team.h"

enum { READY_INTERVAL_MS = 500 };

typedef struct {
    stage_setup *stage;
    uint64_t leader;
    stage_gradient *gradient;
    /* Of the selected update, whose weights it holds. */
    uint8_t *share;
    size_t next; /* It has done all of its share before this micro-batch. */
} helper;

static void take_message(helper *h, const job_message *message) {
    stage_batches *batches = &h->stage->batches;
    if (message->micro_batch == STAGE_MESSAGE_WEIGHTS && message->size == h->stage->parameter_bytes &&
        message->step > batches->step) {
        memcpy(drover_trainer_parameters(h->stage->trainer), message->data, message->size);
        stage_batches_select(batches, message->step);
        memset(h->share, 0, batches->micro_batches);
        h->next = 0;
    } else if (message->micro_batch == STAGE_MESSAGE_SHARE && message->step == batches->step &&
               message->size == batches->micro_batches) {
        memcpy(h->share, message->data, message->size);
    }
}

static bool find_work(const helper *h, size_t *index) {
    for (*index = h->next; *index < h->stage->batches.micro_batches; ++*index)
        if (h->share[*index])
            return true;
    return false;
}

static drover_status compute(helper *h, size_t index, drover_error *err) {
    double start_s = clock_now_s();
    TRY(stage_setup_gradient(h->stage, index, h->gradient->values, &h->gradient->loss_sum, err));
    h->gradient->compute_s = clock_now_s() - start_s;
    h->next = index + 1;
    const job_message message = {.step = h->stage->batches.step,
                                 .micro_batch = (uint32_t)index,
                                 .data = h->gradient,
                                 .size = sizeof *h->gradient + h->stage->parameter_bytes};
    return job_send(h->stage->job, &h->leader, 1, &message, err);
}

drover_status stage_team_help(stage_setup *stage, drover_error *err) {
    job_context *job = stage->job;
    helper h = {.stage = stage,
                .leader = job_leader(job),
                .gradient = arena_alloc(job_memory(job), sizeof(stage_gradient) + stage->parameter_bytes),
                .share = ARENA_NEW(job_memory(job), uint8_t, stage_batches_most_micro(&stage->batches))};
    TRY(arena_status(job_memory(job), err));
    const job_message ready = {.micro_batch = STAGE_MESSAGE_READY};
    TRY(job_send(job, &h.leader, 1, &ready, err));

    /* Messages come before work, so that it never starts on an update that the leader has left behind. */
    while (!job_stopping(job)) {
        size_t index;
        bool has_work = find_work(&h, &index);
        job_message message;
        if (job_receive(job, has_work ? 0 : READY_INTERVAL_MS, &message))
            take_message(&h, &message);
        else if (!job_stopping(job))
            TRY(has_work ? compute(&h, index, err) : job_send(job, &h.leader, 1, &ready, err));
    }
    return error_set(err, DROVER_ERROR_INTERRUPTED, "the stage needs no more help");
}
