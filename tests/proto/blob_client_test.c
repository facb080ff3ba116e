/* The server here is a stand-in that holds one blob. It takes its turns inside the client's progress calls.
 */
#include "proto/blobs/client.h"

#include <stdlib.h>
#include <string.h>

#include "proto/schemas/wire.pb-c.h"
#include "tests/proto/loopback.h"
#include "tests/support/fault.h"
#include "tests/support/test.h"

#define CHUNK ((size_t)DROVER__BLOB_LIMITS__BLOB_CHUNK_BYTES)
#define SIZE (6 * CHUNK + 17)

static struct {
    loopback rig;
    blob_client *client;
    uint8_t data[SIZE];
    hash256 hash;
    Drover__Blob blob;
    buffer uploaded;
    size_t chunks, bytes; /* sent or received */
    size_t restart_at;    /* it restarts at this chunk */
    uint64_t stop_after;  /* the client is interrupted once it has moved this much */
} world;

static void answer(const transport_message *frame, arena *memory) {
    const Drover__Envelope *request =
        codec_unpack(&drover__envelope__descriptor, frame->data, frame->size, memory, &test_err);
    Drover__Envelope reply = DROVER__ENVELOPE__INIT;
    Drover__BlobChunk chunk = DROVER__BLOB_CHUNK__INIT;
    Drover__BlobReceipt receipt = DROVER__BLOB_RECEIPT__INIT;
    reply.request = request->request;
    reply.window = 4 * CHUNK;
    if (request->body_case == DROVER__ENVELOPE__BODY_BLOB_GET && request->blob_get->doubt) {
        reply.body_case = DROVER__ENVELOPE__BODY_BLOB_RECEIPT;
        reply.blob_receipt = &receipt;
    } else if (request->body_case == DROVER__ENVELOPE__BODY_BLOB_GET) {
        chunk.offset = request->blob_get->offset;
        chunk.data = (ProtobufCBinaryData){request->blob_get->length, world.data + chunk.offset};
        reply.body_case = DROVER__ENVELOPE__BODY_BLOB_CHUNK;
        reply.blob_chunk = &chunk;
        world.chunks++;
        world.bytes += chunk.data.len;
    } else {
        const Drover__BlobPut *put = request->blob_put;
        if (put->data.len > 0 && put->offset == world.uploaded.size)
            buffer_append(&world.uploaded, put->data.data, put->data.len);
        world.chunks += put->data.len > 0;
        world.bytes += put->data.len;
        receipt.received = world.uploaded.size;
        receipt.stored = world.uploaded.size == SIZE;
        reply.body_case = DROVER__ENVELOPE__BODY_BLOB_RECEIPT;
        reply.blob_receipt = &receipt;
    }
    buffer packed = {0};
    codec_pack(&reply.base, &packed);
    transport_server_send(world.rig.server, &frame->peer, packed.data, packed.size);
    buffer_free(&packed);
}

static bool serve(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    (void)context;
    (void)total_bytes;
    transport_message frame;
    transport_server_wait(world.rig.server, NULL, 0, 10, &test_err);
    while (transport_server_receive(world.rig.server, &frame)) {
        arena memory = {0};
        answer(&frame, &memory);
        arena_free(&memory);
        if (world.chunks == world.restart_at) {
            world.restart_at = SIZE_MAX;
            loopback_restart(&world.rig);
        }
    }
    return done_bytes < world.stop_after;
}

static void set_up(void) {
    for (size_t i = 0; i < SIZE; i++)
        world.data[i] = (uint8_t)(i ^ i >> 8 ^ i >> 20);
    world.hash = hash_bytes(world.data, SIZE);
    world.blob = (Drover__Blob)DROVER__BLOB__INIT;
    world.blob.hash = (ProtobufCBinaryData){HASH_BYTES, world.hash.bytes};
    world.blob.size = SIZE;
    world.restart_at = SIZE_MAX;
    world.stop_after = UINT64_MAX;
    world.rig = loopback_open();
    ASSERT_OK(blob_client_open(&world.rig.join, &(blob_client_options){.progress = serve}, &world.client,
                               &test_err));
}

