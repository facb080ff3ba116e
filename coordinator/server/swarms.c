#include "coordinator/server/swarms.h"

#include <stdlib.h>

#include "coordinator/core/id_map.h"
#include "proto/codec.h"

/* A second taker halves a source's rate, while each link of a chain adds only a chunk's time. So a chain
 * forks when it is this long. */
#define TAKER_COST 64
/* With less time left than this, another source is not worth the change. */
#define WORTH_MOVING_S 2.0
#define MOST_COMPLAINTS 2
/* A source that is behind will do if it soon catches up. A member that cannot pass the blob on waits longer
 * for one, and so leaves the front of the chain to those who can. */
#define CATCH_UP_S 2.0
#define LONG_CATCH_UP_S 10.0

typedef struct member {
    swarm_worker *worker;
    struct member *source; /* NULL: the coordinator */
    uint64_t have;
    int64_t heard_ms;
    int64_t since_ms; /* its rate is being measured from these two */
    uint64_t since_have;
    /* It was at one end of a slow link, and has not been cleared. Either keeps it from being a source. */
    bool slow_to_take, slow_to_give;
    struct member *accused; /* the other end of its last slow link, until a new source settles the matter */
    bool on_trial;          /* that is still to come */
    double slow_rate;       /* of that link */
    uint32_t complaints;
    uint32_t takers; /* as last counted */
} member;

typedef struct {
    hash256 hash;
    uint64_t size;
    uint32_t generation;
    id_map members;
    int64_t used_ms;
    double best_rate; /* of any member, in bytes a second */
    bool compared;    /* a second link has had its chance to set that */
} swarm;

static member *member_at(const swarm *s, size_t index) {
    return s->members.entries[index].value;
}

static void remove_member(swarm *s, member *gone) {
    for (size_t i = 0; i < s->members.count; i++) {
        member *m = member_at(s, i);
        m->source = m->source == gone ? NULL : m->source;
        m->accused = m->accused == gone ? NULL : m->accused;
    }
    id_map_remove(&s->members, gone->worker->id);
    free(gone);
}

static void remove_members(swarm *s) {
    for (size_t i = 0; i < s->members.count; i++)
        free(member_at(s, i));
    id_map_free(&s->members);
}

/* Blobs that only one worker has wanted, such as checkpoints, make way first. */
static bool matters_less(const swarm *a, const swarm *b) {
    return (a->members.count > 1) != (b->members.count > 1) ? b->members.count > 1 : a->used_ms < b->used_ms;
}

static swarm *need_swarm(swarm_set *set, const Drover__Blob *blob) {
    hash256 hash = codec_blob_hash(blob);
    swarm *room = NULL;
    BUFFER_EACH (swarm, s, &set->swarms) {
        if (s->size == blob->size && hash_equal(&s->hash, &hash))
            return s;
        room = !room || matters_less(s, room) ? s : room;
    }
    if (BUFFER_COUNT(&set->swarms, swarm) < SWARMS_MAX)
        room = BUFFER_PUSH(&set->swarms, swarm);
    if (room) {
        remove_members(room);
        *room = (swarm){hash, blob->size, .generation = 1};
    }
    return room;
}

static member *need_member(swarm *s, swarm_worker *worker) {
    member *m = id_map_get(&s->members, worker->id);
    if (m)
        return m;
    if (!(m = calloc(1, sizeof *m)) || !id_map_put(&s->members, worker->id, m)) {
        free(m);
        return NULL;
    }
    *m = (member){worker, .heard_ms = INT64_MIN / 2};
    return m;
}

/* ---- Choosing ---- */

static bool is_fetching(const swarm *s, const member *m, int64_t now_ms) {
    return m->have < s->size && now_ms - m->heard_ms < SWARM_SILENT_MS;
}

static bool can_give(const swarm *s, const member *m, int64_t now_ms) {
    return !m->slow_to_take && !m->slow_to_give && now_ms >= m->worker->shunned_until_ms &&
           (m->have == s->size || is_fetching(s, m, now_ms));
}

