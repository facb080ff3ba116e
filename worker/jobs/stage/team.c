#include "worker/jobs/stage/team.h"

#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "worker/jobs/stage/shares.h"
#include "worker/jobs/stage/waiting.h"

enum { LEADER = 0, POLL_MS = 20 };
#define NONE SIZE_MAX

/* A micro-batch is late after this many times its expected duration, and a little for the journey. */
#define LATE_FACTOR 2.0
#define LATE_SLACK_S 0.05
/* The part of a micro-batch's time that the leader will spend on waiting for what may be on its way. */
#define BACKLOG_SHARE 0.1
/* The weight of the newest update in a member's speed. */
#define SPEED_WEIGHT 0.3
/* A helper that was too slow to get a share is thought this much faster each update, until tried again. */
#define SPEED_RECOVERY 1.1

typedef struct {
    uint64_t attempt;
    bool ready;          /* It has spoken since it was last late. */
    double tokens_per_s; /* 0 until it is known. */

    /* In this update. */
    size_t pending;
    uint64_t delivered_tokens;
    double busy_s, heard_s;
} member;

typedef struct {
    bool done;
    double loss_sum;
} micro_batch;

struct stage_team {
    stage_setup *stage;
    member *members; /* The leader, then the helpers in this update. */
    stage_share *shares;
    uint64_t *recipients;
    size_t member_count, member_limit;
    float *scratch;
    stage_waiting waiting;

    /* Of this update. The arrays have an item a micro-batch. */
    micro_batch *parts;
    uint64_t *tokens;
    uint32_t *owners;
    uint8_t *share_mask;
    size_t count, summed;
    double start_s;
    stage_team_report report;
};

drover_status stage_team_create(stage_setup *stage, stage_team **team, drover_error *err) {
    arena *memory = job_memory(stage->job);
    size_t most = stage_batches_most_micro(&stage->batches);
    size_t limit = job_spec(stage->job)->max_helpers ? most : 1;
    stage_team *t = ARENA_NEW(memory, stage_team, 1);
    if (!t)
        return error_memory(err);
    *t = (stage_team){.stage = stage,
                      .members = ARENA_NEW(memory, member, limit),
                      .shares = ARENA_NEW(memory, stage_share, limit),
                      .recipients = ARENA_NEW(memory, uint64_t, limit),
                      .member_count = 1,
                      .member_limit = limit,
                      .scratch = arena_alloc(memory, stage->parameter_bytes),
                      .waiting = {.job = stage->job, .bytes = stage->parameter_bytes, .fd = -1},
                      .parts = ARENA_NEW(memory, micro_batch, most),
                      .tokens = ARENA_NEW(memory, uint64_t, most),
                      .owners = ARENA_NEW(memory, uint32_t, most),
                      .share_mask = ARENA_NEW(memory, uint8_t, most)};
    *team = t;
    return arena_status(memory, err);
}

void stage_team_free(stage_team *team) {
    if (team)
        stage_waiting_close(&team->waiting);
}

/* ---- Members ---- */

static member *find_helper(stage_team *t, uint64_t attempt) {
    for (size_t i = LEADER + 1; i < t->member_count; i++)
        if (t->members[i].attempt == attempt)
            return &t->members[i];
    return NULL;
}

static bool is_present(const stage_team *t, uint64_t attempt) {
    size_t count;
    const uint64_t *attempts = job_helpers(t->stage->job, &count);
    for (size_t i = 0; i < count; i++)
        if (attempts[i] == attempt)
            return true;
    return false;
}

/* Only between updates, since owners are indexes of members. */
static void drop_absent_helpers(stage_team *t) {
    for (size_t i = t->member_count - 1; i > LEADER; i--)
        if (!is_present(t, t->members[i].attempt))
            t->members[i] = t->members[--t->member_count];
}

static member *hear_from(stage_team *t, uint64_t attempt) {
    member *helper = find_helper(t, attempt);
    if (!helper && t->member_count < t->member_limit) {
        helper = &t->members[t->member_count++];
        *helper = (member){.attempt = attempt};
    }
    if (helper)
        helper->ready = true;
    return helper;
}

/* Until it shows otherwise, a helper is thought as fast as the leader. */
static double speed_of(const stage_team *t, const member *m) {
    if (m->tokens_per_s > 0)
        return m->tokens_per_s;
    return t->members[LEADER].tokens_per_s > 0 ? t->members[LEADER].tokens_per_s : 1;
}