static void tear_down(void) {
    blob_client_close(world.client);
    transport_server_close(world.rig.server);
    buffer_free(&world.uploaded);
}

static drover_status download(const char *path) {
    return blob_client_download(world.client, &(blob_item){&world.blob, .path = path}, &test_err);
}

static void expect_download(void) {
    size_t size;
    ASSERT_OK(download(test_path("blob")));
    const char *data = test_read(test_path("blob"), &size);
    ck_assert(size == SIZE && memcmp(data, world.data, SIZE) == 0);
    ck_assert(!file_exists(test_path("blob.part")));
}

TEST(a_download_fetches_only_what_its_partial_file_lacks) {
    set_up();
    test_write_bytes("blob.part", world.data, 5 * CHUNK - 3);
    expect_download();
    ck_assert_uint_eq(world.bytes, CHUNK + 20);
    tear_down();
}

TEST(a_download_starts_over_if_its_partial_file_was_bad) {
    set_up();
    test_write("blob.part", "not the start of the blob");
    expect_download();
    tear_down();
}

TEST(a_download_survives_an_interruption_and_a_restart_of_the_server) {
    set_up();
    world.stop_after = CHUNK;
    ASSERT_ERROR(download(test_path("blob")), DROVER_ERROR_INTERRUPTED, "interrupted");
    ck_assert(file_exists(test_path("blob.part")) && !file_exists(test_path("blob")));
    world.stop_after = UINT64_MAX;
    world.restart_at = world.chunks + 7;
    expect_download();
    ck_assert_uint_eq(world.restart_at, SIZE_MAX);
    tear_down();
}

TEST(a_corrupt_download_leaves_nothing) {
    set_up();
    world.data[3 * CHUNK] ^= 1;
    ASSERT_ERROR(download(test_path("blob")), DROVER_ERROR_IO, "is corrupt");
    ck_assert(!file_exists(test_path("blob.part")) && !file_exists(test_path("blob")));
    tear_down();
}

TEST(a_full_disk_fails_a_download_and_gets_its_space_back) {
    set_up();
    const char *path = test_path("blob");
    fault_arm(FAULT_WRITE, 2);
    drover_status status = download(path);
    ck_assert(fault_disarm());
    ASSERT_ERROR(status, DROVER_ERROR_IO, "No space left on device");
    ck_assert(!file_exists(test_path("blob.part")) && !file_exists(path));
    expect_download();
    tear_down();
}

TEST_LOOP(an_upload_sends_only_what_the_server_lacks, 2) {
    set_up();
    bool restarts = _i == 1;
    buffer_append(&world.uploaded, world.data, 4 * CHUNK + 17);
    world.restart_at = restarts ? 1 : SIZE_MAX;
    const char *path = test_write_bytes("blob", world.data, SIZE);
    for (int again = 0; again < 2; again++)
        ASSERT_OK(
            blob_client_upload(world.client, &(blob_item){.blob = &world.blob, .path = path}, &test_err));
    ck_assert(world.uploaded.size == SIZE && memcmp(world.uploaded.data, world.data, SIZE) == 0);
    ck_assert_uint_eq(world.bytes, 2 * CHUNK);
    tear_down();
}

TEST(a_client_with_little_patience_says_why_it_gave_up) {
    loopback rig = loopback_open();
    transport_server_close(rig.server);
    blob_client *client;
    Drover__Blob blob = DROVER__BLOB__INIT;
    ASSERT_OK(blob_client_open(&rig.join, &(blob_client_options){.patience_ms = 50}, &client, &test_err));
    ASSERT_ERROR(blob_client_upload(client, &(blob_item){.blob = &blob, .data = ""}, &test_err),
                 DROVER_ERROR_NETWORK, "nothing accepts connections");
    blob_client_close(client);
}
