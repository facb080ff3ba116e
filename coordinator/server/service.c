/* Batches: who may send what, and the order of committing and sending. */
#include "coordinator/server/service_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/server/history.h"

#define HEARTBEATS_PER_LEASE 10
#define FULL_OUTBOX_BYTES ((size_t)4 << 20)
/* A longer answer would not fit in a frame, or on a slow link would be asked for again before it had come. */
#define ENCLOSE_BYTES ((size_t)512 << 10)

/* In the outbox, each is followed by its bytes. */
typedef struct {
    transport_peer peer;
    size_t size;
} outbox_entry;

bool service_check(service *self, bool allocated) {
    if (!allocated) {
        drover_error err;
        (void)error_memory(&err);
        store_fail(self->store, &err);
    }
    return allocated;
}

void *service_need(service *self, void *memory) {
    service_check(self, memory != NULL);
    return memory;
}

void service_damaged(service *self, uint64_t run) {
    drover_error err;
    (void)error_input(&err, "the state of run %llu in %s is damaged", (unsigned long long)run,
                      self->options.state_dir);
    store_fail(self->store, &err);
}

void *service_array(service *self, size_t count, size_t item_size) {
    return service_need(self, arena_array(&self->scratch, count, item_size));
}

store_bytes service_pack(service *self, const ProtobufCMessage *message) {
    uint8_t *data = message ? service_array(self, protobuf_c_message_get_packed_size(message), 1) : NULL;
    return (store_bytes){data, data ? protobuf_c_message_pack(message, data) : 0};
}

void *service_unpack(service *self, const ProtobufCMessageDescriptor *type, store_bytes bytes,
                     arena *memory) {
    if (!bytes.data)
        return NULL;
    drover_error err;
    void *message = codec_unpack_stored(type, bytes.data, bytes.size, memory, &err);
    if (!message) {
        error_prepend(&err, "cannot read the state in %s", self->options.state_dir);
        store_fail(self->store, &err);
    }
    return message;
}

static void queue_message(service *self, const return_address *to, Drover__Envelope *envelope) {
    envelope->version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    envelope->request = to->request;
    envelope->epoch = self->epoch;
    envelope->session = to->session;
    envelope->window = to->window;
    outbox_entry entry = {to->peer, drover__envelope__get_packed_size(envelope)};
    if (service_check(self, buffer_reserve(&self->outbox, sizeof entry + entry.size))) {
        buffer_append(&self->outbox, &entry, sizeof entry);
        uint8_t *end = (uint8_t *)self->outbox.data + self->outbox.size;
        buffer_resize(&self->outbox, self->outbox.size + drover__envelope__pack(envelope, end));
    }
}

void service_send(service *self, const return_address *to, Drover__Envelope *envelope) {
    Drover__Blob *blob;
    drover_error err;
    if (!to->client || envelope->body_case == DROVER__ENVELOPE__BODY_BLOB_CHUNK ||
        envelope->body_case == DROVER__ENVELOPE__BODY_BUNDLE ||
        drover__envelope__get_packed_size(envelope) < ENCLOSE_BYTES) {
        queue_message(self, to, envelope);
        return;
    }
    store_bytes bytes = service_pack(self, &envelope->base);
    /* On a full disk, a frame may still hold it. */
    bool enclosed = bytes.data && blob_store_put(self->options.blobs, bytes.data, bytes.size, &self->scratch,
                                                 &blob, &err) == DROVER_OK;
    queue_message(self, to, enclosed ? ENVELOPE(ENCLOSURE, enclosure, blob) : envelope);
}

void service_refuse(service *self, const return_address *to, Drover__Refusal__Code code, const char *format,
                    ...) {
    char text[sizeof((drover_error *)NULL)->message];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    Drover__Refusal refusal = DROVER__REFUSAL__INIT;
    refusal.code = code;
    refusal.message = text;
    service_send(self, to, ENVELOPE(REFUSAL, refusal, &refusal));
}

typedef struct {
    Drover__Envelope__BodyCase body;
    key_role role; /* KEY_ROLE_NONE: either */
    void (*handle)(service *self, const return_address *from, const Drover__Envelope *message);
} route;

