/* What passes between workers: who may link to whom, and the relay for those who cannot. */
#include "coordinator/server/service_state.h"

#include <stdio.h>

#include "common/text.h"

/* A worker in a team attaches every second. */
#define ATTACHED_MS 3000
/* A circle is all who work on one job, and so may talk to each other. */
#define MAX_CIRCLE (CORE_MAX_HELPERS + 1)

void links_take_hello(worker_session *session, const return_address *from, const Drover__Hello *hello) {
    peer_card *card = &session->listener.card;
    session->listener.id = session->id;
    if (!peer_read(hello->peer, card))
        return;
    snprintf(card->name, sizeof card->name, "%s", session->info->name);
    if (card->host[0] || !from->host)
        return;
    const char *host = from->host + (text_starts_with(from->host, "::ffff:") ? strlen("::ffff:") : 0);
    /* Seen on loopback, it is on this machine, which the others know by their own join files. */
    if (!text_starts_with(host, "127.") && strcmp(host, "::1") != 0)
        snprintf(card->host, sizeof card->host, "%s", host);
}

void links_describe(service *self, const worker_session *session, Drover__WorkerStatus *status,
                    arena *memory) {
    const peer_card *card = &session->listener.card;
    if (card->port) {
        net_address address = {.port = card->port};
        char text[ADDRESS_TEXT_BYTES];
        snprintf(address.host, sizeof address.host, "%s", card->host[0] ? card->host : session->info->host);
        address_format(&address, text);
        status->peer_address = arena_strdup(memory, text);
        status->unreachable = self->time.now_ms < session->listener.shunned_until_ms;
    }
    if (self->time.now_ms - session->attached_ms < ATTACHED_MS) {
        status->peers_linked = session->peers_linked;
        status->peers_relayed = session->peers_relayed;
    }
}

static Drover__Peer *make_peer(service *self, const peer_card *card) {
    Drover__Peer *peer = service_array(self, 1, sizeof *peer);
    if (peer)
        *peer = peer_write(card);
    return peer;
}

/* ---- Teams ---- */

static Drover__Contact *make_contact(service *self, const worker_session *session,
                                     const core_attempt_view *other) {
    Drover__Contact *contact = service_need(self, CODEC_NEW(&self->scratch, Contact, contact));
    if (!contact)
        return NULL;
    const peer_card *card = &session_find(self, other->session)->listener.card;
    contact->attempt = other->id;
    contact->peer = card->port && session->listener.card.port ? make_peer(self, card) : NULL;
    return contact;
}

Drover__Team *links_make_team(service *self, const worker_session *session, uint64_t attempt) {
    core_attempt_view circle[MAX_CIRCLE];
    size_t count = core_view_team(self->core, session->id, attempt, circle);
    Drover__Team *team = count > 0 ? service_need(self, CODEC_NEW(&self->scratch, Team, team)) : NULL;
    if (!team || !(team->helpers = service_array(self, count, sizeof *team->helpers)) ||
        !(team->contacts = (Drover__Contact **)service_array(self, count, sizeof(void *))))
        return NULL;
    team->leader = circle[0].id;
    team->member = attempt;
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && !circle[i].captain)
            team->helpers[team->n_helpers++] = circle[i].id;
        if (circle[i].id != attempt &&
            !(team->contacts[team->n_contacts++] = make_contact(self, session, &circle[i])))
            return NULL;
    }
    return team;
}

void links_introduce(service *self, const worker_session *session, uint64_t attempt) {
    core_attempt_view circle[MAX_CIRCLE];
    size_t count = core_view_team(self->core, session->id, attempt, circle);
    for (size_t i = 0; count > 1 && i < count; i++)
        orders_add_team(self, session_find(self, circle[i].session), circle[i].id);
}

void links_repeat_teams(service *self, worker_session *session) {
    core_attempt_view running, circle[MAX_CIRCLE];
    for (uint32_t slot = 0; slot == 0 || (slot < session->info->slots && slot < CORE_MAX_SLOTS); slot++)
        if (core_view_slot(self->core, session->id, slot, &running) &&
            core_view_team(self->core, session->id, running.id, circle) > 1)
            orders_add_team(self, session, running.id);
}

/* ---- The relay ---- */

void on_attach(service *self, const return_address *from, const Drover__Envelope *message) {
    worker_session *session = session_of_sender(self, message);
    if (session) {
        session->bulk_peer = from->peer;
        session->has_bulk_peer = true;
        session->attached_ms = self->time.now_ms;
        session->peers_linked = message->attach->linked;
        session->peers_relayed = message->attach->relayed;
    }
}

static uint64_t stream_number(uint64_t from, uint64_t to) {
    return from * 0x9e3779b97f4a7c15ULL + to;
}

void on_relay(service *self, const return_address *from, const Drover__Envelope *message) {
    Drover__Relay *relay = message->relay;
    core_attempt_view circle[MAX_CIRCLE];
    size_t count =
        session_of_sender(self, message) ? core_view_team(self->core, from->session, relay->from, circle) : 0;
    for (size_t i = 0; i < count; i++) {
        if (circle[i].id != relay->to || relay->to == relay->from)
            continue;
        /* A sender that gets no receipt falls back to the free window by itself. */
        if (relay->payload.len > 0)
            windows_grant(&self->windows, stream_number(relay->from, relay->to), relay->payload.len, false,
                          self->time.now_ms);
        else
            relay->window = windows_granted(&self->windows, stream_number(relay->to, relay->from));
        const worker_session *member = session_find(self, circle[i].session);
        return_address to = {.peer = member->has_bulk_peer ? member->bulk_peer : member->peer,
                             .session = member->id};
        service_send(self, &to, ENVELOPE(RELAY, relay, relay));
    }
}

/* ---- Blobs ---- */

static void send_pass(service *self, const swarm_worker *source, const peer_card *taker, Drover__Blob *blob) {
    Drover__Pass pass = DROVER__PASS__INIT;
    pass.key = peer_write(taker).key;
    pass.blob = blob;
    return_address to = {.peer = session_find(self, source->id)->peer, .session = source->id};
    service_send(self, &to, ENVELOPE(PASS, pass, &pass));
}

void on_find_source(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__SourceRequest *request = message->find_source;
    if (!request->blob) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT, "the search for a source needs a blob");
        return;
    }
    Drover__SourceReply reply = DROVER__SOURCE_REPLY__INIT;
    worker_session *session = session_find(self, message->session);
    const swarm_worker *source = NULL;
    if (session && session->joined && session->listener.card.port)
        source =
            swarms_advise(&self->swarms, &session->listener, request, self->time.now_ms, &reply.generation);
    if (source) {
        send_pass(self, source, &session->listener.card, request->blob);
        reply.peer = make_peer(self, &source->card);
    }
    service_send(self, from, ENVELOPE(SOURCE, source, &reply));
}
