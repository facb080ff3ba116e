#include "proto/blobs/sources.h"

#include "common/clock.h"
#include "common/log.h"

#define TELL_MS 500
/* A worker that is itself waiting for the bytes says so, and is given longer. */
#define SILENT_MS 2500
#define STARVED_MS 15000
/* After this many silent sources in a row the fault is likely here, as with a firewall. */
#define MOST_SILENT_SOURCES 3
#define ALONE_MS 300000
/* The first time, all start again from the coordinator's copy. The second time, each does so alone. */
#define MOST_CORRUPTIONS 2

static bool is_same(const peer_card *a, const peer_card *b) {
    return a->port == b->port && (!a->port || key_equal(&a->key, &b->key));
}

static void take_advice(void *context, const Drover__Envelope *answer) {
    blob_sources *self = context;
    peer_card named;
    if (answer->body_case != DROVER__ENVELOPE__BODY_SOURCE)
        return;
    peer_read(answer->source->peer, &named);
    self->outdated = !is_same(&named, &self->source) || answer->source->generation > self->generation;
}

void sources_begin(blob_sources *self, blob_client *client, const blob_item *item) {
    *self = (blob_sources){client, item->blob,
                           .advised = item->shared && client->options.sharing &&
                                      clock_now_ms() >= client->alone_until_ms};
    client->take_aside = take_advice;
    client->aside_context = self;
}

static void hang_up(blob_sources *self) {
    if (self->away && self->away->link)
        transport_link_redial(self->away->link); /* which drops what it has queued */
    blob_client_close(self->away);
    self->away = NULL;
}

void sources_end(blob_sources *self) {
    hang_up(self);
    self->home->take_aside = NULL;
}

static Drover__Envelope make_request(const blob_sources *self, uint64_t have, Drover__SourceRequest *body) {
    drover__source_request__init(body);
    body->blob = (Drover__Blob *)self->blob;
    body->have = have;
    body->generation = self->generation;
    body->trouble = self->trouble;
    if (self->source.port)
        body->source = peer_write(&self->source).key;
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.session = self->home->options.sharing->session;
    request.body_case = DROVER__ENVELOPE__BODY_FIND_SOURCE;
    request.find_source = body;
    return request;
}

static void tell(blob_sources *self, uint64_t have) {
    Drover__SourceRequest body;
    Drover__Envelope request = make_request(self, have, &body);
    transfer_tell(self->home, &request);
    self->told_ms = clock_now_ms();
}

static bool watch(void *context, uint64_t done_bytes) {
    blob_sources *self = context;
    int64_t now_ms = clock_now_ms();
    if (done_bytes > self->had) {
        self->home->shared_bytes += self->away ? done_bytes - self->had : 0;
        self->home->silent_sources = self->away ? 0 : self->home->silent_sources;
        self->had = done_bytes;
        self->grown_ms = now_ms;
    }
    if (done_bytes == self->blob->size)
        return true;
    if (now_ms - self->told_ms >= TELL_MS)
        tell(self, done_bytes);
    if (self->away)
        transfer_idle(self->home);
    if (self->away && now_ms - self->grown_ms > STARVED_MS)
        self->trouble = DROVER__SOURCE_REQUEST__TROUBLE__SILENT;
    return !self->outdated && !self->trouble;
}

static drover_status ask(blob_sources *self, uint64_t *have, drover_error *err) {
    Drover__SourceRequest body;
    Drover__Envelope request = make_request(self, *have, &body);
    const Drover__Envelope *reply;
    transfer t = transfer_begin(self->home, self->blob->size);
    TRY(transfer_call(&t, &request, 0, DROVER__ENVELOPE__BODY_SOURCE, &reply, err));
    if (reply->source->generation > self->generation) {
        *have = self->generation ? 0 : *have;
        self->generation = reply->source->generation;
    }
    peer_read(reply->source->peer, &self->source);
    return DROVER_OK;
}

drover_status sources_next(blob_sources *self, uint64_t have, transfer *t, drover_error *err) {
    hang_up(self);
    if (self->advised)
        TRY(ask(self, &have, err));
    self->advised &= self->corruptions < MOST_CORRUPTIONS && clock_now_ms() >= self->home->alone_until_ms;
    self->trouble = DROVER__SOURCE_REQUEST__TROUBLE__NONE;
    self->outdated = false;
    self->had = have;
    self->told_ms = self->grown_ms = clock_now_ms();
    if (self->advised && self->source.port) {
        const blob_client_options *usual = &self->home->options;
        join_file join = peer_join(&self->source, usual->sharing->keys, &self->home->join.address);
        TRY(blob_client_open(&join,
                             &(blob_client_options){SILENT_MS, usual->progress, .context = usual->context},
                             &self->away, err));
        self->away->dials_a_worker = true;
    }
    *t = transfer_begin(self->away ? self->away : self->home, self->blob->size);
    t->done = have;
    t->watch = self->advised ? watch : NULL;
    t->watch_context = self;
    return DROVER_OK;
}

drover_status sources_settle(blob_sources *self, const transfer *t, drover_status status) {
    if (status == DROVER_ERROR_INTERRUPTED && self->advised && self->outdated)
        return DROVER_OK;
    bool its_fault = status == DROVER_ERROR_NETWORK || status == DROVER_ERROR_INPUT || self->trouble;
    if (!self->away || !its_fault)
        return status;
    self->trouble =
        t->lacking ? DROVER__SOURCE_REQUEST__TROUBLE__LACKING : DROVER__SOURCE_REQUEST__TROUBLE__SILENT;
    if (t->lacking)
        return DROVER_OK;
    log_info("cannot fetch from worker %s; trying elsewhere", self->source.name);
    if (++self->home->silent_sources == MOST_SILENT_SOURCES) {
        self->home->silent_sources = 0;
        self->home->alone_until_ms = clock_now_ms() + ALONE_MS;
    }
    return DROVER_OK;
}

void sources_report(blob_sources *self, bool sound) {
    self->corruptions += !sound;
    self->trouble = sound ? DROVER__SOURCE_REQUEST__TROUBLE__NONE : DROVER__SOURCE_REQUEST__TROUBLE__CORRUPT;
    if (self->advised && sound)
        tell(self, self->blob->size);
}
