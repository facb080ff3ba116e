#include "client/session.h"

#include <stdlib.h>
#include <string.h>

#include "client/prepare/file_hash.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "common/text.h"
#include "proto/blobs/client.h"
#include "proto/blobs/store.h"
#include "proto/transport/transport.h"

enum {
    PATIENCE_MS = 30000,
    SLOW_PATIENCE_MS = 600000, /* For a coordinator that is there, and has a large run to plan or gather. */
    RESEND_MS = 2000,
    TICK_MS = 100,
    SUSPENDED_MS = 5000, /* A tick this long means that this process was stopped, as by Ctrl-Z. */
    SUBMIT_ROUNDS = 5,
};

struct session {
    session_options options;
    join_file join;
    transport_link *link;
    blob_client *blobs; /* NULL with a local store. */
    blob_store store;
    uint64_t request;
    drover_error check_error; /* Why a transfer was told to stop. */
};

static drover_status check(const session *s, drover_error *err) {
    return s->options.check ? s->options.check(s->options.user, err) : DROVER_OK;
}

static bool check_transfer(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    (void)done_bytes, (void)total_bytes;
    session *s = context;
    return check(s, &s->check_error) == DROVER_OK;
}

static drover_status connect_session(session *s, drover_error *err) {
    TRY(join_read(s->options.join_path, &s->join, err));
    TRY(transport_link_open(&s->join, &s->link, err));
    if (s->options.local_blobs)
        return blob_store_open(&s->store, s->options.local_blobs, err);
    blob_client_options options = {.patience_ms = PATIENCE_MS, .progress = check_transfer, .context = s};
    return blob_client_open(&s->join, &options, &s->blobs, err);
}

drover_status session_open(const session_options *options, session **opened, drover_error *err) {
    session *s = calloc(1, sizeof *s);
    if (!s)
        return error_memory(err);
    s->options = *options;
    drover_status status = connect_session(s, err);
    if (status != DROVER_OK)
        session_close(s);
    *opened = status == DROVER_OK ? s : NULL;
    return status;
}

void session_close(session *s) {
    if (!s)
        return;
    if (s->blobs)
        blob_client_close(s->blobs);
    if (s->link)
        transport_link_close(s->link);
    free(s);
}

/* ---- Calls ---- */

/* The member of Envelope's oneof that has this type. */
static const ProtobufCFieldDescriptor *body_field(const ProtobufCMessageDescriptor *type) {
    const ProtobufCFieldDescriptor *field = drover__envelope__descriptor.fields;
    while (field->descriptor != type)
        field++;
    return field;
}

static void *body_of(Drover__Envelope *envelope, const ProtobufCMessageDescriptor *type) {
    const ProtobufCFieldDescriptor *field = body_field(type);
    return envelope->body_case == field->id ? *(void **)((char *)envelope + field->offset) : NULL;
}

static drover_status refusal_error(const Drover__Refusal *refusal, drover_error *err) {
    bool users = refusal->code == DROVER__REFUSAL__CODE__INPUT ||
                 refusal->code == DROVER__REFUSAL__CODE__KEY ||
                 refusal->code == DROVER__REFUSAL__CODE__VERSION;
    return error_set(err, users ? DROVER_ERROR_INPUT : DROVER_ERROR_FAILED, "%s", refusal->message);
}

/* Leaves `*body` NULL if the answer to the present request has not come. */
static drover_status take_answer(session *s, const ProtobufCMessageDescriptor *type, arena *memory,
                                 void **body, drover_error *err) {
    for (transport_message message; transport_link_receive(s->link, &message);) {
        Drover__Envelope *reply =
            codec_unpack(&drover__envelope__descriptor, message.data, message.size, memory, err);
        if (!reply)
            return error_wrap(err, "the coordinator's answer");
        if (reply->request != s->request && reply->request != 0)
            continue;
        const Drover__Refusal *refusal = body_of(reply, &drover__refusal__descriptor);
        if (refusal)
            return refusal_error(refusal, err);
        *body = body_of(reply, type);
        if (*body)
            break;
    }
    return DROVER_OK;
}

