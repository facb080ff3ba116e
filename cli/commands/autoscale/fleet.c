#include "cli/commands/autoscale/fleet.h"

#define FIRST_PAUSE_MS 5000
#define LONGEST_PAUSE_MS 600000
#define PROOF_MS 60000  /* busy for this long, a worker has proved itself */
#define STALLED_LOOKS 3 /* a worker is idle for a moment between any two jobs */

typedef struct {
    uint64_t id;
    uint64_t pauses; /* the fleet's, when it was submitted */
    fleet_phase phase;
    int64_t since_ms; /* in that phase */
    bool joined, proved, seen;
} member;

void fleet_back_off(worker_fleet *fleet, int64_t now_ms) {
    int64_t pause_ms = FIRST_PAUSE_MS;
    for (uint32_t i = 0; i < fleet->failures && pause_ms < LONGEST_PAUSE_MS; i++)
        pause_ms *= 2;
    fleet->resume_ms = now_ms + (pause_ms < LONGEST_PAUSE_MS ? pause_ms : LONGEST_PAUSE_MS);
    fleet->failures++;
    fleet->pauses++;
}

static member *find_or_add(worker_fleet *fleet, uint64_t id) {
    member *members = BUFFER_ITEMS(&fleet->members, member);
    for (size_t i = 0; i < BUFFER_COUNT(&fleet->members, member); i++)
        if (members[i].id == id)
            return &members[i];
    member *added = BUFFER_PUSH(&fleet->members, member);
    if (added)
        *added = (member){.id = id, .pauses = fleet->pauses};
    return added;
}

drover_status fleet_add(worker_fleet *fleet, uint64_t id, drover_error *err) {
    return find_or_add(fleet, id) ? DROVER_OK : error_memory(err);
}

static void update(worker_fleet *fleet, member *m, const fleet_sighting *job, int64_t now_ms) {
    m->since_ms = job->phase == m->phase ? m->since_ms : now_ms;
    m->phase = job->phase;
    m->seen = true;
    /* A job that was requeued starts afresh. */
    m->joined = job->phase > FLEET_STARTED || (m->joined && job->phase != FLEET_PENDING);
    if (!m->proved && (job->succeeded || (m->phase == FLEET_BUSY && now_ms - m->since_ms >= PROOF_MS))) {
        m->proved = true;
        fleet->failures = 0;
        fleet->resume_ms = 0;
    }
}

/* A job that ends unproved has failed only if there was work for it all along: otherwise its worker left
 * because it was idle, or did the last of the work between two looks. Jobs that were submitted before the
 * last pause fail for the cause of that pause, and do not lengthen it. */
static void drop_ended(worker_fleet *fleet, const fleet_look *look, fleet_advice *advice) {
    member *members = BUFFER_ITEMS(&fleet->members, member);
    size_t count = BUFFER_COUNT(&fleet->members, member), kept = 0;
    for (size_t i = 0; i < count; i++) {
        member m = members[i];
        if (m.seen) {
            m.seen = false;
            members[kept++] = m;
        } else if (!m.proved && m.pauses == fleet->pauses && fleet->waited && look->waiting > 0) {
            fleet_back_off(fleet, look->now_ms);
            advice->failed = m.id;
        }
    }
    if (kept < count)
        buffer_resize(&fleet->members, kept * sizeof *members);
}

static uint64_t room_below(uint64_t limit, uint64_t used) {
    return limit > used ? limit - used : 0;
}

drover_status fleet_review(worker_fleet *fleet, const fleet_look *look, fleet_advice *advice,
                           drover_error *err) {
    *advice = (fleet_advice){0};
    for (size_t i = 0; i < look->job_count; i++) {
        member *m = find_or_add(fleet, look->jobs[i].id);
        if (!m)
            return error_memory(err);
        update(fleet, m, &look->jobs[i], look->now_ms);
    }
    drop_ended(fleet, look, advice);
    fleet->waited = look->waiting > 0;

    const member *members = BUFFER_ITEMS(&fleet->members, member);
    size_t count = BUFFER_COUNT(&fleet->members, member), coming = 0, on_trial = 0;
    bool idle = false;
    for (size_t i = 0; i < count; i++) {
        coming += !members[i].joined;
        on_trial += !members[i].proved;
        idle |= members[i].phase == FLEET_IDLE;
    }
    fleet->idle_looks = idle && look->waiting > 0 ? fleet->idle_looks + 1 : 0;
    advice->stalled = fleet->idle_looks == STALLED_LOOKS;
    if (idle || look->now_ms < fleet->resume_ms)
        return DROVER_OK;
    uint64_t wanted = room_below((look->waiting + look->slots - 1) / look->slots, coming);
    uint64_t room = room_below(fleet->most, count);
    if (fleet->failures > 0 && room > 0)
        room = on_trial == 0;
    advice->submit = (uint32_t)(wanted < room ? wanted : room);
    return DROVER_OK;
}

void fleet_free(worker_fleet *fleet) {
    buffer_free(&fleet->members);
}