static const route routes[] = {
    {DROVER__ENVELOPE__BODY_REPORT, KEY_ROLE_WORKER, on_report},
    {DROVER__ENVELOPE__BODY_HELLO, KEY_ROLE_WORKER, on_hello},
    {DROVER__ENVELOPE__BODY_ATTACH, KEY_ROLE_WORKER, on_attach},
    {DROVER__ENVELOPE__BODY_RELAY, KEY_ROLE_WORKER, on_relay},
    {DROVER__ENVELOPE__BODY_FIND_SOURCE, KEY_ROLE_WORKER, on_find_source},
    {DROVER__ENVELOPE__BODY_BLOB_GET, KEY_ROLE_NONE, on_blob_get},
    {DROVER__ENVELOPE__BODY_BLOB_PUT, KEY_ROLE_NONE, on_blob_put},
    {DROVER__ENVELOPE__BODY_BUNDLE_GET, KEY_ROLE_NONE, on_bundle_get},
    {DROVER__ENVELOPE__BODY_BUNDLE, KEY_ROLE_NONE, on_bundle},
    {DROVER__ENVELOPE__BODY_SUBMIT, KEY_ROLE_CLIENT, on_submit},
    {DROVER__ENVELOPE__BODY_STATUS, KEY_ROLE_CLIENT, on_status},
    {DROVER__ENVELOPE__BODY_WORKERS, KEY_ROLE_CLIENT, on_workers},
    {DROVER__ENVELOPE__BODY_LOGS, KEY_ROLE_CLIENT, on_logs},
    {DROVER__ENVELOPE__BODY_FETCH, KEY_ROLE_CLIENT, on_fetch},
    {DROVER__ENVELOPE__BODY_CANCEL, KEY_ROLE_CLIENT, on_cancel},
    {DROVER__ENVELOPE__BODY_RETRY, KEY_ROLE_CLIENT, on_retry},
    {DROVER__ENVELOPE__BODY_GC, KEY_ROLE_CLIENT, on_gc},
    {DROVER__ENVELOPE__BODY_ROTATE, KEY_ROLE_CLIENT, on_rotate},
    {DROVER__ENVELOPE__BODY_DRAIN, KEY_ROLE_CLIENT, on_drain},
    {DROVER__ENVELOPE__BODY_BACKUP, KEY_ROLE_CLIENT, on_backup},
    {DROVER__ENVELOPE__BODY_HISTORY, KEY_ROLE_CLIENT, on_history},
};

static void dispatch(service *self, const return_address *from, key_role role,
                     const Drover__Envelope *message) {
    for (const route *way = routes; way < routes + ARRAY_COUNT(routes); way++) {
        if (way->body != message->body_case)
            continue;
        if (way->role != KEY_ROLE_NONE && way->role != role) {
            service_refuse(self, from, DROVER__REFUSAL__CODE__KEY, "a %s's key may not do this: use %s.join",
                           key_role_name(role), key_role_name(way->role));
        } else {
            way->handle(self, from, message);
        }
        return;
    }
    service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT, "a coordinator takes no such message");
}

static void open_enclosure(service *self, const return_address *from, const Drover__Blob *blob) {
    drover_error err;
    (void)error_input(&err, "a request may take at most %d bytes", DROVER__BLOB_LIMITS__ENCLOSURE_BYTES);
    buffer bytes = {0};
    const Drover__Envelope *message =
        blob->size <= DROVER__BLOB_LIMITS__ENCLOSURE_BYTES &&
                blob_store_read(self->options.blobs, blob, &bytes, &err) == DROVER_OK
            ? codec_unpack(&drover__envelope__descriptor, bytes.data, bytes.size, &self->scratch, &err)
            : NULL;
    buffer_free(&bytes);
    if (message)
        dispatch(self, from, KEY_ROLE_CLIENT, message);
    else
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT, "%s", err.message);
}

static void receive(service *self, const transport_message *raw) {
    drover_error err;
    drover_error unused;
    return_address from = {.peer = raw->peer, .client = raw->role == KEY_ROLE_CLIENT, .host = raw->host};
    uint32_t version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    const Drover__Envelope *message =
        codec_unpack(&drover__envelope__descriptor, raw->data, raw->size, &self->scratch, &err);
    const Drover__Preamble *head =
        message ? NULL
                : codec_unpack(&drover__preamble__descriptor, raw->data, raw->size, &self->scratch, &unused);
    if (message || head) {
        version = message ? message->version : head->version;
        from.request = message ? message->request : head->request;
        from.session = message ? message->session : 0;
    }
    if (raw->role == KEY_ROLE_NONE) {
        service_refuse(self, &from, DROVER__REFUSAL__CODE__KEY,
                       "this key has been revoked: get the coordinator's new join file");
    } else if (version != DROVER__PROTOCOL__PROTOCOL_VERSION) {
        service_refuse(
            self, &from, DROVER__REFUSAL__CODE__VERSION,
            "the coordinator speaks protocol version %d, and this program version %u: upgrade Drover on "
            "%s machine",
            DROVER__PROTOCOL__PROTOCOL_VERSION, version,
            version < DROVER__PROTOCOL__PROTOCOL_VERSION ? "this" : "the coordinator's");
    } else if (!message) {
        service_refuse(self, &from, DROVER__REFUSAL__CODE__INPUT, "%s", err.message);
    } else if (message->body_case == DROVER__ENVELOPE__BODY_ENCLOSURE && from.client) {
        open_enclosure(self, &from, message->enclosure);
    } else {
        from.window = transfers_grant_window(self, &from.peer, message);
        dispatch(self, &from, raw->role, message);
    }
}

