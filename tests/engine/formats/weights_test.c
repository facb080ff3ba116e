#include "engine/formats/weights.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "engine/formats/safetensors/write.h"
#include "tests/support/fault.h"
#include "tests/support/test.h"

#define FIXTURE(name) TEST_FIXTURES "/weights/" name

static const struct {
    const char *name, *path;
} FORMS[] = {
    {"model.safetensors", FIXTURE("reference.safetensors")},
    {"pytorch_model.bin", FIXTURE("zip.bin")},
    {"pytorch_model.bin", FIXTURE("legacy.bin")},
    {"pytorch_model.bin", FIXTURE("deflated.bin")},
};

/* Opens one file. Without `out`, closes it again. */
static drover_status open_as(const char *name, const char *path, weights **out) {
    drover_file file = {(char *)name, (char *)path};
    weights *w;
    drover_status status = weights_open(&(drover_files){NULL, &file, 1}, "model", &w, &test_err);
    if (out)
        *out = w;
    else
        weights_close(w);
    return status;
}

static const char *write_safetensors(const char *name, const char *header, const void *data, size_t size) {
    buffer bytes = {0};
    uint64_t length = strlen(header);
    buffer_append(&bytes, &length, sizeof length);
    buffer_append_text(&bytes, header);
    buffer_append(&bytes, data, size);
    const char *path = test_write_bytes(name, bytes.data, bytes.size);
    buffer_free(&bytes);
    return path;
}

/* Reads the rows from `first` on, and compares them as text. */
static void assert_values(const weights *w, const char *name, size_t first, const char *expected) {
    const weights_tensor *tensor = weights_find(w, name);
    ck_assert_msg(tensor, "no %s", name);
    float values[24];
    ASSERT_OK(weights_read_f32(w, tensor, first, tensor->rows - first, values, &test_err));
    buffer text = {0};
    for (size_t i = 0; i < (tensor->rows - first) * tensor->row_elements; i++)
        buffer_printf(&text, "%s%g", i ? " " : "", values[i]);
    ck_assert_str_eq(buffer_text(&text), expected);
    buffer_free(&text);
}

TEST_LOOP(every_form_gives_the_same_tensors, ARRAY_COUNT(FORMS)) {
    weights *w;
    ASSERT_OK(open_as(FORMS[_i].name, FORMS[_i].path, &w));
    ck_assert_uint_eq(weights_count(w), 60);
    ck_assert_str_eq(weights_at(w, 0)->name, "bfloat16");
    ck_assert_uint_eq(weights_index(w, weights_find(w, "bool")), 1);
    ck_assert_ptr_null(weights_find(w, "absent"));
    assert_values(w, "matrix", 3, "18 19 20 21 22 23");
    assert_values(w, "tied", 2, "12 13 14 15 16 17 18 19 20 21 22 23");
    assert_values(w, "transposed", 4, "4 10 16 22 5 11 17 23");
    assert_values(w, "permuted", 2, "2 6 10 14 18 22 3 7 11 15 19 23");
    assert_values(w, "offset", 0, "5 8 11");
    assert_values(w, "repeated", 0, "1 2 1 2");
    assert_values(w, "parameter", 0, "1.5 -2");
    assert_values(w, "scalar", 0, "7");
    assert_values(w, "empty", 0, "");
    assert_values(w, "uint8", 0, "200");
    assert_values(w, "bool", 0, "1 0");
    assert_values(w, "view.43", 0, "19");
    static const char *const TYPES[] = {"float16", "bfloat16", "float64", "int64", "int32"};
    for (size_t i = 0; i < ARRAY_COUNT(TYPES); i++)
        assert_values(w, TYPES[i], 0, "-3 0 96");
    weights_close(w);
}

