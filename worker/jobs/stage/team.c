#include "worker/jobs/stage/team.h"

#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "worker/jobs/stage/shares.h"
#include "worker/jobs/stage/tree.h"

enum { LEADER = 0, POLL_MS = 20 };

/* A helper is late after a silence of this many times its longest micro-batch, and a few pulses. */
#define LATE_FACTOR 2.0
#define LATE_SLACK_MS (3 * TREE_PULSE_MS)
/* The weight of the newest update in a member's speed, and in its delay. */
#define NEWS_WEIGHT 0.3
/* A helper that was too slow to get a share is thought this much faster each update, until tried again. */
#define SPEED_RECOVERY 1.1
/* One that was too far is tried again as well, but so seldom that it costs little: its delay halves in this
 * many times itself. */
#define DELAY_HALF_LIFE 20.0

typedef struct {
    uint64_t attempt;
    bool ready;          /* It has spoken since it was last late. */
    double tokens_per_s; /* 0 until it is known. */
    double delay_s, delay_known_s;

    /* In this update. */
    bool late, had_share;
    size_t first, end; /* Its share in the present plan, which may be empty. */
    uint64_t tokens;
    double busy_s;
} member;

struct stage_team {
    tree_part part;
    member members[TREE_MAX_MEMBERS]; /* The leader, then the helpers. */
    size_t member_count;
    bool shared;

    /* Of this update. */
    uint64_t *tokens; /* Of each micro-batch. */
    size_t count;
    int64_t planned_ms;
    stage_team_report report;
};

drover_status stage_team_create(stage_setup *stage, stage_team **team, drover_error *err) {
    arena *memory = job_memory(stage->job);
    stage_team *t = *team = ARENA_NEW(memory, stage_team, 1);
    if (!t)
        return error_memory(err);
    t->part.stage = stage;
    t->members[t->member_count++] = (member){.attempt = job_attempt(stage->job), .ready = true};
    t->shared = job_spec(stage->job)->max_helpers > 0;
    t->tokens = ARENA_NEW(memory, uint64_t, stage_batches_most_micro(&stage->batches));
    return arena_status(memory, err);
}

/* ---- Members ---- */

static bool is_present(const stage_team *t, uint64_t attempt) {
    size_t count;
    const uint64_t *attempts = job_helpers(t->part.stage->job, &count);
    for (size_t i = 0; i < count; i++)
        if (attempts[i] == attempt)
            return true;
    return false;
}

static void drop_absent_helpers(stage_team *t) {
    for (size_t i = t->member_count - 1; i > LEADER; i--)
        if (!is_present(t, t->members[i].attempt))
            t->members[i] = t->members[--t->member_count];
}

static member *need_helper(stage_team *t, uint64_t attempt) {
    for (size_t i = LEADER + 1; i < t->member_count; i++)
        if (t->members[i].attempt == attempt)
            return &t->members[i];
    if (t->member_count == TREE_MAX_MEMBERS)
        return NULL;
    t->members[t->member_count] = (member){.attempt = attempt};
    return &t->members[t->member_count++];
}

/* Until it shows otherwise, a helper is thought as fast as the leader. */
static double speed_of(const stage_team *t, const member *m) {
    if (m->tokens_per_s > 0)
        return m->tokens_per_s;
    return t->members[LEADER].tokens_per_s > 0 ? t->members[LEADER].tokens_per_s : 1;
}

static double delay_of(const member *m) {
    return m->delay_s > 0
               ? m->delay_s * exp2((m->delay_known_s - clock_now_s()) / (DELAY_HALF_LIFE * m->delay_s))
               : 0;
}

static double blend(double known, double seen) {
    return known > 0 ? known + NEWS_WEIGHT * (seen - known) : seen;
}

static void learn_speed(const stage_team *t, member *m) {
    double speed = speed_of(t, m);
    if (m->tokens && m->busy_s > 0)
        m->tokens_per_s = blend(m->tokens_per_s, (double)m->tokens / m->busy_s);
    else if (m->late)
        m->tokens_per_s = speed / 2;
    else if (m->ready && !m->had_share)
        m->tokens_per_s = fmin(speed * SPEED_RECOVERY, fmax(speed, speed_of(t, &t->members[LEADER])));
    m->tokens = 0;
    m->busy_s = 0;
}

static void take_note(stage_team *t, const job_message *message) {
    member *helper = message->size == sizeof(tree_note) ? need_helper(t, message->from) : NULL;
    if (!helper)
        return;
    const tree_note *note = message->data;
    helper->ready = true;
    helper->tokens += note->tokens;
    helper->busy_s += note->busy_s;
    /* Its sum will take about as long on the way up as the weights did on the way down. */
    if (note->weights_s > 0) {
        helper->delay_s = blend(helper->delay_s, 2 * note->weights_s);
        helper->delay_known_s = clock_now_s();
    }
}

/* ---- Messages ---- */

/* Leaves in the mailbox the sums whose turn has not come. */
static bool is_wanted(void *user, const job_message *message) {
    const tree_part *part = &((const stage_team *)user)->part;
    return message->micro_batch >= TREE_FIRST_TAG &&
           (message->micro_batch != TREE_SUM || message->step != part->number ||
            tree_sum_is_next(part, message));
}

