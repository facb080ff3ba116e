#include "engine/text/pipeline/charsmap.h"

#include <openssl/evp.h>
#include <string.h>
#include <utf8proc.h>

#include "common/text.h"
#include "engine/text/unicode.h"

enum { MAX_REPLACEMENT_BYTES = 256 };

/* 0, which matches no byte, outside the trie. */
static uint32_t unit_at(const charsmap *map, size_t index) {
    return index < map->unit_count ? BUFFER_ITEMS(&map->data, uint32_t)[1 + index] : 0;
}

/* A unit has a label in its low byte, a leaf if bit 8 is set, and from bit 10 the offset of its children,
 * which bit 9 scales by 256. A leaf has bit 31 set, and a place among the replacements. */
static size_t offset_of(uint32_t unit) {
    return (size_t)(unit >> 10) << (unit & 1U << 9 ? 8 : 0);
}

/* What replaces the shortest key that `text` starts with, as in the reference; NULL if there is none. */
static const char *find(const charsmap *map, const char *text, size_t length) {
    size_t at = offset_of(unit_at(map, 0));
    for (size_t i = 0; i < length && text[i]; i++) {
        uint32_t unit = unit_at(map, at ^= (uint8_t)text[i]);
        if ((unit & 0x800000FF) != (uint8_t)text[i])
            return NULL;
        at ^= offset_of(unit);
        if (unit & 1U << 8) {
            size_t place = 4 * (1 + map->unit_count) + (unit_at(map, at) & INT32_MAX);
            return place < map->data.size && (map->data.data[place] & 0xC0) != 0x80 ? map->data.data + place
                                                                                    : NULL;
        }
    }
    return NULL;
}

drover_status charsmap_load(charsmap *map, const char *base64, size_t length, drover_error *err) {
    if (length > CHARSMAP_MAX_BASE64_BYTES)
        return error_input(err, "the precompiled_charsmap is longer than %d MiB",
                           CHARSMAP_MAX_BASE64_BYTES >> 20);
    uint8_t *bytes = buffer_push(&map->data, length + 4);
    if (!bytes)
        return error_memory(err);
    int size = EVP_DecodeBlock(bytes, (const uint8_t *)base64, (int)length);
    map->unit_count = BUFFER_ITEMS(&map->data, uint32_t)[0] / 4;
    size_t start = 4 * (1 + map->unit_count);
    bool valid = size >= 4 && start <= (size_t)size;
    buffer_resize(&map->data, valid ? (size_t)size : 0);
    for (size_t at = start, part = 0; valid && at < map->data.size; at += part + 1) {
        part = strlen(map->data.data + at);
        valid = part <= MAX_REPLACEMENT_BYTES && text_utf8_prefix(map->data.data + at, part) == part;
    }
    if (!valid)
        return error_input(err, "the precompiled_charsmap is broken");
    for (char c = ' '; c < 0x7F; c++)
        map->keeps[(uint8_t)c] = !find(map, &c, 1);
    return DROVER_OK;
}

static size_t grapheme_end(text_piece in, size_t at) {
    uint32_t code, next;
    utf8proc_int32_t state = 0;
    for (at += unicode_decode(in.text + at, &code); at < in.length; code = next) {
        size_t length = unicode_decode(in.text + at, &next);
        if (utf8proc_grapheme_break_stateful((utf8proc_int32_t)code, (utf8proc_int32_t)next, &state))
            break;
        at += length;
    }
    return at;
}

static bool replace(const charsmap *map, text_piece in, size_t start, size_t end, size_t *copied,
                    piece_buffer *out) {
    const char *replacement = find(map, in.text + start, end - start);
    if (replacement) {
        piece_append(out, piece_slice(in, *copied, start));
        piece_append_for(out, replacement, strlen(replacement), in, start);
        *copied = end;
    }
    return replacement;
}

/* The reference looks up a grapheme of under 6 bytes whole, and failing that each of its characters. */
void charsmap_apply(const charsmap *map, text_piece in, size_t most_bytes, piece_buffer *out) {
    size_t copied = 0;
    for (size_t at = 0, end; at < in.length && out->text.size <= most_bytes; at = end) {
        uint8_t c = (uint8_t)in.text[at];
        end = at + 1;
        if (c < 0x80 && map->keeps[c] && (end == in.length || !(in.text[end] & 0x80)))
            continue;
        end = grapheme_end(in, at);
        if (end - at < 6 && replace(map, in, at, end, &copied, out))
            continue;
        for (size_t next; at < end && out->text.size <= most_bytes; at = next) {
            uint32_t code;
            next = at + unicode_decode(in.text + at, &code);
            replace(map, in, at, next, &copied, out);
        }
    }
    piece_append(out, piece_slice(in, copied, in.length));
}