static drover_status exchange(session *s, const buffer *request, int64_t patience_ms,
                              const ProtobufCMessageDescriptor *type, arena *memory, void **body,
                              drover_error *err) {
    int64_t start = clock_now_ms(), seen = start, dialled = start, ticked = start, sent = 0;
    uint64_t generation = 0;
    for (;;) {
        int64_t now = clock_now_ms();
        if (now - ticked > SUSPENDED_MS)
            start = seen = now;
        ticked = now;
        transport_state state = transport_link_state(s->link);
        if (state == TRANSPORT_CONNECTED)
            seen = now;
        if (state == TRANSPORT_KEY_REFUSED || now - seen > PATIENCE_MS || now - start > patience_ms)
            return transport_link_explain(s->link, err);
        if (state == TRANSPORT_CONNECTED && now - dialled > patience_ms / 3) {
            transport_link_redial(s->link);
            dialled = now;
        } else if (state == TRANSPORT_CONNECTED &&
                   (generation != transport_link_generation(s->link) || now - sent > RESEND_MS)) {
            if (transport_link_send(s->link, request->data, request->size) == TRANSPORT_TOO_LARGE)
                return error_input(err,
                                   "the run is too large to submit: it takes %zu bytes, and the limit is %zu",
                                   request->size, TRANSPORT_MAX_MESSAGE_BYTES);
            generation = transport_link_generation(s->link);
            sent = now;
        }
        TRY(transport_link_wait(s->link, NULL, 0, TICK_MS, err));
        TRY(take_answer(s, type, memory, body, err));
        TRY(check(s, err));
        if (*body)
            return DROVER_OK;
    }
}

void *session_call(session *s, const ProtobufCMessage *body, const ProtobufCMessageDescriptor *answer,
                   arena *memory, drover_error *err) {
    Drover__Envelope envelope = DROVER__ENVELOPE__INIT;
    const ProtobufCFieldDescriptor *field = body_field(body->descriptor);
    envelope.version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    envelope.request = ++s->request;
    envelope.body_case = field->id;
    *(const void **)((char *)&envelope + field->offset) = body;
    bool slow = field->id == DROVER__ENVELOPE__BODY_SUBMIT || field->id == DROVER__ENVELOPE__BODY_FETCH ||
                field->id == DROVER__ENVELOPE__BODY_GC;
    buffer request = {0};
    codec_pack(&envelope.base, &request);
    void *reply = NULL;
    drover_status status = buffer_status(&request, err);
    if (status == DROVER_OK)
        status = exchange(s, &request, slow ? SLOW_PATIENCE_MS : PATIENCE_MS, answer, memory, &reply, err);
    buffer_free(&request);
    return status == DROVER_OK ? reply : NULL;
}

drover_status session_run_status(session *s, uint64_t run, uint32_t max_jobs, uint32_t hold_ms, arena *memory,
                                 Drover__RunStatus **status, drover_error *err) {
    Drover__StatusRequest request = DROVER__STATUS_REQUEST__INIT;
    request.run = run;
    request.hold_ms = hold_ms;
    buffer jobs = {0};
    Drover__RunStatus *page;
    do {
        request.max_jobs = max_jobs - request.first_job;
        const Drover__StatusReply *reply = SESSION_CALL(s, &request, status_reply, memory, err);
        page = reply && reply->n_runs == 1 && reply->runs[0]->counts ? reply->runs[0] : NULL;
        if (!page) {
            buffer_free(&jobs);
            return reply ? error_set(err, DROVER_ERROR_FAILED, "the coordinator sent no status")
                         : error_status(err);
        }
        buffer_append(&jobs, page->jobs, page->n_jobs * sizeof *page->jobs);
        request.first_job += (uint32_t)page->n_jobs;
        request.hold_ms = 0;
    } while (page->n_jobs && request.first_job < max_jobs && request.first_job < page->counts->total);
    page->jobs = arena_copy(memory, jobs.data, jobs.size);
    page->n_jobs = BUFFER_COUNT(&jobs, Drover__JobStatus *);
    memory->failed |= jobs.failed;
    buffer_free(&jobs);
    *status = page;
    return arena_status(memory, err);
}

/* ---- Blobs ---- */

static drover_status after_transfer(const session *s, drover_status status, drover_error *err) {
    if (status != DROVER_ERROR_INTERRUPTED)
        return status;
    *err = s->check_error;
    return error_status(err);
}