/* Waits that long for the first. */
static drover_status read_messages(stage_team *t, int timeout_ms, drover_error *err) {
    job_message message;
    for (; t->shared && job_receive_if(t->part.stage->job, is_wanted, t, timeout_ms, &message);
         timeout_ms = 0) {
        t->report.exchanged_bytes += message.size;
        if (message.micro_batch == TREE_NOTE)
            take_note(t, &message);
        else if (message.micro_batch == TREE_SUM && message.step == t->part.number)
            TRY(tree_add_sum(&t->part, &message, err));
    }
    return DROVER_OK;
}

/* ---- Plans ---- */

static void divide_rest(stage_team *t) {
    stage_share shares[TREE_MAX_MEMBERS];
    member *takers[TREE_MAX_MEMBERS];
    size_t count = 0;
    for (member *m = t->members; m < t->members + t->member_count; m++) {
        m->first = m->end = 0;
        if (m->ready && !m->late) {
            shares[count] = (stage_share){speed_of(t, m), .delay_s = delay_of(m)};
            takers[count++] = m;
        }
    }
    stage_shares_divide(t->tokens, t->part.next, t->count, shares, count);
    tree_plan *plan = &t->part.plan;
    plan->step = t->part.stage->batches.step;
    plan->count = 0;
    for (size_t i = 0, first = t->part.next; i < count; first = shares[i++].end) {
        if (shares[i].end == first)
            continue;
        takers[i]->first = first;
        takers[i]->end = shares[i].end;
        takers[i]->had_share = true;
        plan->shares[plan->count++] = (tree_share){takers[i]->attempt, shares[i].end};
    }
}

/* Those who had a share in an earlier plan of this update are told too, so that they drop it. */
static drover_status plan_rest(stage_team *t, drover_error *err) {
    tree_part *part = &t->part;
    divide_rest(t);
    part->number++;
    uint64_t told[TREE_MAX_MEMBERS];
    size_t count = 0;
    for (size_t i = LEADER + 1; i < t->member_count; i++)
        if (t->members[i].had_share)
            told[count++] = t->members[i].attempt;
    if (count == 0)
        return DROVER_OK;
    const job_message message = {.step = part->number,
                                 .micro_batch = TREE_PLAN,
                                 .data = &part->plan,
                                 .size = tree_plan_bytes(&part->plan)};
    part->sent_bytes += count * message.size;
    TRY(job_send(part->stage->job, told, count, &message, err));
    if (part->plan.count > 1)
        TRY(tree_send_own_weights(part, err));
    t->planned_ms = clock_now_ms();
    return DROVER_OK;
}

static bool is_late(const stage_team *t, const member *helper) {
    uint64_t longest = 0;
    for (size_t i = helper->first; i < helper->end; i++)
        longest = t->tokens[i] > longest ? t->tokens[i] : longest;
    int64_t heard_ms = job_heard_ms(t->part.stage->job, helper->attempt);
    int64_t silent_ms = clock_now_ms() - (heard_ms > t->planned_ms ? heard_ms : t->planned_ms);
    return (double)silent_ms > LATE_FACTOR * 1000 * (double)longest / speed_of(t, helper) + LATE_SLACK_MS;
}

/* A helper that waits for another still speaks, so only the one at fault is found. That may be one whose sums
 * have all come, if it still owes the weights to another. Each is late at most once in an update, which
 * therefore ends. */
static bool find_late_helpers(stage_team *t) {
    bool found = false;
    for (member *m = t->members + LEADER + 1; m < t->members + t->member_count; m++) {
        if (m->end > 0 && (!is_present(t, m->attempt) || is_late(t, m))) {
            m->ready = false;
            found = m->late = true;
        }
    }
    return found;
}

static drover_status compute(stage_team *t, drover_error *err) {
    member *leader = &t->members[LEADER];
    double start_s = clock_now_s();
    TRY(stage_setup_add(t->part.stage, t->part.next, err));
    leader->busy_s += clock_now_s() - start_s;
    leader->tokens += t->tokens[t->part.next++];
    if (leader->tokens_per_s == 0)
        learn_speed(t, leader);
    t->report.helped--;
    return read_messages(t, 0, err);
}

static drover_status await_sums(stage_team *t, drover_error *err) {
    TRY(read_messages(t, POLL_MS, err));
    return t->part.next < t->count && find_late_helpers(t) ? plan_rest(t, err) : DROVER_OK;
}

drover_status stage_team_accumulate(stage_team *t, stage_team_report *report, drover_error *err) {
    tree_part *part = &t->part;
    t->count = part->stage->batches.micro_batches;
    t->report = (stage_team_report){.helped = t->count};
    for (size_t i = 0; i < t->count; i++)
        t->tokens[i] = stage_batches_tokens(&part->stage->batches, i);
    TRY(read_messages(t, 0, err));
    drop_absent_helpers(t);
    for (member *m = t->members; m < t->members + t->member_count; m++) {
        if (part->number > 0)
            learn_speed(t, m);
        m->late = m->had_share = false;
    }
    part->next = part->sent_bytes = 0;
    TRY(plan_rest(t, err));
    while (part->next < t->count) {
        if (job_stopping(part->stage->job))
            return error_set(err, DROVER_ERROR_INTERRUPTED, "the stage was interrupted");
        TRY(part->next < t->members[LEADER].end ? compute(t, err) : await_sums(t, err));
    }
    *report = t->report;
    report->exchanged_bytes += part->sent_bytes;
    return DROVER_OK;
}
