/* Moving blobs in chunks, and collecting them. */
#include <string.h>

#include "tests/coordinator/server/harness.h"
#include "tests/support/fault.h"

#define CHUNK ((size_t)DROVER__BLOB_LIMITS__BLOB_CHUNK_BYTES)

static Drover__Envelope *put(Drover__Blob *blob, uint64_t offset, const void *data, size_t size) {
    Drover__BlobPut request = DROVER__BLOB_PUT__INIT;
    request.blob = blob;
    request.offset = offset;
    request.data = (ProtobufCBinaryData){size, (uint8_t *)data};
    return send_as('a', ENVELOPE(BLOB_PUT, blob_put, &request));
}

static Drover__Envelope *get(Drover__Blob *blob, uint64_t offset) {
    Drover__BlobGet request = DROVER__BLOB_GET__INIT;
    request.blob = blob;
    request.offset = offset;
    return send_as(CLIENT, ENVELOPE(BLOB_GET, blob_get, &request));
}

TEST(an_upload_survives_repeats_gaps_and_a_restart) {
    boot(false);
    uint8_t *bytes = arena_alloc(&rig.memory, 2 * CHUNK + 3);
    memcpy(bytes + 2 * CHUNK, "end", sizeof "end" - 1);
    Drover__Blob *blob = name_blob(bytes, 2 * CHUNK + 3);
    ck_assert_uint_eq(put(blob, 0, bytes, CHUNK)->blob_receipt->received, CHUNK);
    ck_assert_uint_eq(put(blob, 0, bytes, CHUNK)->blob_receipt->received, CHUNK);
    ck_assert_uint_eq(put(blob, 2 * CHUNK, "end", 3)->blob_receipt->received, CHUNK);
    ASSERT_REFUSED(get(blob, 0), NOT_FOUND, "missing");
    boot(false);
    ck_assert_uint_eq(put(blob, 0, NULL, 0)->blob_receipt->received, CHUNK);
    ck_assert(!put(blob, CHUNK, bytes, CHUNK)->blob_receipt->stored);
    ck_assert(put(blob, 2 * CHUNK, "end", 3)->blob_receipt->stored);
    ck_assert(put(blob, 0, NULL, 0)->blob_receipt->stored);

    ck_assert_uint_eq(get(blob, 0)->blob_chunk->data.len, CHUNK);
    const Drover__BlobChunk *last = get(blob, 2 * CHUNK)->blob_chunk;
    ck_assert_uint_eq(last->data.len, 3);
    ck_assert_mem_eq(last->data.data, "end", 3);
    ASSERT_REFUSED(get(blob, 2 * CHUNK + 4), INPUT, "offset");
}

static Drover__Envelope *get_runs(Drover__Blob *blob, uint64_t offset, const uint64_t shape[4]) {
    Drover__Runs runs = {PROTOBUF_C_MESSAGE_INIT(&drover__runs__descriptor), shape[0], shape[1], shape[2],
                         shape[3]};
    Drover__BlobGet request = DROVER__BLOB_GET__INIT;
    request.blob = blob;
    request.offset = offset;
    request.runs = &runs;
    return send_as('a', ENVELOPE(BLOB_GET, blob_get, &request));
}

TEST(runs_of_a_blob_come_one_after_another_unless_they_leave_it) {
    boot(false);
    Drover__Blob *blob = name_blob("0123456789", 10);
    put(blob, 0, "0123456789", 10);
    const Drover__BlobChunk *chunk = get_runs(blob, 1, (uint64_t[]){2, 2, 3, 3})->blob_chunk;
    ck_assert_uint_eq(chunk->data.len, 5);
    ck_assert_mem_eq(chunk->data.data, "35689", 5);
    ASSERT_REFUSED(get_runs(blob, 7, (uint64_t[]){2, 2, 3, 3}), INPUT, "within it");
    const uint64_t bad[][4] = {{3, 2, 3, 3}, {0, 0, 1, 1},  {0, 2, 0, 2},
                               {0, 1, 1, 0}, {11, 1, 1, 1}, {0, 1, UINT64_MAX, 2}};
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++)
        ASSERT_REFUSED(get_runs(blob, 0, bad[i]), INPUT, "within it");
}

TEST(wrong_bytes_are_thrown_away) {
    boot(false);
    Drover__Blob *blob = name_blob("right", 5);
    ASSERT_REFUSED(put(blob, 0, "wrong", 5), CORRUPT, "hash");
    ASSERT_REFUSED(put(blob, 0, "too long", 8), INPUT, "within it");
    ASSERT_REFUSED(put(blob, UINT64_MAX, "ab", 2), INPUT, "within it");
    ck_assert(put(blob, 0, "right", 5)->blob_receipt->stored);
    ck_assert(put(name_blob("", 0), 0, NULL, 0)->blob_receipt->stored);
}