static void learn_speed(stage_team *t, member *m, bool had_share) {
    double speed = speed_of(t, m);
    if (m->delivered_tokens && m->busy_s > 0) {
        double seen = (double)m->delivered_tokens / m->busy_s;
        m->tokens_per_s = m->tokens_per_s > 0 ? speed + SPEED_WEIGHT * (seen - speed) : seen;
    } else if (had_share) {
        m->tokens_per_s = speed / 2;
    } else if (m->ready) {
        m->tokens_per_s = fmin(speed * SPEED_RECOVERY, fmax(speed, speed_of(t, &t->members[LEADER])));
    }
}

/* ---- Gradients ---- */

/* `gradient` is NULL if the trainer has added it already. */
static drover_status take_gradient(stage_team *t, size_t index, const float *gradient, double loss_sum,
                                   drover_error *err) {
    micro_batch *part = &t->parts[index];
    part->done = true;
    t->members[t->owners[index]].pending--;
    if (index != t->summed) {
        part->loss_sum = loss_sum;
        return stage_waiting_put(&t->waiting, index, gradient, err);
    }
    if (gradient)
        drover_trainer_accumulate(t->stage->trainer, gradient, loss_sum);
    for (t->summed++; t->summed < t->count && t->parts[t->summed].done; t->summed++) {
        TRY(stage_waiting_take(&t->waiting, t->summed, t->scratch, &gradient, err));
        drover_trainer_accumulate(t->stage->trainer, gradient, t->parts[t->summed].loss_sum);
    }
    return DROVER_OK;
}

static drover_status compute(stage_team *t, size_t index, drover_error *err) {
    double start_s = clock_now_s(), loss_sum = 0;
    float *gradient = index == t->summed ? NULL : t->scratch; /* In its turn it needs no copy. */
    TRY(gradient ? stage_setup_gradient(t->stage, index, gradient, &loss_sum, err)
                 : stage_setup_add(t->stage, index, err));
    member *leader = &t->members[LEADER];
    leader->busy_s += clock_now_s() - start_s;
    leader->delivered_tokens += t->tokens[index];
    if (leader->tokens_per_s == 0)
        learn_speed(t, leader, true);
    return take_gradient(t, index, gradient, loss_sum, err);
}

static drover_status take_message(stage_team *t, const job_message *message, bool waited, drover_error *err) {
    member *helper = hear_from(t, message->from);
    size_t index = message->micro_batch;
    t->report.exchanged_bytes += message->size;
    if (!helper || message->step != t->stage->batches.step || index >= t->count || t->parts[index].done ||
        message->size != sizeof(stage_gradient) + t->stage->parameter_bytes)
        return DROVER_OK;
    stage_gradient head;
    memcpy(&head, message->data, sizeof head);
    helper->heard_s = clock_now_s();
    helper->delivered_tokens += t->tokens[index];
    /* When the leader has to wait, the time on the network counts against the helper too. */
    helper->busy_s = waited ? helper->heard_s - t->start_s : helper->busy_s + head.compute_s;
    t->report.helped++;
    const void *values = (const char *)message->data + sizeof head;
    return take_gradient(t, index, values, head.loss_sum, err);
}

/* Reads until the update is whole or no message comes for `quiet_ms`. */
static drover_status read_messages(stage_team *t, int quiet_ms, drover_error *err) {
    job_message message;
    while (t->member_limit > 1 && job_receive(t->stage->job, t->summed < t->count ? quiet_ms : 0, &message))
        TRY(take_message(t, &message, false, err));
    return DROVER_OK;
}

/* Gradients that came while the leader computed may still be queued in its agent, and take a moment to pass.
 * Without this the leader would compute them again. */
static drover_status read_backlog(stage_team *t, drover_error *err) {
    double micro_batch_ms = 1000 * (double)t->tokens[t->summed] / speed_of(t, &t->members[LEADER]);
    return read_messages(t, (int)fmin(BACKLOG_SHARE * micro_batch_ms, POLL_MS), err);
}

static drover_status await_gradient(stage_team *t, drover_error *err) {
    job_message message;
    return job_receive(t->stage->job, POLL_MS, &message) ? take_message(t, &message, true, err) : DROVER_OK;
}

/* ---- Shares ---- */

static drover_status send_share(stage_team *t, size_t helper, drover_error *err) {
    for (size_t i = 0; i < t->count; i++)
        t->share_mask[i] = t->owners[i] == helper;
    const job_message message = {.step = t->stage->batches.step,
                                 .micro_batch = STAGE_MESSAGE_SHARE,
                                 .data = t->share_mask,
                                 .size = t->count};
    t->report.exchanged_bytes += message.size;
    return job_send(t->stage->job, &t->members[helper].attempt, 1, &message, err);
}

