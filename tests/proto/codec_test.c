#include "proto/codec.h"

#include <string.h>

#include "proto/job_key.h"
#include "proto/schemas/wire.pb-c.h"
#include "tests/support/test.h"

static Drover__File *file_of(arena *memory, const char *name, const char *contents) {
    hash256 hash = hash_bytes(contents, strlen(contents));
    return codec_new_file(memory, name, codec_new_blob(memory, &hash, strlen(contents)));
}

static bool same(hash256 a, hash256 b) {
    return hash_equal(&a, &b);
}

TEST(a_key_follows_settings_inputs_parents_and_numerics_alone) {
    arena memory = {0};
    Drover__File *input = file_of(&memory, "in", "1"), *output = file_of(&memory, "out", "2");
    Drover__Result parent = DROVER__RESULT__INIT;
    parent.files = &output;
    parent.n_files = 1;
    const Drover__Result *parents = &parent;
    Drover__Job *job = CODEC_NEW(&memory, Job, job);
    job->needs = CODEC_NEW(&memory, Needs, needs);
    job->inputs = &input;
    job->n_inputs = job->n_parents = 1;
    job->parents = ARENA_NEW(&memory, uint32_t, 1);
    job_keys first = job_make_keys(job, &parents);

    job->name = "renamed";
    job->needs->threads = 8;
    job->max_helpers = 3;
    job->parents[0] = 7;
    parent.lines = &input->blob;
    parent.n_lines = 1;
    ck_assert(same(job_make_keys(job, &parents).result, first.result));

    job->needs->numerics = 2;
    ck_assert(!same(job_make_keys(job, &parents).result, first.result));
    ck_assert(same(job_make_keys(job, &parents).checkpoint, first.checkpoint));

    output->blob->hash.data[0] ^= 1;
    ck_assert(!same(job_make_keys(job, &parents).checkpoint, first.checkpoint));
    output->blob->hash.data[0] ^= 1;
    input->blob->hash.data[0] ^= 1;
    ck_assert(!same(job_make_keys(job, &parents).checkpoint, first.checkpoint));
    arena_free(&memory);
}

/* Stored caches depend on this form: field 1, one value, its length and bytes, then the end. */
TEST(the_canonical_form_leaves_out_zeros) {
    Drover__Figure figure = DROVER__FIGURE__INIT;
    figure.name = "x";
    const char form[] = "\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0x\0\0\0\0\0\0\0\0";
    ck_assert(same(codec_hash(&figure.base, CODEC_ALL_FIELDS), hash_bytes(form, sizeof form - 1)));
}

static void assert_refused(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                           const char *part) {
    arena memory = {0};
    ck_assert_ptr_null(codec_unpack(type, data, size, &memory, &test_err));
    ASSERT_ERROR(test_err.status, DROVER_ERROR_INPUT, part);
    arena_free(&memory);
}

TEST(unpacking_refuses_what_a_reader_could_trip_on) {
    assert_refused(&drover__folder__descriptor, "\x0a\x00", 2, "a file has no blob");
    assert_refused(&drover__file__descriptor, "\x12\x00", 2, "a blob has no hash");
    assert_refused(&drover__blob__descriptor, "\x0a\x01z", 3, "not 32 bytes");
    assert_refused(&drover__model__descriptor, "\x10\x63", 2, "precision has the unknown value 99");
    assert_refused(&drover__job__descriptor, "\x0a\x7f", 2, "malformed Job");
}

/* Its list of fields is a null pointer, to which not even 0 may be added. */
TEST(a_message_without_fields_is_checked_hashed_and_searched) {
    arena memory = {0};
    const ProtobufCMessage *message =
        codec_unpack(&drover__workers_request__descriptor, "", 0, &memory, &test_err);
    ck_assert(message && !message->descriptor->fields);
    Drover__Result empty = DROVER__RESULT__INIT;
    ck_assert(same(codec_hash(message, CODEC_WITHOUT_INCIDENTAL),
                   codec_hash(&empty.base, CODEC_WITHOUT_INCIDENTAL)));
    ASSERT_OK(codec_each_blob(message, NULL, NULL, &test_err));
    arena_free(&memory);
}

TEST(a_small_message_cannot_unpack_to_a_huge_one) {
    buffer bytes = {0};
    for (int i = 0; i < 1000000; i++)
        buffer_append(&bytes, "\x2a\x00", 2);
    assert_refused(&drover__progress__descriptor, bytes.data, bytes.size, "malformed Progress");
    buffer_free(&bytes);
}

static drover_status add_size(void *total, const Drover__Blob *blob, drover_error *err) {
    (void)err;
    *(uint64_t *)total += blob->size;
    return DROVER_OK;
}

TEST(a_clone_has_every_blob) {
    arena memory = {0};
    Drover__File *file = file_of(&memory, "a", "1"), *lines = file_of(&memory, "b", "22");
    Drover__Result result = DROVER__RESULT__INIT;
    result.files = &file;
    result.lines = &lines->blob;
    result.n_files = result.n_lines = 1;
    uint64_t total = 0;
    ASSERT_OK(codec_each_blob(codec_clone(&result.base, &memory, &test_err), add_size, &total, &test_err));
    ck_assert_uint_eq(total, 3);
    arena_free(&memory);
}