TEST(a_full_disk_refuses_the_upload_and_the_coordinator_goes_on) {
    boot(false);
    Drover__BlobPut request = DROVER__BLOB_PUT__INIT;
    request.blob = name_blob("bytes", 5);
    request.data = (ProtobufCBinaryData){5, (uint8_t *)"bytes"};
    Drover__Envelope *envelope = ENVELOPE(BLOB_PUT, blob_put, &request);
    envelope->version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    uint8_t bytes[128];
    transport_message message = {
        bytes, drover__envelope__pack(envelope, bytes), {{'a'}}, .role = KEY_ROLE_WORKER};
    fault_arm(FAULT_WRITE, 0);
    service_receive(rig.service, &message);
    ck_assert(fault_disarm());
    settle();
    ASSERT_REFUSED(last_mail('a'), STORAGE, "No space left on device");
    ck_assert(put(request.blob, 0, "bytes", 5)->blob_receipt->stored);
}

static Drover__Envelope *collect(uint32_t keep_runs, uint64_t forget, bool dry_run) {
    Drover__GcRequest request = DROVER__GC_REQUEST__INIT;
    request.keep_runs = keep_runs;
    request.forget = &forget;
    request.n_forget = forget != 0;
    request.dry_run = dry_run;
    return send_as(CLIENT, ENVELOPE(GC, gc, &request));
}

static bool has(const char *text) {
    return blob_store_has(&rig.blobs, name_blob(text, strlen(text)));
}

TEST(collecting_frees_only_what_no_kept_run_needs) {
    boot(false);
    submit(chain("xy"));
    finish('a', finish('a', join('a', 2), put_blob("shared")), put_blob("only the first's"));
    Drover__Submission *second = chain("x");
    second->resolved_config = put_blob("config");
    submit(second);
    put_blob("orphan");
    pass_time(7200000);

    const Drover__GcReply *trial = collect(1, 0, true)->gc_reply;
    ck_assert(has("orphan") && has("only the first's") && status_of(1));
    const Drover__GcReply *real = collect(1, 0, false)->gc_reply;
    ck_assert(real->runs_forgotten == 1 && real->runs_kept == 1 && real->bytes_freed >= 22);
    ck_assert_uint_eq(trial->bytes_freed, real->bytes_freed);
    ck_assert(!has("orphan") && !has("only the first's") && has("shared") && has("config"));
    ASSERT_REFUSED(fetch(1), INPUT, "no run 1");
    ck_assert_uint_eq(status_of(submit(chain("x")))->counts->cached, 1);

    ck_assert_uint_eq(collect(9, 2, false)->gc_reply->runs_forgotten, 1);
    ck_assert(!has("config") && has("shared"));
    collect(0, 0, false);
    buffer left = {0};
    ASSERT_OK(blob_store_list(&rig.blobs, &left, &test_err));
    ck_assert_uint_eq(left.size, 0);
    ck_assert_uint_eq(submit(chain("x")), 4);
}

TEST(collecting_spares_what_running_work_may_be_about_to_name) {
    boot(false);
    submit(chain("x"));
    save('a', join('a', 2), 1, put_blob("checkpoint"));
    put_blob("just uploaded");
    put(name_blob("half", 4), 0, "ha", 2);
    ASSERT_REFUSED(collect(0, 1, false), INPUT, "cancel it first");
    ck_assert_uint_eq(collect(0, 0, false)->gc_reply->blobs_deleted, 0);
    pass_time(7200000);
    ck_assert_uint_eq(collect(0, 0, false)->gc_reply->blobs_deleted, 2);
    ck_assert(has("checkpoint") && !has("just uploaded"));
}

TEST(collecting_spares_the_uploads_of_a_submission_for_as_long_as_it_goes_on) {
    boot(false);
    Drover__Submission *submission = chain("x");
    submission->resolved_config = name_blob("config", 6);
    submit_with(submission, 5, false);
    put(submission->resolved_config, 0, "config", 6);
    Drover__BlobPut another = DROVER__BLOB_PUT__INIT;
    another.blob = name_blob("a long upload", 13);
    for (int i = 0; i < 4; i++) {
        pass_time(1800000);
        send_as(CLIENT, ENVELOPE(BLOB_PUT, blob_put, &another));
    }
    collect(0, 0, false);
    ck_assert(has("config"));
    pass_time(7200000);
    collect(0, 0, false);
    ck_assert(!has("config"));
}
