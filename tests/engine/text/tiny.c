#include "tests/engine/text/tiny.h"

#include "common/file.h"

json_t *tiny_read(const char *fixture) {
    char path[PATH_MAX];
    json_t *value;
    ASSERT_OK(path_join(path, TEST_FIXTURES "/tokenizers", fixture, &test_err));
    ASSERT_OK(json_read_file(path, 1 << 20, &value, &test_err));
    return value;
}

void tiny_write(const char *fixture, const json_t *changes) {
    json_t *spec = tiny_read(fixture), *value;
    const char *key;
    json_object_foreach((json_t *)changes, key, value) {
        if (strcmp(key, "model") == 0)
            json_object_update(json_object_get(spec, key), value);
        else
            json_object_set(spec, key, value);
    }
    ck_assert_int_eq(json_dump_file(spec, test_path("tokenizer.json"), JSON_INDENT(1) | JSON_ENSURE_ASCII),
                     0);
    json_decref(spec);
}

drover_status tiny_open(drover_tokenizer **out) {
    drover_files files;
    ASSERT_OK(drover_files_from_folder(test_path(""), &files, &test_err));
    drover_status status = drover_tokenizer_open(&files, out, &test_err);
    drover_files_free(&files);
    return status;
}

drover_status tiny_open_changed(const char *fixture, const char *changes, drover_tokenizer **out) {
    json_t *parsed;
    ASSERT_OK(json_parse("changes", changes, strlen(changes), &parsed, &test_err));
    tiny_write(fixture, parsed);
    json_decref(parsed);
    return tiny_open(out);
}

const char *tiny_spell(const drover_tokenizer *t, const drover_tokens *tokens, const uint8_t *marks) {
    static buffer text;
    buffer_resize(&text, 0);
    for (size_t i = 0; i < tokens->count; i++)
        if (!marks || marks[i])
            buffer_printf(&text, "%s%s", text.size ? "|" : "", drover_tokenizer_token(t, tokens->ids[i]));
    return buffer_text(&text);
}