/* A link vouches for its file as it is now, and the hash was taken before the data was read. */
static drover_status lend(session *s, const prepared_blob *item, drover_error *err) {
    hash256 hash, expected = codec_blob_hash(item->blob);
    uint64_t size;
    TRY(file_hash_remembered(item->path, &hash, &size, err));
    if (!hash_equal(&hash, &expected))
        return error_input(err, "%s: changed while the run was being prepared", item->path);
    return blob_store_link(&s->store, item->path, item->blob, err);
}

/* A small file is copied, so that the run does not depend on its staying as it is. */
static drover_status deliver_locally(session *s, const prepared_blob *item, arena *memory,
                                     drover_error *err) {
    if (item->path && item->blob->size >= FILE_HASH_LARGE_BYTES)
        return lend(s, item, err);
    buffer bytes = {0};
    Drover__Blob *stored;
    drover_status status = item->path ? file_read(item->path, item->blob->size, &bytes, err) : DROVER_OK;
    if (status == DROVER_OK)
        status = blob_store_put(&s->store, item->path ? bytes.data : item->data,
                                item->path ? bytes.size : item->blob->size, memory, &stored, err);
    buffer_free(&bytes);
    return status;
}

static drover_status upload(session *s, const prepared_blob *item, drover_error *err) {
    char size[TEXT_NUMBER_BYTES], folder[PATH_MAX], path[PATH_MAX];
    if (item->blob->size >= FILE_HASH_LARGE_BYTES)
        log_info("uploading %s (%s)", item->path ? path_name(item->path) : "examples",
                 text_from_bytes(item->blob->size, size));
    if (item->path)
        return after_transfer(s, blob_client_upload(s->blobs, item->blob, item->path, err), err);
    TRY(file_make_temporary_folder(NULL, folder, err));
    drover_status status = path_join(path, folder, "blob", err);
    if (status == DROVER_OK)
        status = file_write(path, item->data, item->blob->size, 0600, err);
    if (status == DROVER_OK)
        status = after_transfer(s, blob_client_upload(s->blobs, item->blob, path, err), err);
    drover_error ignored;
    file_remove_tree(folder, &ignored);
    return status;
}

/* More than one round is needed only if a collection takes a blob before the run claims it. */
static drover_status submit(session *s, const preparation *prepared, const Drover__SubmitRequest *request,
                            arena *memory, const Drover__SubmitReply **reply, drover_error *err) {
    for (int round = 0; round < SUBMIT_ROUNDS; round++) {
        *reply = SESSION_CALL(s, request, submit_reply, memory, err);
        if (!*reply)
            return error_status(err);
        if ((*reply)->run)
            return DROVER_OK;
        for (size_t i = 0; i < (*reply)->n_missing; i++) {
            const prepared_blob *item = prepare_find_blob(prepared, (*reply)->missing[i]);
            if (!item)
                return error_set(err, DROVER_ERROR_FAILED,
                                 "the coordinator asked for a blob that is not the run's");
            TRY(s->blobs ? upload(s, item, err) : deliver_locally(s, item, memory, err));
        }
    }
    return error_set(err, DROVER_ERROR_FAILED, "the run's files keep changing while it is submitted");
}

drover_status session_submit(session *s, const preparation *prepared, bool sole, uint64_t *run, bool *resumed,
                             drover_error *err) {
    Drover__SubmitRequest request = DROVER__SUBMIT_REQUEST__INIT;
    random_secret(&request.token, sizeof request.token);
    request.token |= 1;
    request.submission = prepared->submission;
    request.sole = sole;
    arena memory = {0};
    const Drover__SubmitReply *reply;
    drover_status status = submit(s, prepared, &request, &memory, &reply, err);
    if (status == DROVER_OK) {
        *run = reply->run;
        *resumed = reply->resumed;
    }
    arena_free(&memory);
    return status;
}

drover_status session_download(session *s, const Drover__Blob *blob, const char *path, drover_error *err) {
    if (s->blobs)
        return after_transfer(s, blob_client_download(s->blobs, blob, path, err), err);
    buffer bytes = {0};
    drover_status status = blob_store_read(&s->store, blob, &bytes, err);
    if (status == DROVER_OK)
        status = file_write(path, bytes.data, bytes.size, 0666, err);
    buffer_free(&bytes);
    return status;
}
