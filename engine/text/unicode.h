/* Character properties as the reference tokenizer sees them. They come from tables of our own, so that token
 * ids do not change with the Unicode version of this machine's libraries. All text here is valid UTF-8.
 */
#ifndef DROVER_ENGINE_TEXT_UNICODE_H
#define DROVER_ENGINE_TEXT_UNICODE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    UNICODE_LETTER = 1 << 0,      /* \p{L} */
    UNICODE_NUMBER = 1 << 1,      /* \p{N} */
    UNICODE_SPACE = 1 << 2,       /* \s */
    UNICODE_NUMERIC = 1 << 3,     /* What the Digits pre-tokenizer splits on. */
    UNICODE_WORD = 1 << 4,        /* \w */
    UNICODE_PUNCTUATION = 1 << 5, /* With ASCII's symbols, as BERT has it. */
    UNICODE_CONTROL = 1 << 6,     /* What BERT's cleaning removes. */
    UNICODE_NONSPACING = 1 << 7,  /* What BERT strips as an accent. */
    UNICODE_MARK = 1 << 8,        /* What the StripAccents normalizer strips. */
    UNICODE_NORMALIZES = 1 << 9,  /* Has a decomposition or a combining class. */
};

/* SentencePiece writes a space as this. */
#define UNICODE_METASPACE "\u2581"

unsigned unicode_class(uint32_t code);
/* The simple mapping. U+0130 alone has a longer one, which adds U+0307. */
uint32_t unicode_lowercase(uint32_t code);

/* Reads the character at `text` and returns its length in bytes. */
static inline size_t unicode_decode(const char *text, uint32_t *code) {
    const uint8_t *bytes = (const uint8_t *)text;
    if (bytes[0] < 0x80) {
        *code = bytes[0];
        return 1;
    }
    size_t length = bytes[0] < 0xE0 ? 2 : bytes[0] < 0xF0 ? 3 : 4;
    uint32_t value = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++)
        value = value << 6 | (bytes[i] & 0x3FU);
    *code = value;
    return length;
}

/* Writes up to four bytes and returns how many. */
size_t unicode_encode(uint32_t code, char *out);
/* Reads exactly `digits` hexadecimal digits, in either case, from text that ends in NUL. */
bool unicode_from_hex(const char *text, size_t digits, uint32_t *code);
/* Where the character that ends at `at` starts. */
size_t unicode_previous(const char *text, size_t at);
size_t unicode_count(const char *text, size_t length);
/* The class of the character at `text`. */
unsigned unicode_class_at(const char *text);
/* The end of the run of whitespace that starts at `at`, and the start of the run that ends there. */
size_t unicode_skip_space(const char *text, size_t at, size_t length);
size_t unicode_skip_space_back(const char *text, size_t at, size_t floor);

#endif
