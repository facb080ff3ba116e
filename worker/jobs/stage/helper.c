/* A helper's side of team.h. It holds nothing that the leader needs, so it may vanish at any time. */
#include <string.h>

#include "common/clock.h"
#include "worker/jobs/stage/team.h"
#include "worker/jobs/stage/tree.h"

typedef struct {
    tree_part part;
    bool working;        /* It has a share in the plan, and has not sent all its sums. */
    size_t weight_bytes; /* Of the plan's, so far. */
    size_t first;        /* Of the subtree that it is summing. */
    double planned_s;
    tree_note note;
    int64_t noted_ms;
} helper;

static size_t share_end(const helper *h) {
    return h->part.plan.shares[h->part.place].end;
}

static bool has_weights(const helper *h) {
    return h->weight_bytes == h->part.stage->parameter_bytes;
}

/* Leaves in the mailbox what has overtaken its plan, and the sums whose turn has not come. */
static bool is_wanted(void *user, const job_message *message) {
    const helper *h = user;
    if (message->micro_batch < TREE_FIRST_TAG)
        return false;
    if (message->micro_batch == TREE_PLAN || message->step != h->part.number)
        return message->micro_batch == TREE_PLAN || message->step < h->part.number;
    return message->micro_batch != TREE_SUM || tree_sum_is_next(&h->part, message);
}

static bool read_plan(tree_plan *plan, const job_message *message) {
    if (message->size < offsetof(tree_plan, shares) || message->size > sizeof *plan)
        return false;
    memcpy(plan, message->data, message->size);
    if (plan->step == 0 || plan->count == 0 || plan->count > TREE_MAX_MEMBERS ||
        message->size != tree_plan_bytes(plan))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->shares[i].end <= (i ? plan->shares[i - 1].end : 0))
            return false;
    return true;
}

static drover_status take_plan(helper *h, const job_message *message, drover_error *err) {
    tree_part *part = &h->part;
    stage_batches *batches = &part->stage->batches;
    bool readable = read_plan(&part->plan, message);
    if (readable)
        stage_batches_select(batches, part->plan.step);
    if (!readable || part->plan.shares[part->plan.count - 1].end != batches->micro_batches)
        return error_set(err, DROVER_ERROR_NETWORK, "the leader's plan does not fit the stage");
    if (h->working)
        stage_setup_discard(part->stage);
    part->number = message->step;
    for (part->place = 1; part->place < part->plan.count; part->place++)
        if (part->plan.shares[part->place].attempt == job_attempt(part->stage->job))
            break;
    h->working = part->place < part->plan.count;
    h->first = part->next = part->plan.shares[part->place - 1].end;
    h->weight_bytes = 0;
    h->planned_s = clock_now_s();
    return DROVER_OK;
}

static drover_status take_weights(helper *h, const job_message *message, drover_error *err) {
    if (message->size > h->part.stage->parameter_bytes - h->weight_bytes)
        return error_set(err, DROVER_ERROR_NETWORK, "the leader's weights do not fit the stage");
    TRY(tree_send_weights(&h->part, message->data, message->size, err));
    TRY(stage_setup_set_weights(h->part.stage, h->weight_bytes, message->data, message->size, err));
    h->weight_bytes += message->size;
    if (has_weights(h))
        h->note.weights_s = clock_now_s() - h->planned_s;
    return DROVER_OK;
}

static drover_status send_note(helper *h, drover_error *err) {
    job_context *job = h->part.stage->job;
    const uint64_t leader = job_leader(job);
    const tree_note note = h->note;
    h->note = (tree_note){0};
    h->noted_ms = clock_now_ms();
    return job_send(job, &leader, 1,
                    &(job_message){.micro_batch = TREE_NOTE, .data = &note, .size = sizeof note}, err);
}

static drover_status pass_on_if_whole(helper *h, drover_error *err) {
    tree_part *part = &h->part;
    if (part->next < h->first + tree_span(h->first) && part->next < part->stage->batches.micro_batches)
        return DROVER_OK;
    TRY(tree_send_sum(part, h->first, err));
    stage_setup_discard(part->stage);
    h->first = part->next;
    h->working = part->next < share_end(h);
    return DROVER_OK;
}

static drover_status compute(helper *h, drover_error *err) {
    tree_part *part = &h->part;
    double start_s = clock_now_s();
    TRY(stage_setup_add(part->stage, part->next, err));
    h->note.busy_s += clock_now_s() - start_s;
    h->note.tokens += stage_batches_tokens(&part->stage->batches, part->next++);
    /* Ahead of the sum, so that the leader has its speed for the next plan. */
    if (part->next == share_end(h))
        TRY(send_note(h, err));
    return pass_on_if_whole(h, err);
}

static drover_status take_message(helper *h, const job_message *message, drover_error *err) {
    if (message->micro_batch == TREE_PLAN)
        return take_plan(h, message, err);
    if (!h->working || message->step != h->part.number)
        return DROVER_OK;
    if (message->micro_batch == TREE_WEIGHTS)
        return take_weights(h, message, err);
    if (message->micro_batch != TREE_SUM)
        return DROVER_OK;
    TRY(tree_add_sum(&h->part, message, err));
    return pass_on_if_whole(h, err);
}

drover_status stage_team_help(stage_setup *stage, drover_error *err) {
    helper h = {.part.stage = stage};
    TRY(send_note(&h, err));
    /* Messages come before work, so that it never goes on with a plan that the leader has left behind. */
    while (!job_stopping(stage->job)) {
        bool can_compute = h.working && has_weights(&h) && h.part.next < share_end(&h);
        int64_t quiet_ms = clock_now_ms() - h.noted_ms;
        job_message message;
        if (quiet_ms >= TREE_PULSE_MS)
            TRY(send_note(&h, err));
        else if (job_receive_if(stage->job, is_wanted, &h, can_compute ? 0 : (int)(TREE_PULSE_MS - quiet_ms),
                                &message))
            TRY(take_message(&h, &message, err));
        else if (can_compute)
            TRY(compute(&h, err));
    }
    return error_set(err, DROVER_ERROR_INTERRUPTED, "the stage needs no more help");
}
