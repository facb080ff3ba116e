/* Writes a tokenizer's added tokens in the two places where transformers looks for them. */
#include "engine/text/spec.h"
#include "engine/text/tokenizer.h"

/* Appends tokenizer.json's list of them or, `keyed` by id, tokenizer_config.json's object. */
static void write_added(buffer *out, const drover_tokenizer *t, bool keyed) {
    json_t *all = keyed ? json_object() : json_array();
    for (size_t i = 0; i < BUFFER_COUNT(&t->added.by_id, added_token); i++) {
        const added_token *token = &BUFFER_ITEMS(&t->added.by_id, added_token)[i];
        size_t length;
        const char *text = vocabulary_token(&t->added.vocabulary, token->id, &length);
        json_t *entry = json_pack("{si ss% sb sb sb sb sb}", "id", token->id, "content", text, length,
                                  "single_word", token->single_word, "lstrip", token->lstrip, "rstrip",
                                  token->rstrip, "normalized", token->normalized, "special", token->special);
        char id[16];
        snprintf(id, sizeof id, "%d", token->id);
        if (keyed)
            json_object_del(entry, "id");
        out->failed |= (keyed ? json_object_set_new(all, id, entry) : json_array_append_new(all, entry)) != 0;
    }
    json_write(out, all, 2);
    json_decref(all);
}

drover_status drover_tokenizer_list_added(const drover_tokenizer *tokenizer, char **text, drover_error *err) {
    buffer out = {0};
    write_added(&out, tokenizer, true);
    *text = buffer_take(&out);
    return *text ? DROVER_OK : error_memory(err);
}

/* The other members keep their very digits, on which Unigram's ties hang. */
static drover_status replace_added(const drover_tokenizer *t, const char *path, const buffer *file,
                                   buffer *out, drover_error *err) {
    json_reader r = json_reader_over(file->data, file->size);
    if (json_next(&r) != JSON_TOKEN_OBJECT)
        json_fail(&r, "an object was expected");
    buffer_append_text(out, "{\n\"added_tokens\": ");
    write_added(out, t, false);
    const char *start = r.at;
    for (json_token token; (token = json_next(&r)) > JSON_TOKEN_CLOSE; start = r.at) {
        bool kept = !json_key_is(&r, "added_tokens");
        start += strspn(start, ", \t\r\n");
        if (json_skip(&r, token) && kept) {
            buffer_append_text(out, ",\n");
            buffer_append(out, start, (size_t)(r.at - start));
        }
    }
    buffer_append_text(out, "\n}\n");
    drover_status status =
        json_finish(&r) ? buffer_status(out, err) : json_reader_error(&r, path, file->data, err);
    json_reader_free(&r);
    return status;
}

drover_status drover_tokenizer_rewrite_json(const drover_tokenizer *tokenizer, const char *path, char **text,
                                            size_t *length, drover_error *err) {
    buffer file = {0}, out = {0};
    drover_status status = tokenizer_read_text(path, TOKENIZER_MAX_FILE_BYTES, &file, err);
    if (status == DROVER_OK)
        status = replace_added(tokenizer, path, &file, &out, err);
    *length = out.size;
    *text = status == DROVER_OK ? buffer_take(&out) : NULL;
    buffer_free(&file);
    buffer_free(&out);
    return status;
}
