/* Folders and the cache. tests/integration/test_hub.py covers the network. */
#include "client/hub/hub.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/file.h"
#include "tests/support/fault.h"
#include "tests/support/test.h"

#define COMMIT "0123456789012345678901234567890123456789"
#define SNAPSHOT "hub/models--org--m/snapshots/" COMMIT

/* Makes each of the files, which are separated by spaces, holding an index of one shard. */
static void write_files(const char *folder, const char *names) {
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HUB_CACHE", test_path("hub"), 1);
    for (const char *name = names; *name; name += strspn(name, " ")) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%.*s", folder, (int)strcspn(name, " "), name);
        test_write(path, "{\"weight_map\": {\"a\": \"part/1.bin\"}}");
        name += strcspn(name, " ");
    }
}

static void assert_listed(const char *name, hub_want want, const char *expected) {
    drover_files files = {0};
    buffer names = {0};
    ASSERT_OK(hub_resolve_model(name, test_path(""), want, &files, &test_err));
    for (size_t i = 0; i < files.count; i++)
        buffer_printf(&names, "%s%s", i ? " " : "", files.items[i].name);
    ck_assert_str_eq(buffer_text(&names), expected);
    buffer_free(&names);
    drover_files_free(&files);
}

static drover_status resolve_model(const char *name, const char *base_dir) {
    drover_files files = {0};
    drover_status status = hub_resolve_model(name, base_dir, HUB_MODEL, &files, &test_err);
    drover_files_free(&files);
    return status;
}

TEST(a_folder_gives_one_form_of_each_thing) {
    write_files(
        "m",
        "README.md config.json merges.txt model.safetensors pytorch_model.bin tokenizer.json vocab.json");
    assert_listed("m", HUB_MODEL, "config.json model.safetensors tokenizer.json");
    write_files("old", "config.json merges.txt part/1.bin pytorch_model.bin.index.json vocab.json");
    assert_listed("old", HUB_MODEL,
                  "config.json merges.txt part/1.bin pytorch_model.bin.index.json vocab.json");
    assert_listed("old", HUB_TOKENIZER, "config.json merges.txt vocab.json");
}

TEST(an_adapter_is_told_from_a_model) {
    write_files("a", "adapter_config.json adapter_model.bin labels.json optimizer.pt");
    write_files("m", "config.json");
    assert_listed("a", HUB_ADAPTER, "adapter_config.json adapter_model.bin labels.json");
    bool is_adapter;
    ASSERT_OK(hub_is_adapter("a", test_path(""), &is_adapter, &test_err));
    ck_assert(is_adapter);
    ASSERT_OK(hub_is_adapter("m", test_path(""), &is_adapter, &test_err));
    ck_assert(!is_adapter);
    ASSERT_ERROR(resolve_model("a", test_path("")), DROVER_ERROR_INPUT, "it holds an adapter");
}

TEST(a_folder_that_cannot_serve_says_why) {
    write_files("m", "config.json q4.gguf");
    ASSERT_ERROR(resolve_model("m", test_path("")), DROVER_ERROR_INPUT, "does not read q4.gguf");
    ASSERT_ERROR(resolve_model("m/q4.gguf", test_path("")), DROVER_ERROR_INPUT, "name the folder");
    write_files("m", "model.safetensors.index.json");
    ASSERT_ERROR(resolve_model("m", test_path("")), DROVER_ERROR_INPUT, "it has no part/1.bin");
    test_write("m/model.safetensors.index.json", "{\"weight_map\": {\"a\": \"../m/config.json\"}}");
    ASSERT_ERROR(resolve_model("m", test_path("")), DROVER_ERROR_INPUT, "in a file of the model's folder");
}

TEST_LOOP(resolving_survives_any_failed_allocation, 2) {
    write_files(SNAPSHOT, "config.json part/1.bin pytorch_model.bin.index.json tokenizer.json");
    test_write("hub/models--org--m/refs/main", COMMIT);
    test_write("hub/models--org--m/trees/" COMMIT ".json", "{}");
    const char *folder = test_path("");
    for (size_t n = 0;; n++) {
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status = resolve_model(_i ? "org/m" : SNAPSHOT, folder);
        if (!fault_disarm()) {
            ASSERT_OK(status);
            ck_assert_uint_gt(n, 10);
            break;
        }
        ck_assert_int_eq(status, DROVER_ERROR_MEMORY);
    }
}