static void clear_scratch(service *self) {
    service_check(self, !self->scratch.failed);
    arena_free(&self->scratch);
}

void service_receive(service *self, const transport_message *message) {
    if (!store_failed(self->store)) {
        receive(self, message);
        clear_scratch(self);
    }
}

void service_begin(service *self, service_time time) {
    self->time = time;
}

bool service_batch_is_full(const service *self) {
    return self->outbox.size >= FULL_OUTBOX_BYTES;
}

static void send_outbox(service *self) {
    for (size_t at = 0; at < self->outbox.size;) {
        outbox_entry entry;
        memcpy(&entry, self->outbox.data + at, sizeof entry);
        self->options.send(self->options.user, &entry.peer, self->outbox.data + at + sizeof entry,
                           entry.size);
        at += sizeof entry + entry.size;
    }
    if (self->outbox.capacity > 4 * FULL_OUTBOX_BYTES)
        buffer_free(&self->outbox);
    else if (self->outbox.size > 0)
        buffer_resize(&self->outbox, 0);
}

drover_status service_end(service *self, int64_t *deadline_ms, drover_error *err) {
    do {
        self->has_new_round = false;
        service_step(self, (core_event){.kind = CORE_TICK});
    } while (self->has_new_round);
    int64_t status_due_ms = status_answer_held(self);
    *deadline_ms = status_due_ms < self->effects.deadline_ms ? status_due_ms : self->effects.deadline_ms;
    for (size_t i = 0; i < self->sessions.count; i++) {
        worker_session *session = self->sessions.entries[i].value;
        if (session->has_orders) {
            orders_send(self, session);
            clear_scratch(self);
        }
    }
    clear_scratch(self);

    TRY(store_commit(self->store, err));
    if (self->keys_changed) {
        self->keys_changed = false;
        TRY(self->options.keys_changed(self->options.user, err));
    }
    bool copying = backup_advance(self);
    if (gc_advance(self) || copying)
        *deadline_ms = self->time.now_ms;
    clear_scratch(self);
    send_outbox(self);
    tasks_start(self);
    return DROVER_OK;
}

/* Somewhere among 2^62 numbers, above those of version 1, which counted from the epoch. */
static uint64_t first_attempts(uint64_t random) {
    return ((uint64_t)1 << 61) + (random >> 2);
}

static void take_up_runs(service *self) {
    size_t count;
    const store_run *runs = store_read_runs(self->store, 0, &self->scratch, &count);
    for (size_t i = 0; i < count; i++)
        if (runs[i].state == STORE_RUN_RUNNING)
            run_load(self, &runs[i]);
        else
            outputs_resume(self, &runs[i]);
    for (size_t i = self->sessions.count; self->options.local && i-- > 0;)
        service_step(self, (core_event){.kind = CORE_LEAVE, .session = self->sessions.entries[i].id});
}

drover_status service_open(const service_options *options, service_time time, service **opened,
                           drover_error *err) {
    service *self = calloc(1, sizeof *self);
    if (!self)
        return error_memory(err);
    self->options = *options;
    self->store = options->store;
    self->time = time;
    self->heartbeat_ms = options->lease_ms / HEARTBEATS_PER_LEASE;
    self->epoch = (uint64_t)store_read_setting(self->store, "epoch") + 1;
    self->core = core_new(&(core_config){.last_attempt = first_attempts(options->random),
                                         .lease_ms = options->lease_ms,
                                         .heartbeat_ms = self->heartbeat_ms,
                                         .paused = options->local});
    if (!self->core) {
        free(self);
        return error_memory(err);
    }
    store_write_setting(self->store, "epoch", (int64_t)self->epoch);
    take_up_runs(self);
    history_catch_up(self);
    *opened = self;
    return DROVER_OK;
}

void service_close(service *self) {
    if (!self)
        return;
    while (self->sessions.count > 0)
        session_remove(self, self->sessions.entries[self->sessions.count - 1].value);
    id_map_free(&self->sessions);
    swarms_free(&self->swarms);
    windows_free(&self->windows);
    tasks_free(self);
    gc_free(self);
    backup_free(self);
    core_free(self->core);
    free(self->effects.items);
    buffer_free(&self->held_requests);
    buffer_free(&self->outbox);
    buffer_free(&self->unused_blobs);
    arena_free(&self->scratch);
    free(self);
}
