#include "client/session.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/prepare/file_hash.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "common/text.h"
#include "proto/blobs/store.h"
#include "proto/transport/transport.h"

enum {
    PATIENCE_MS = 30000,
    SLOW_PATIENCE_MS = 600000, /* For a coordinator that is there, and has a large run to plan or gather. */
    RESEND_MS = 2000,
    TICK_MS = 100,
    SUSPENDED_MS = 5000, /* A tick this long means that this process was stopped, as by Ctrl-Z. */
    SUBMIT_ROUNDS = 5,
    /* A longer request goes as a blob: it may exceed a frame, or on a slow link outlast RESEND_MS. */
    ENCLOSE_BYTES = 32 << 10,
};

struct session {
    session_options options;
    join_file join;
    transport_link *link;
    blob_client *blobs; /* NULL with a local store. */
    blob_store store;
    uint64_t request;
    uint64_t run, token;      /* Of its last submission. */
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

uint64_t session_token(const session *s, uint64_t run) {
    return run == s->run ? s->token : 0;
}

const join_file *session_join(const session *s) {
    return &s->join;
}

/* ---- Blobs ---- */

static drover_status after_transfer(const session *s, drover_status status, drover_error *err) {
    if (status != DROVER_ERROR_INTERRUPTED)
        return status;
    *err = s->check_error;
    return error_status(err);
}

drover_status session_download_all(session *s, const blob_item *items, size_t count, drover_error *err) {
    if (s->blobs)
        return after_transfer(s, blob_client_download_all(s->blobs, items, count, err), err);
    drover_status status = DROVER_OK;
    for (size_t i = 0; i < count && status == DROVER_OK; i++) {
        buffer bytes = {0};
        status = blob_store_read(&s->store, items[i].blob, &bytes, err);
        if (status == DROVER_OK)
            status = file_write(items[i].path, bytes.data, bytes.size, 0666, err);
        buffer_free(&bytes);
    }
    return status;
}

drover_status session_download(session *s, const Drover__Blob *blob, const char *path, drover_error *err) {
    return session_download_all(s, &(blob_item){.blob = blob, .path = path}, 1, err);
}

void *session_download_message(session *s, const Drover__Blob *blob, const ProtobufCMessageDescriptor *type,
                               arena *memory, drover_error *err) {
    if (!s->blobs)
        return blob_store_read_message(&s->store, blob, type, memory, err);
    char folder[PATH_MAX], path[PATH_MAX];
    blob_store store;
    hash256 hash = codec_blob_hash(blob);
    if (file_make_temporary_folder(NULL, folder, err) != DROVER_OK)
        return NULL;
    void *message = NULL;
    if (blob_store_open(&store, folder, err) == DROVER_OK &&
        session_download(s, blob, blob_store_path(&store, &hash, path), err) == DROVER_OK)
        message = blob_store_read_message(&store, blob, type, memory, err);
    drover_error ignored;
    file_remove_tree(folder, &ignored);
    return message;
}

/* Uploads the packed request, and replaces it with one that names the blob. */
static drover_status enclose(session *s, Drover__Envelope envelope, buffer *request, arena *memory,
                             drover_error *err) {
    if (request->size > DROVER__BLOB_LIMITS__ENCLOSURE_BYTES)
        return error_input(err, "the run is too large to submit: it takes %zu bytes, and the limit is %d",
                           request->size, DROVER__BLOB_LIMITS__ENCLOSURE_BYTES);
    hash256 hash = hash_bytes(request->data, request->size);
    envelope.body_case = DROVER__ENVELOPE__BODY_ENCLOSURE;
    if (!(envelope.enclosure = codec_new_blob(memory, &hash, request->size)))
        return error_memory(err);
    blob_item item = {.blob = envelope.enclosure, .data = request->data};
    TRY(s->blobs ? after_transfer(s, blob_client_upload(s->blobs, &item, err), err)
                 : blob_store_put(&s->store, request->data, request->size, memory, &envelope.enclosure, err));
    buffer_resize(request, 0);
    codec_pack(&envelope.base, request);
    return buffer_status(request, err);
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
        if (reply->body_case == DROVER__ENVELOPE__BODY_ENCLOSURE &&
            !(reply =
                  session_download_message(s, reply->enclosure, &drover__envelope__descriptor, memory, err)))
            return error_wrap(err, "the coordinator's answer");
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
            transport_link_send(s->link, request->data, request->size);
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
                field->id == DROVER__ENVELOPE__BODY_GC || field->id == DROVER__ENVELOPE__BODY_BACKUP;
    buffer request = {0};
    codec_pack(&envelope.base, &request);
    void *reply = NULL;
    drover_status status = buffer_status(&request, err);
    if (status == DROVER_OK && request.size > ENCLOSE_BYTES)
        status = enclose(s, envelope, &request, memory, err);
    if (status == DROVER_OK)
        status = exchange(s, &request, slow ? SLOW_PATIENCE_MS : PATIENCE_MS, answer, memory, &reply, err);
    buffer_free(&request);
    return status == DROVER_OK ? reply : NULL;
}

drover_status session_run_status(session *s, uint64_t run, uint32_t max_jobs, uint32_t hold_ms, arena *memory,
                                 Drover__RunStatus **status, drover_error *err) {
    Drover__StatusRequest request = DROVER__STATUS_REQUEST__INIT;
    request.run = run;
    request.token = session_token(s, run);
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

/* ---- Submitting ---- */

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

static drover_status deliver(session *s, const preparation *prepared, const Drover__SubmitReply *reply,
                             arena *memory, drover_error *err) {
    /* The small ones go last, together. */
    blob_item *small = ARENA_NEW(memory, blob_item, reply->n_missing);
    size_t count = 0;
    TRY(arena_status(memory, err));
    for (size_t i = 0; i < reply->n_missing; i++) {
        const prepared_blob *found = prepare_find_blob(prepared, reply->missing[i]);
        char size[TEXT_NUMBER_BYTES];
        if (!found)
            return error_set(err, DROVER_ERROR_FAILED,
                             "the coordinator asked for a blob that is not the run's");
        blob_item item = {found->blob, found->path, .data = found->data};
        if (!s->blobs) {
            TRY(deliver_locally(s, found, memory, err));
        } else if (item.blob->size < FILE_HASH_LARGE_BYTES) {
            small[count++] = item;
        } else {
            log_info("uploading %s (%s)", item.path ? path_name(item.path) : "examples",
                     text_from_bytes(item.blob->size, size));
            TRY(after_transfer(s, blob_client_upload(s->blobs, &item, err), err));
        }
    }
    return count ? after_transfer(s, blob_client_upload_all(s->blobs, small, count, err), err) : DROVER_OK;
}

/* Workers read the local store directly, so no transfer would find that a copy there has rotted. */
static void check_local_copies(const session *s, const preparation *prepared) {
    for (size_t i = 0; i < BUFFER_COUNT(&prepared->blobs, prepared_blob); i++) {
        const prepared_blob *item = &BUFFER_ITEMS(&prepared->blobs, prepared_blob)[i];
        drover_error ignored;
        bool sound;
        if (item->blob->size < FILE_HASH_LARGE_BYTES)
            (void)blob_store_verify(&s->store, item->blob, &sound, &ignored);
    }
}

/* More than one round is needed only if a blob goes before the run claims it. */
static drover_status submit(session *s, const preparation *prepared, const Drover__SubmitRequest *request,
                            arena *memory, const Drover__SubmitReply **reply, drover_error *err) {
    if (!s->blobs)
        check_local_copies(s, prepared);
    for (int round = 0; round < SUBMIT_ROUNDS; round++) {
        *reply = SESSION_CALL(s, request, submit_reply, memory, err);
        if (!*reply)
            return error_status(err);
        if ((*reply)->run)
            return DROVER_OK;
        TRY(deliver(s, prepared, *reply, memory, err));
    }
    return error_set(err, DROVER_ERROR_FAILED, "the run's files keep changing while it is submitted");
}

static const char *this_user(arena *memory) {
    const struct passwd *user = getpwuid(getuid());
    return user ? arena_printf(memory, "%.64s", user->pw_name) : arena_printf(memory, "uid-%u", getuid());
}

drover_status session_submit(session *s, const preparation *prepared, bool sole, uint64_t *run, bool *resumed,
                             drover_error *err) {
    arena memory = {0};
    Drover__SubmitRequest request = DROVER__SUBMIT_REQUEST__INIT;
    random_secret(&request.token, sizeof request.token);
    request.token |= 1;
    request.submission = prepared->submission;
    request.sole = sole;
    request.owner = (char *)(s->options.owner ? s->options.owner : this_user(&memory));
    request.priority = s->options.priority;
    const Drover__SubmitReply *reply;
    drover_status status = submit(s, prepared, &request, &memory, &reply, err);
    if (status == DROVER_OK) {
        *run = s->run = reply->run;
        *resumed = reply->resumed;
        s->token = reply->resumed ? 0 : request.token;
    }
    arena_free(&memory);
    return status;
}
