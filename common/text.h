/* Text and numbers for people, and users' text made safe for the place where it is going. */
#ifndef DROVER_COMMON_TEXT_H
#define DROVER_COMMON_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/buffer.h"

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* Whether it starts with a letter or a digit and holds only those, '_', '-' and '.'. */
bool text_is_name(const char *text);
/* The number of single-byte edits from one to the other, for "did you mean". Reads at most 64 of each. */
size_t text_edit_distance(const char *a, const char *b);

/* The length of the longest start of `text` that is valid UTF-8. */
size_t text_utf8_prefix(const char *text, size_t length);
/* The columns that valid UTF-8 takes on a terminal. */
size_t text_width(const char *text, size_t length);

/* ---- Escaping. Each turns a byte that is not UTF-8 into U+FFFD. ---- */

void text_append_utf8(buffer *out, const char *text, size_t length);
/* Spells out control characters and overrides of direction, as \x1b or \u202e. With `keep_lines`, line
 * feeds and tabs pass. */
void text_append_terminal(buffer *out, const char *text, size_t length, bool keep_lines);
/* For content and for quoted attributes. */
void text_append_html(buffer *out, const char *text);
/* One cell, quoted if need be. Text that a spreadsheet would run as a formula gets an apostrophe first. */
void text_append_csv(buffer *out, const char *text);

/* ---- Numbers. Each formatter returns `text`. ---- */

#define TEXT_NUMBER_BYTES 32

/* The fewest digits that read back as the same value. */
char *text_from_double(double value, char text[TEXT_NUMBER_BYTES]);
char *text_from_float(float value, char text[TEXT_NUMBER_BYTES]);
char *text_from_count(uint64_t count, char text[TEXT_NUMBER_BYTES]);    /* 811,008 */
char *text_from_bytes(uint64_t bytes, char text[TEXT_NUMBER_BYTES]);    /* 1.5 GiB */
char *text_from_duration(double seconds, char text[TEXT_NUMBER_BYTES]); /* 12 ms, 4.2 s, 3m 05s, 2h 10m */

/* Each takes the whole of `text` or nothing. */
bool text_to_u64(const char *text, uint64_t *value);
bool text_to_double(const char *text, double *value); /* Finite values only. */

/* `text` has two digits a byte, in lower case, and a NUL. */
char *text_to_hex(const void *data, size_t size, char *text);
bool text_from_hex(const char *text, void *data, size_t size);

#endif
