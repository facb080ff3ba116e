#include "engine/text/unicode.h"

#include <utf8proc.h>

typedef struct {
    uint32_t first, last, stride;
    int32_t delta;
} lowercase_run;

/* An entry of CLASS_RUNS is the first code point of a run, followed by the run's class in the low bits. */
enum { CLASS_BITS = 11, CLASS_MASK = (1 << CLASS_BITS) - 1 };

#include "engine/text/unicode_tables.inc"

unsigned unicode_class(uint32_t code) {
    uint32_t key = code << CLASS_BITS | CLASS_MASK;
    size_t low = 0;
    for (size_t count = sizeof CLASS_RUNS / sizeof *CLASS_RUNS; count > 1; count -= count / 2)
        low += CLASS_RUNS[low + count / 2] <= key ? count / 2 : 0;
    return CLASS_RUNS[low] & CLASS_MASK;
}

uint32_t unicode_lowercase(uint32_t code) {
    size_t low = 0;
    for (size_t count = sizeof LOWERCASE_RUNS / sizeof *LOWERCASE_RUNS; count > 1; count -= count / 2)
        low += LOWERCASE_RUNS[low + count / 2].first <= code ? count / 2 : 0;
    const lowercase_run *run = &LOWERCASE_RUNS[low];
    if (code < run->first || code > run->last || (code - run->first) % run->stride != 0)
        return code;
    return (uint32_t)((int32_t)code + run->delta);
}

size_t unicode_encode(uint32_t code, char *out) {
    return (size_t)utf8proc_encode_char((utf8proc_int32_t)code, (utf8proc_uint8_t *)out);
}

bool unicode_from_hex(const char *text, size_t digits, uint32_t *code) {
    *code = 0;
    for (size_t i = 0; i < digits; i++) {
        uint32_t digit = (uint32_t)text[i] - '0', letter = ((uint32_t)text[i] | 0x20) - 'a';
        if (digit > 9 && letter > 5)
            return false;
        *code = *code << 4 | (digit > 9 ? letter + 10 : digit);
    }
    return true;
}

size_t unicode_previous(const char *text, size_t at) {
    do
        at--;
    while ((text[at] & 0xC0) == 0x80);
    return at;
}

size_t unicode_count(const char *text, size_t length) {
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += (text[i] & 0xC0) != 0x80;
    return count;
}

unsigned unicode_class_at(const char *text) {
    uint32_t code;
    unicode_decode(text, &code);
    return unicode_class(code);
}

size_t unicode_skip_space(const char *text, size_t at, size_t length) {
    uint32_t code;
    while (at < length && unicode_class_at(text + at) & UNICODE_SPACE)
        at += unicode_decode(text + at, &code);
    return at;
}

size_t unicode_skip_space_back(const char *text, size_t at, size_t floor) {
    while (at > floor && unicode_class_at(text + unicode_previous(text, at)) & UNICODE_SPACE)
        at = unicode_previous(text, at);
    return at;
}
