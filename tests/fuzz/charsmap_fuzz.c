/* A precompiled charsmap, as bytes. It is applied to a fixed text and to the UTF-8 with which it ends, and
 * must give UTF-8 with a flag for each byte. */
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "engine/text/pipeline/charsmap.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_TEXT_BYTES = 64 };

static void apply(const charsmap *map, const char *text, size_t length) {
    static const uint8_t GRADED[MOST_TEXT_BYTES] = {1};
    piece_buffer out = {0};
    charsmap_apply(map, (text_piece){text, GRADED, text_utf8_prefix(text, length)}, SIZE_MAX, &out);
    if (text_utf8_prefix(buffer_text(&out.text), out.text.size) != out.text.size ||
        out.graded.size != out.text.size)
        abort();
    piece_buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char TEXT[] = "a\t\r\n\4e\u0301 \ufb01\uff21\u2167\U0001F1E9\U0001F1EA";
    char *base64 = malloc((size + 2) / 3 * 4 + 1);
    charsmap map = {0};
    drover_error err;
    if (base64 && charsmap_load(&map, base64, (size_t)EVP_EncodeBlock((uint8_t *)base64, data, (int)size),
                                &err) == DROVER_OK) {
        size_t tail = size < MOST_TEXT_BYTES / 4 ? size : MOST_TEXT_BYTES / 4;
        apply(&map, TEXT, strlen(TEXT));
        apply(&map, (const char *)data + size - tail, tail);
    }
    buffer_free(&map.data);
    free(base64);
    return 0;
}
