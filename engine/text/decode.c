#include "common/text.h"
#include "engine/text/tokenizer.h"

/* The length of the broken sequence at `bytes`: its first byte, and those that could have followed that. */
static size_t broken_length(const uint8_t *bytes, size_t size) {
    uint8_t lead = bytes[0];
    size_t whole = lead < 0xE0 || lead > 0xF4 ? 1 : lead < 0xF0 ? 3 : 4;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (whole == 1 || size < 2 || bytes[1] < low || bytes[1] > high)
        return 1;
    return whole == 4 && size > 2 && (bytes[2] & 0xC0) == 0x80 ? 3 : 2;
}

/* Like the reference, gives one U+FFFD for a character that was cut short, and not one for each byte. */
static void append_mended(buffer *out, const char *text, size_t size) {
    for (size_t at = 0; at < size;) {
        size_t valid = text_utf8_prefix(text + at, size - at);
        buffer_append(out, text + at, valid);
        at += valid;
        if (at < size) {
            buffer_append_text(out, "\xEF\xBF\xBD");
            at += broken_length((const uint8_t *)text + at, size - at);
        }
    }
}

drover_status drover_tokenizer_decode(const drover_tokenizer *tokenizer, const int32_t *ids, size_t count,
                                      bool skip_special_tokens, char **text, size_t *length,
                                      drover_error *err) {
    token_list tokens = {0};
    buffer mended = {0};
    bool first = true;
    for (size_t i = 0; i < count; i++) {
        const added_token *added = added_tokens_get(&tokenizer->added, ids[i]);
        size_t size = added ? added->length : 0;
        const char *token =
            added ? added->text : vocabulary_token(&tokenizer->model.vocabulary, ids[i], &size);
        if (!token || (added && added->special && skip_special_tokens))
            continue;
        if (token_model_is_spelt(&tokenizer->model)) {
            buffer_append(&tokens.text, token, size);
            token_list_close(&tokens);
        } else {
            tokenizer->model.kind->decode(&tokenizer->model, token, size, first, &tokens.text);
        }
        first = false;
    }
    decoder_run(&tokenizer->decoder, &tokens);
    append_mended(&mended, tokens.text.data, tokens.text.size);
    mended.failed |= tokens.text.failed || tokens.ends.failed;
    buffer_free(&tokens.text);
    buffer_free(&tokens.ends);
    if (length)
        *length = mended.size;
    *text = buffer_take(&mended);
    return *text ? DROVER_OK : error_memory(err);
}
