/* What workers are told: all that a batch has for one worker goes in as few messages as will hold it. */
#include "coordinator/server/service_state.h"

/* With one more assignment, of at most half a frame, this still fits in one. */
#define FULL_ORDERS_BYTES (TRANSPORT_MAX_MESSAGE_BYTES / 4)

static bool list_members(service *self, const core_attempt_view *captain, Drover__Assignment *assignment) {
    core_attempt_view all[CORE_MAX_HELPERS + 1];
    size_t count = core_view_team(self->core, captain->session, captain->id, all);
    assignment->n_members = captain->team_size - 1;
    assignment->members = service_array(self, assignment->n_members, sizeof *assignment->members);
    for (size_t i = 0; assignment->members && i < count; i++)
        if (all[i].captain == captain->id)
            assignment->members[all[i].place - 1] = all[i].id;
    return assignment->members != NULL;
}

/* NULL if the attempt ended later in the batch, or if the batch is spoilt. */
static Drover__Assignment *make_assignment(service *self, const worker_session *session, uint64_t id) {
    core_attempt_view attempt;
    if (!core_view_attempt(self->core, session->id, id, &attempt))
        return NULL;
    store_job_id job = {attempt.run, attempt.job};
    Drover__Assignment *assignment = service_need(self, CODEC_NEW(&self->scratch, Assignment, assignment));
    if (!assignment || !results_read_job(self, job, &assignment->job, &assignment->parents))
        return NULL;
    assignment->attempt = id;
    assignment->n_parents = assignment->job->n_parents;
    assignment->leader = attempt.captain ? 0 : attempt.leader;
    assignment->captain = attempt.captain;
    assignment->run = attempt.run;
    assignment->seal = attempt.seal;
    assignment->slot = attempt.slot;
    assignment->threads = attempt.threads;
    assignment->checkpoint =
        attempt.leader || attempt.captain ? NULL : results_read_checkpoint(self, job, NULL);
    return attempt.captain || attempt.team_size == 1 || list_members(self, &attempt, assignment) ? assignment
                                                                                                 : NULL;
}

void orders_add_team(service *self, worker_session *session, uint64_t attempt) {
    BUFFER_EACH (uint64_t, member, &session->members)
        if (*member == attempt)
            return;
    session->has_orders = true;
    buffer_append(&session->members, &attempt, sizeof attempt);
    service_check(self, !session->members.failed);
}

static void send_all(service *self, const worker_session *session) {
    return_address to = {.peer = session->peer, .request = session->last_request, .session = session->id};
    size_t assigned = BUFFER_COUNT(&session->assignments, uint64_t);
    Drover__Orders orders = DROVER__ORDERS__INIT;
    orders.n_release = BUFFER_COUNT(&session->releases, uint64_t);
    orders.release = BUFFER_ITEMS(&session->releases, uint64_t);
    orders.n_saved = BUFFER_COUNT(&session->saved, Drover__SavedCheckpoint);
    orders.saved = (Drover__SavedCheckpoint **)service_array(self, orders.n_saved, sizeof(void *));
    orders.assignments = (Drover__Assignment **)service_array(self, assigned, sizeof(void *));
    orders.teams =
        (Drover__Team **)service_array(self, BUFFER_COUNT(&session->members, uint64_t), sizeof(void *));
    if (!orders.saved || !orders.assignments || !orders.teams)
        return;
    orders.drain = session->drained;
    orders.unload = session->unload;
    for (size_t i = 0; i < orders.n_saved; i++)
        orders.saved[i] = &BUFFER_ITEMS(&session->saved, Drover__SavedCheckpoint)[i];
    size_t bytes = 0;
    for (size_t i = 0; i < assigned; i++) {
        if (bytes >= FULL_ORDERS_BYTES) {
            service_send(self, &to, ENVELOPE(ORDERS, orders, &orders));
            orders.n_release = orders.n_saved = orders.n_assignments = bytes = 0;
        }
        Drover__Assignment *assignment =
            make_assignment(self, session, BUFFER_ITEMS(&session->assignments, uint64_t)[i]);
        if (assignment) {
            orders.assignments[orders.n_assignments++] = assignment;
            bytes += i + 1 < assigned ? drover__assignment__get_packed_size(assignment) : 0;
        }
    }
    for (size_t i = 0; i < BUFFER_COUNT(&session->members, uint64_t); i++)
        if ((orders.teams[orders.n_teams] =
                 links_make_team(self, session, BUFFER_ITEMS(&session->members, uint64_t)[i])))
            orders.n_teams++;
    orders.n_suspend = BUFFER_COUNT(&session->suspensions, uint64_t);
    orders.suspend = BUFFER_ITEMS(&session->suspensions, uint64_t);
    service_send(self, &to, ENVELOPE(ORDERS, orders, &orders));
}

void orders_send(service *self, worker_session *session) {
    /* One that has not joined has no address. Its first heartbeat will put it right. */
    if (session->joined && !store_failed(self->store))
        send_all(self, session);
    orders_clear(session);
}

void orders_clear(worker_session *session) {
    session->has_orders = session->unload = false;
    buffer_free(&session->members);
    buffer_free(&session->suspensions);
    buffer_free(&session->releases);
    buffer_free(&session->assignments);
    buffer_free(&session->saved);
}