/* The links between it and the head of its chain, or SIZE_MAX if `taker` is among them. */
static size_t depth_of(const member *m, const member *taker) {
    size_t depth = 0;
    for (; m != taker && m->source; m = m->source)
        depth++;
    return m == taker ? SIZE_MAX : depth;
}

/* One that has proved slow to take uses little of its source, and one that is slow to give makes way, so
 * neither counts. Returns the number of suspects. */
static size_t count_takers(swarm *s, int64_t now_ms) {
    size_t suspects = 0;
    for (size_t i = 0; i < s->members.count; i++)
        member_at(s, i)->takers = 0;
    for (size_t i = 0; i < s->members.count; i++) {
        member *m = member_at(s, i);
        suspects += m->slow_to_take || m->slow_to_give;
        if (m->source && !m->slow_to_give && (!m->slow_to_take || m->on_trial) && is_fetching(s, m, now_ms))
            m->source->takers++;
    }
    return suspects;
}

static member *choose_source(swarm *s, const member *taker, int64_t now_ms) {
    double margin = s->best_rate * (taker->slow_to_give ? LONG_CATCH_UP_S : CATCH_UP_S);
    member *best = NULL;
    size_t best_cost = SIZE_MAX;
    count_takers(s, now_ms);
    for (size_t i = 0; i < s->members.count; i++) {
        member *m = member_at(s, i);
        size_t cost = (size_t)m->takers * TAKER_COST;
        if (cost >= best_cost || !can_give(s, m, now_ms) || (double)m->have + margin < (double)taker->have)
            continue;
        size_t depth = depth_of(m, taker);
        if (depth < best_cost - cost) {
            best = m;
            best_cost = cost + depth;
        }
    }
    return best;
}

static void start_measuring(member *m, int64_t now_ms) {
    m->since_ms = now_ms;
    m->since_have = m->have;
}

/* Returns whether it has another source now. */
static bool place(swarm *s, member *m, int64_t now_ms) {
    member *before = m->source;
    m->source = NULL;
    m->source = choose_source(s, m, now_ms);
    if (before && can_give(s, before, now_ms) && (!m->source || m->source->takers >= before->takers))
        m->source = before;
    if (m->source != before)
        start_measuring(m, now_ms);
    return m->source != before;
}

/* ---- Slow links ---- */

/* A member that lags behind its source is at a slow link, but which end is at fault? Both leave the chain,
 * and the member's rate from its next source tells. Until two links have been measured there is no telling
 * what is slow, either, so the first is treated so once: that costs no byte, since the two only change
 * places. The limits keep a busy network from making suspects of all. */
static void complain_if_slow(swarm *s, member *m, double rate, int64_t now_ms) {
    size_t suspects = count_takers(s, now_ms);
    uint32_t sharers = m->source ? m->source->takers : 1;
    if ((sharers > 1 && place(s, m, now_ms)) || (s->compared && 2 * rate * sharers >= s->best_rate) ||
        m->complaints == MOST_COMPLAINTS || suspects >= 2 + s->members.count / 4 ||
        (!m->source && !m->takers))
        return;
    s->compared = m->slow_to_take = m->on_trial = true;
    m->complaints++;
    m->slow_rate = rate;
    if ((m->accused = m->source))
        m->accused->slow_to_give = true;
}

static void settle_complaint(swarm *s, member *m, double rate, int64_t now_ms) {
    count_takers(s, now_ms);
    rate *= m->source ? m->source->takers + !m->on_trial : 1;
    m->on_trial = false;
    if (m->accused && rate < 2 * m->slow_rate)
        m->accused->slow_to_give = false;
    m->accused = NULL;
    m->slow_to_take = 2 * rate < s->best_rate;
}

