/* A worker's listener on loopback, and another worker that dials it for a blob. */
#include "worker/peers/peers.h"

#include "tests/support/test.h"

static struct {
    net_address loopback;
    blob_store store;
    peer_set *lender;
    key_pair keys;
    transport_link *link;
    arena memory;
} rig = {.loopback = {"127.0.0.1", 0}};

static void set_up(void) {
    peer_card card;
    ASSERT_OK(blob_store_open(&rig.store, test_path("blobs"), &test_err));
    ASSERT_OK(peers_open(&(peers_options){&rig.loopback, &rig.loopback, .store = &rig.store}, &rig.lender,
                         &test_err));
    ASSERT_OK(key_pair_generate(&rig.keys, &test_err));
    ck_assert(peer_read(peers_self(rig.lender), &card));
    join_file join = peer_join(&card, &rig.keys, &rig.loopback);
    ASSERT_OK(transport_link_open(&join, &rig.link, &test_err));
}

static void tear_down(void) {
    transport_link_close(rig.link);
    peers_close(rig.lender);
    arena_free(&rig.memory);
}

static void turn(void) {
    ASSERT_OK(transport_wait(peers_listener(rig.lender), &rig.link, 1, NULL, 0, 5, &test_err));
    peers_receive(rig.lender);
    peers_advance(rig.lender);
}

static Drover__Blob *put(const char *text) {
    Drover__Blob *blob;
    ASSERT_OK(blob_store_put(&rig.store, text, strlen(text), &rig.memory, &blob, &test_err));
    return blob;
}

static void give_pass(Drover__Blob *blob) {
    Drover__Pass pass = DROVER__PASS__INIT;
    pass.key = (ProtobufCBinaryData){KEY_BYTES, rig.keys.public_key.bytes};
    pass.blob = blob;
    ck_assert(
        peers_take(rig.lender, &(Drover__Envelope){.body_case = DROVER__ENVELOPE__BODY_PASS, .pass = &pass}));
    while (transport_link_state(rig.link) != TRANSPORT_CONNECTED)
        turn();
}

static const Drover__Envelope *next_answer(void) {
    transport_message frame;
    while (!transport_link_receive(rig.link, &frame))
        turn();
    return codec_unpack(&drover__envelope__descriptor, frame.data, frame.size, &rig.memory, &test_err);
}

static const Drover__Envelope *get(Drover__Blob *blob, uint64_t offset, uint32_t length) {
    Drover__BlobGet body = DROVER__BLOB_GET__INIT;
    body.blob = blob;
    body.offset = offset;
    body.length = length;
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.body_case = DROVER__ENVELOPE__BODY_BLOB_GET;
    request.blob_get = &body;
    buffer packed = {0};
    codec_pack(&request.base, &packed);
    ck_assert_int_eq(transport_link_send(rig.link, packed.data, packed.size), TRANSPORT_SENT);
    buffer_free(&packed);
    return next_answer();
}

static void expect_chunk(const Drover__Envelope *answer, const char *text) {
    ck_assert_int_eq(answer->body_case, DROVER__ENVELOPE__BODY_BLOB_CHUNK);
    ck_assert_uint_eq(answer->blob_chunk->data.len, strlen(text));
    ck_assert(!*text || memcmp(answer->blob_chunk->data.data, text, strlen(text)) == 0);
}

static void expect_refusal(const Drover__Envelope *answer, Drover__Refusal__Code code) {
    ck_assert(answer->body_case == DROVER__ENVELOPE__BODY_REFUSAL && answer->refusal->code == code);
}

TEST(a_key_is_admitted_only_with_a_pass_and_only_for_its_blob) {
    set_up();
    while (transport_link_state(rig.link) == TRANSPORT_CONNECTING)
        turn();
    ck_assert_int_eq(transport_link_state(rig.link), TRANSPORT_KEY_REFUSED);
    Drover__Blob *named = put("the model"), *other = put("another run's data");
    give_pass(named);
    expect_chunk(get(named, 4, 5), "model");
    expect_refusal(get(other, 0, 5), DROVER__REFUSAL__CODE__KEY);
    expect_refusal(get(named, 4, 6), DROVER__REFUSAL__CODE__INPUT);
    expect_refusal(get(NULL, 0, 1), DROVER__REFUSAL__CODE__INPUT);
    tear_down();
}

TEST(a_blob_that_is_still_arriving_is_served_as_it_grows) {
    set_up();
    char path[PATH_MAX];
    Drover__Blob *blob = put("the model");
    hash256 hash = codec_blob_hash(blob);
    ASSERT_OK(blob_store_remove(&rig.store, &hash, &test_err));
    give_pass(blob);
    expect_refusal(get(blob, 0, 3), DROVER__REFUSAL__CODE__NOT_FOUND);
    ASSERT_OK(file_write(blob_store_partial_path(&rig.store, &hash, path), "the m", 5, 0666, &test_err));
    expect_chunk(get(blob, 0, 3), "the");
    expect_chunk(get(blob, 4, 5), "");
    put("the model");
    expect_chunk(next_answer(), "model");
    tear_down();
}
