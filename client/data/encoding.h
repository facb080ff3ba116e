/* Users' text files to UTF-8, a piece at a time.
 *
 * A byte-order mark decides, and is dropped. Without one, zero bytes give UTF-16 away. Otherwise the text is
 * UTF-8 or, where that is allowed and its first byte above ASCII is not UTF-8, Windows-1252. Anything else
 * is an input error that names the line, and so is a file in which a guessed encoding is mixed with UTF-8.
 */
#ifndef DROVER_CLIENT_DATA_ENCODING_H
#define DROVER_CLIENT_DATA_ENCODING_H

#include <iconv.h>

#include "common/buffer.h"

/* Set the first three and leave the rest zero. */
typedef struct {
    const char *path; /* For errors. */
    const char *name; /* As iconv knows it, or NULL to find out. */
    bool allow_windows;

    bool started, converting, saw_utf8;
    bool guessed; /* Windows-1252 was chosen without being named. */
    bool guessed_utf16;
    size_t guess_line;        /* Of the first byte that was not UTF-8. */
    size_t run, run_newlines; /* Of ASCII bytes, up to where UTF-16 has been checked. */
    iconv_t converter;
    size_t lines;
} encoding_decoder;

/* Appends to `out` all that is whole in `in`, and leaves there the start of a character that was split. The
 * first piece has at least four bytes, unless it is the `last`. */
drover_status encoding_convert(encoding_decoder *decoder, buffer *in, bool last, buffer *out,
                               drover_error *err);
void encoding_free(encoding_decoder *decoder);

/* A whole file, which may be in Windows-1252. */
drover_status encoding_convert_all(const char *path, const char *text, size_t length, buffer *out,
                                   drover_error *err);

#endif