/* No progress at all is for the member to report, as trouble. */
static void measure(swarm *s, member *m, int64_t now_ms) {
    if (now_ms - m->since_ms < SWARM_MEASURE_MS || m->have == m->since_have)
        return;
    double rate = (double)(m->have - m->since_have) * 1000 / (double)(now_ms - m->since_ms);
    start_measuring(m, now_ms);
    s->best_rate = rate > s->best_rate ? rate : s->best_rate;
    bool lags = !m->source || m->source->have == s->size ||
                (double)m->source->have > (double)m->have + s->best_rate * SWARM_MEASURE_MS / 2000;
    if (m->slow_to_take && (lags || 2 * rate >= s->best_rate))
        settle_complaint(s, m, rate, now_ms);
    else if (!m->slow_to_take && lags && (double)(s->size - m->have) >= rate * WORTH_MOVING_S)
        complain_if_slow(s, m, rate, now_ms);
}

static void note_progress(swarm *s, member *m, uint64_t have, int64_t now_ms) {
    bool goes_on = is_fetching(s, m, now_ms) && have >= m->have;
    m->have = have;
    m->heard_ms = now_ms;
    if (!goes_on) {
        m->source = NULL;
        start_measuring(m, now_ms);
    } else if (have < s->size) {
        measure(s, m, now_ms);
    } else {
        /* It may have been quicker than a measurement. Its own downlink no longer matters. */
        double rate =
            (double)(have - m->since_have) * 1000 / ((double)(now_ms - m->since_ms) + SWARM_MEASURE_MS / 4.0);
        s->best_rate = rate > s->best_rate ? rate : s->best_rate;
        m->slow_to_take = false;
        m->source = NULL;
    }
}

static void note_trouble(swarm *s, const Drover__SourceRequest *request, int64_t now_ms) {
    curve_key key;
    /* Nobody can tell whose bytes were bad, and they have gone down the chain, so every copy is in doubt. */
    if (request->trouble == DROVER__SOURCE_REQUEST__TROUBLE__CORRUPT &&
        request->generation == s->generation) {
        remove_members(s);
        s->generation += s->generation < UINT32_MAX;
    }
    for (size_t i = 0; request->trouble && peer_read_key(request->source, &key) && i < s->members.count;
         i++) {
        member *source = member_at(s, i);
        if (!key_equal(&source->worker->card.key, &key))
            continue;
        if (request->trouble == DROVER__SOURCE_REQUEST__TROUBLE__SILENT)
            source->worker->shunned_until_ms = now_ms + SWARM_SHUN_MS;
        else if (request->trouble == DROVER__SOURCE_REQUEST__TROUBLE__LACKING)
            remove_member(s, source);
        return;
    }
}

const swarm_worker *swarms_advise(swarm_set *set, swarm_worker *asker, const Drover__SourceRequest *request,
                                  int64_t now_ms, uint32_t *generation) {
    *generation = request->generation;
    swarm *s = need_swarm(set, request->blob);
    if (!s)
        return NULL;
    s->used_ms = now_ms;
    /* The workers remember it across a restart of the coordinator. */
    s->generation = request->generation > s->generation ? request->generation : s->generation;
    note_trouble(s, request, now_ms);
    *generation = s->generation;
    member *m = need_member(s, asker);
    if (!m)
        return NULL;
    bool whole = request->have >= s->size && request->trouble == DROVER__SOURCE_REQUEST__TROUBLE__NONE;
    bool doubtful = request->have >= s->size || (request->generation && request->generation < s->generation);
    note_progress(s, m, whole ? s->size : doubtful ? 0 : request->have, now_ms);
    if (!whole && (!m->source || m->slow_to_give || !can_give(s, m->source, now_ms)))
        place(s, m, now_ms);
    return m->source ? m->source->worker : NULL;
}

void swarms_forget(swarm_set *set, const swarm_worker *worker) {
    BUFFER_EACH (swarm, s, &set->swarms) {
        member *m = id_map_get(&s->members, worker->id);
        if (m)
            remove_member(s, m);
    }
}

void swarms_free(swarm_set *set) {
    BUFFER_EACH (swarm, s, &set->swarms)
        remove_members(s);
    buffer_free(&set->swarms);
}