TEST(every_half_widens_exactly_from_an_odd_offset) {
    enum { COUNT = 65536 };
    static uint16_t halves[COUNT];
    static float values[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        halves[i] = (uint16_t)i;
    const char *header = "{\"h\":{\"dtype\":\"F16\",\"shape\":[65536],\"data_offsets\":[0,131072]}}";
    ck_assert_uint_eq(strlen(header) % 2, 1);
    weights *w;
    ASSERT_OK(open_as("model.safetensors", write_safetensors("m", header, halves, sizeof halves), &w));
    ASSERT_OK(weights_read_f32(w, weights_at(w, 0), 0, COUNT, values, &test_err));
    size_t wrong = 0;
    for (int i = 0; i < COUNT; i++) {
        int exponent = i >> 10 & 31, fraction = i & 1023;
        float size = exponent == 31
                         ? INFINITY
                         : ldexpf((float)(fraction + (exponent ? 1024 : 0)), (exponent ? exponent : 1) - 25);
        wrong += exponent == 31 && fraction ? !isnan(values[i])
                                            : fabsf(values[i]) != size || !signbit(values[i]) != (i < 32768);
    }
    ck_assert_uint_eq(wrong, 0);
    weights_close(w);
}

TEST(a_type_that_cannot_be_read_is_listed_and_refused_by_name) {
    weights *w;
    const char *header = "{\"q\":{\"dtype\":\"F4\",\"shape\":[4],\"data_offsets\":[0,2]}}";
    ASSERT_OK(open_as("model.safetensors", write_safetensors("m", header, "ab", 2), &w));
    float values[4];
    ASSERT_ERROR(weights_read_f32(w, weights_at(w, 0), 0, 4, values, &test_err), DROVER_ERROR_INPUT,
                 "q is F4");
    weights_close(w);
}

#define BYTES(name, shape, offsets)                                                                          \
    "\"" name "\":{\"dtype\":\"U8\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

TEST(bad_headers_are_refused) {
    static const char *const CASES[][2] = {
        {"{" BYTES("a", "3", "0,3") "}", "surplus data"},
        {"{" BYTES("a", "5", "0,5") "}", "truncated"},
        {"{" BYTES("a", "3", "1,4") "}", "does not start where"},
        {"{" BYTES("a", "3", "0,3") "," BYTES("b", "2", "2,4") "}", "b does not start where"},
        {"{" BYTES("a", "2", "0,2") "," BYTES("a", "2", "2,4") "}", "given twice"},
        {"{" BYTES("a", "2", "0,4") "}", "do not fit"},
        {"{" BYTES("a", "4611686018427387905,4", "0,4") "}", "do not fit"},
        {"{" BYTES("a", "-4", "0,4") "}", "whole numbers"},
        {"{" BYTES("a", "4", "4,0") "}", "in order"},
        {"{" BYTES("a", "4,1,1,1,1,1,1,1,1", "0,4") "}", "dimensions"},
        {"{\"a\":{\"dtype\":\"Q4\",\"shape\":[4],\"data_offsets\":[0,4]}}", "unknown dtype Q4"},
        {"[]", "not a safetensors file"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(CASES); i++)
        ASSERT_ERROR(open_as("model.safetensors", write_safetensors("m", CASES[i][0], "data", 4), NULL),
                     DROVER_ERROR_INPUT, CASES[i][1]);
    ASSERT_ERROR(open_as("model.safetensors", test_write_bytes("m", "\0\0\0\0\1\0\0\0{}", 10), NULL),
                 DROVER_ERROR_INPUT, "more than 100000000");
}

TEST_LOOP(a_truncated_file_says_so, ARRAY_COUNT(FORMS)) {
    size_t size;
    const char *bytes = test_read(FORMS[_i].path, &size), *path = test_write_bytes("cut", bytes, size);
    for (size_t left = size; left-- > 0; left -= left < 97 ? 0 : 97) {
        ck_assert_int_eq(truncate(path, (off_t)left), 0);
        ASSERT_ERROR(open_as(FORMS[_i].name, path, NULL), DROVER_ERROR_INPUT, "truncated");
    }
}

TEST_LOOP(a_git_lfs_pointer_or_a_web_page_says_so, 2) {
    const char *pointer =
        test_write("p", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n");
    ASSERT_ERROR(open_as(FORMS[_i].name, pointer, NULL), DROVER_ERROR_INPUT, "Git LFS pointer");
    ASSERT_CONTAINS(test_err.message, FORMS[_i].name);
    ASSERT_ERROR(open_as(FORMS[_i].name, test_write("p", "<!DOCTYPE html>"), NULL), DROVER_ERROR_INPUT,
                 "web page");
}

TEST(only_a_state_dict_is_read) {
    ASSERT_ERROR(open_as("pytorch_model.bin", FIXTURE("module.bin"), NULL), DROVER_ERROR_INPUT,
                 "torch.nn.modules.linear.Identity");
    ASSERT_ERROR(open_as("pytorch_model.bin", FIXTURE("checkpoint.bin"), NULL), DROVER_ERROR_INPUT,
                 "epoch is not a tensor");
    ASSERT_ERROR(open_as("tf_model.h5", FIXTURE("zip.bin"), NULL), DROVER_ERROR_INPUT, "has no weights");
}

TEST(damaged_pickles_are_refused) {
    static const char *const CASES[][3] = {
        {"OrderedDict", "defaultdict", "names collections.defaultdict"},
        {"K\4K\6\x86", "K\5K\6\x86", "matrix does not fit its storage"},
        {"K\6K\1\x86", "K\7K\1\x86", "matrix does not fit its storage"},
        {"K\4K\6\x86", "K\4K\6\x95", "opcode 0x95"},
        {"K\4K\6\x86", "K\4h\xf0\x86", "nothing is at that place"},
        {"K\4K\6\x86", "K\4((\x86", "a mark is in a value's place"},
        {"little_endianq\2\x88", "little_endianq\2\x89", "big-endian"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(CASES); i++) {
        size_t size;
        char *bytes = (char *)test_read(FIXTURE("legacy.bin"), &size);
        char *at = memmem(bytes, size, CASES[i][0], strlen(CASES[i][0]));
        ck_assert_ptr_nonnull(at);
        memcpy(at, CASES[i][1], strlen(CASES[i][1])); /* NOLINT(bugprone-not-null-terminated-result) */
        ASSERT_ERROR(open_as("pytorch_model.bin", test_write_bytes("m", bytes, size), NULL),
                     DROVER_ERROR_INPUT, CASES[i][2]);
    }
}

static drover_status open_folder(weights **out) {
    drover_files files;
    ASSERT_OK(drover_files_from_folder(test_path(""), &files, &test_err));
    drover_status status = weights_open(&files, "model", out, &test_err);
    drover_files_free(&files);
    return status;
}

static void write_shards(const char *map) {
    write_safetensors("one.safetensors", "{" BYTES("b", "2", "0,2") "}", "\1\2", 2);
    write_safetensors("two.safetensors", "{" BYTES("a", "1", "0,1") "}", "\3", 1);
    char index[256];
    snprintf(index, sizeof index, "{\"weight_map\": {\"a\": \"two.safetensors\", %s}}", map);
    test_write("model.safetensors.index.json", index);
}

TEST(shards_are_joined_and_checked_against_their_index) {
    weights *w;
    write_shards("\"b\": \"one.safetensors\"");
    ASSERT_OK(open_folder(&w));
    assert_values(w, "a", 0, "3");
    assert_values(w, "b", 0, "1 2");
    weights_close(w);
    write_shards("\"b\": \"two.safetensors\"");
    ASSERT_ERROR(open_folder(&w), DROVER_ERROR_INPUT, "b is not in two.safetensors");
    write_shards("\"b\": \"three.safetensors\"");
    ASSERT_ERROR(open_folder(&w), DROVER_ERROR_INPUT, "lacks the shard three.safetensors");
    write_shards("\"b\": \"../one.safetensors\"");
    ASSERT_ERROR(open_folder(&w), DROVER_ERROR_INPUT, "in a file of the model's folder");
    ck_assert_int_eq(remove(test_path("model.safetensors.index.json")), 0);

    ASSERT_OK(file_copy(FIXTURE("legacy.bin"), test_path("part.bin"), 0666, &test_err));
    test_write("pytorch_model.bin.index.json", "{\"weight_map\": {\"scalar\": \"part.bin\"}}");
    ASSERT_OK(open_folder(&w));
    assert_values(w, "scalar", 0, "7");
    weights_close(w);
}

static drover_status fill_from(const safetensors_entry *entry, void *out, drover_error *err) {
    const weights_tensor *tensor = weights_find(entry->context, entry->name);
    return weights_read_raw(entry->context, tensor, 0, tensor->rows, out, err);
}

static drover_status convert(size_t form, const char *path) {
    weights *w;
    TRY(open_as(FORMS[form].name, FORMS[form].path, &w));
    safetensors_entry entries[60];
    for (size_t i = 0; i < ARRAY_COUNT(entries); i++) {
        const weights_tensor *tensor = weights_at(w, ARRAY_COUNT(entries) - 1 - i);
        entries[i] =
            (safetensors_entry){tensor->name, tensor->dtype, tensor->rank, .fill = fill_from, .context = w};
        memcpy(entries[i].shape, tensor->shape, sizeof tensor->shape);
    }
    drover_status status = safetensors_write(path, entries, ARRAY_COUNT(entries), &test_err);
    weights_close(w);
    return status;
}

TEST_LOOP(writing_gives_the_reference_bytes_or_fails_cleanly, ARRAY_COUNT(FORMS) + 1) {
    bool fail_writes = _i == ARRAY_COUNT(FORMS);
    const char *path = test_path("out.safetensors");
    for (size_t n = 0;; n++) {
        fault_arm(fail_writes ? FAULT_WRITE : FAULT_ALLOCATION, n);
        drover_status status = convert(fail_writes ? 0 : (size_t)_i, path);
        if (!fault_disarm()) {
            ASSERT_OK(status);
            ck_assert_uint_gt(n, 50);
            break;
        }
        ck_assert_int_eq(status, fail_writes ? DROVER_ERROR_IO : DROVER_ERROR_MEMORY);
        ck_assert(fail_writes || !file_exists(path));
    }
    size_t size, expected_size;
    const char *bytes = test_read(path, &size), *expected = test_read(FORMS[0].path, &expected_size);
    ck_assert_uint_eq(size, expected_size);
    ck_assert_mem_eq(bytes, expected, size);
}