static drover_status send_work(stage_team *t, drover_error *err) {
    size_t count = 0;
    for (size_t i = LEADER + 1; i < t->member_count; i++)
        if (t->members[i].pending)
            t->recipients[count++] = t->members[i].attempt;
    if (count == 0)
        return DROVER_OK;
    const job_message weights = {.step = t->stage->batches.step,
                                 .micro_batch = STAGE_MESSAGE_WEIGHTS,
                                 .data = drover_trainer_parameters(t->stage->trainer),
                                 .size = t->stage->parameter_bytes};
    t->report.exchanged_bytes += count * weights.size;
    TRY(job_send(t->stage->job, t->recipients, count, &weights, err));
    for (size_t i = LEADER + 1; i < t->member_count; i++)
        if (t->members[i].pending)
            TRY(send_share(t, i, err));
    return DROVER_OK;
}

/* Returns how many members take part. They are the first. */
static size_t divide_update(stage_team *t) {
    size_t ready = LEADER + 1;
    for (size_t i = ready; i < t->member_count; i++) {
        member helper = t->members[i];
        if (helper.ready) {
            t->members[i] = t->members[ready];
            t->members[ready++] = helper;
        }
    }
    t->count = t->stage->batches.micro_batches;
    t->summed = 0;
    t->start_s = clock_now_s();
    for (size_t i = 0; i < t->member_count; i++) {
        member *m = &t->members[i];
        m->delivered_tokens = 0;
        m->busy_s = 0;
        m->heard_s = t->start_s;
        t->shares[i].tokens_per_s = speed_of(t, m);
    }
    for (size_t i = 0; i < t->count; i++) {
        t->parts[i] = (micro_batch){0};
        t->tokens[i] = stage_batches_tokens(&t->stage->batches, i);
    }
    stage_shares_divide(t->tokens, t->owners, t->count, t->shares, ready);
    for (size_t i = 0; i < t->count; i++)
        t->members[t->owners[i]].pending++;
    return ready;
}

static size_t first_of_leader(const stage_team *t) {
    for (size_t i = t->summed; i < t->count; i++)
        if (!t->parts[i].done && t->owners[i] == LEADER)
            return i;
    return NONE;
}

static bool is_late(const stage_team *t, const member *helper, size_t index) {
    double expected_s = (double)t->tokens[index] / speed_of(t, helper);
    return clock_now_s() - helper->heard_s > LATE_FACTOR * expected_s + LATE_SLACK_S;
}

/* Helpers work from the front, so this looks from the back for a micro-batch that is not yet begun, late or
 * orphaned. One that is under way is worth the wait: doing it again would take longer. */
static size_t find_to_take_over(stage_team *t) {
    for (size_t i = t->count; i-- > t->summed;) {
        member *helper = &t->members[t->owners[i]];
        if (t->parts[i].done)
            continue;
        if (helper->pending > 1)
            return i;
        if (is_late(t, helper, i) || !is_present(t, helper->attempt)) {
            helper->ready = false;
            return i;
        }
    }
    return NONE;
}

static drover_status advance(stage_team *t, drover_error *err) {
    size_t own = first_of_leader(t);
    if (own != NONE)
        return compute(t, own, err);
    TRY(read_backlog(t, err));
    if (t->summed == t->count)
        return DROVER_OK;
    size_t other = find_to_take_over(t);
    if (other == NONE)
        return await_gradient(t, err);
    uint32_t helper = t->owners[other];
    t->owners[other] = LEADER;
    t->members[helper].pending--;
    t->members[LEADER].pending++;
    TRY(send_share(t, helper, err));
    return compute(t, other, err);
}

drover_status stage_team_accumulate(stage_team *team, stage_team_report *report, drover_error *err) {
    team->report = (stage_team_report){0};
    TRY(read_messages(team, 0, err));
    drop_absent_helpers(team);
    size_t taking_part = divide_update(team);
    TRY(send_work(team, err));
    while (team->summed < team->count) {
        if (job_stopping(team->stage->job))
            return error_set(err, DROVER_ERROR_INTERRUPTED, "the stage was interrupted");
        TRY(advance(team, err));
        TRY(read_messages(team, 0, err));
    }
    for (size_t i = 0; i < taking_part; i++)
        learn_speed(team, &team->members[i], team->shares[i].tokens > 0);
    *report = team->report;
    return DROVER_OK;
}
