#include "client/data/encoding.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"

static void drop(buffer *in, size_t size) {
    if (!size)
        return;
    memmove(in->data, in->data + size, in->size - size);
    buffer_resize(in, in->size - size);
}

static drover_status open_converter(encoding_decoder *d, const char *name, drover_error *err) {
    d->name = name;
    d->converter = iconv_open("UTF-8", strcasecmp(name, "latin-1") == 0 ? "latin1" : name);
    d->converting = (intptr_t)d->converter != -1;
    return d->converting ? DROVER_OK
                         : error_input(err, "%s: the encoding '%.100s' is unknown", d->path, name);
}

static drover_status start(encoding_decoder *d, buffer *in, drover_error *err) {
    static const struct {
        const char *bytes, *name;
        size_t size;
    } marks[] = {{"\xef\xbb\xbf", NULL, 3},
                 {"\xff\xfe\0\0", "UTF-32LE", 4},
                 {"\0\0\xfe\xff", "UTF-32BE", 4},
                 {"\xff\xfe", "UTF-16LE", 2},
                 {"\xfe\xff", "UTF-16BE", 2}};
    d->started = true;
    for (size_t i = 0; i < ARRAY_COUNT(marks); i++) {
        if (in->size >= marks[i].size && memcmp(in->data, marks[i].bytes, marks[i].size) == 0) {
            drop(in, marks[i].size);
            d->saw_utf8 = true;
            return marks[i].name ? open_converter(d, marks[i].name, err) : DROVER_OK;
        }
    }
    const char *b = in->data;
    if (d->name &&
        (!strcasecmp(d->name, "utf-8") || !strcasecmp(d->name, "utf8") || !strcasecmp(d->name, "utf-8-sig")))
        d->saw_utf8 = true;
    else if (d->name)
        return open_converter(d, d->name, err);
    else if ((d->guessed_utf16 = in->size >= 4 && !b[0] == !b[2] && !b[1] == !b[3] && !b[0] != !b[1]))
        return open_converter(d, b[0] ? "UTF-16LE" : "UTF-16BE", err);
    return DROVER_OK;
}

static void count_lines(encoding_decoder *d, const char *text, size_t length) {
    for (const char *at = text; (at = memchr(at, '\n', length - (size_t)(at - text))); at++)
        d->lines++;
}

static size_t ascii_prefix(const char *text, size_t length) {
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, text + at, sizeof word);
        if (word & 0x8080808080808080U)
            break;
    }
    while (at < length && !(text[at] & 0x80))
        at++;
    return at;
}

/* Western text has accents here and there. Other alphabets give runs of high bytes. The first piece is judged
 * up to any line that is UTF-8, which convert_guess refuses. */
static bool looks_western(const char *text, size_t length) {
    size_t run = 0;
    for (size_t i = 0; i < length; i++) {
        size_t line = i && text[i - 1] == '\n' ? strcspn(text + i, "\n") : 0;
        if (ascii_prefix(text + i, line) < line && text_utf8_prefix(text + i, line) == line)
            break;
        run = text[i] & 0x80 ? run + 1 : 0;
        if (run >= 4 || !text[i])
            return false;
    }
    return true;
}

static drover_status convert(encoding_decoder *d, buffer *in, size_t ready, bool last, buffer *out,
                             drover_error *err) {
    if (!buffer_reserve(out, 4 * in->size + 16))
        return error_memory(err);
    char *from = in->data, *to = out->data + out->size;
    size_t left = ready, room = 4 * in->size + 16;
    bool failed =
        left && iconv(d->converter, &from, &left, &to, &room) == (size_t)-1 && (errno != EINVAL || last);
    size_t size = (size_t)(to - out->data) - out->size;
    failed |= text_utf8_prefix(out->data + out->size, size) != size;
    count_lines(d, out->data + out->size, size);
    buffer_resize(out, out->size + size);
    drop(in, ready - left);
    if (failed)
        return error_input(err, "%s:%zu: the text is not valid %s%s", d->path, d->lines + 1, d->name,
                           d->guessed ? " or UTF-8; save it as UTF-8" : "");
    return DROVER_OK;
}

/* The length of the UTF-8 character of several bytes at `text`, or 0. A letter before closing punctuation, as
 * in German's "gro\xdf\x93" and French's "caf\xe9\xa0\xbb", is one only by chance. */
static size_t utf8_character(const char *text, size_t length) {
    unsigned char lead = (unsigned char)*text;
    size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc2 || size > length || text_utf8_prefix(text, size) != size)
        return 0;
    bool letter = lead == 0xc9 || lead == 0xdf || (lead >= 0xe0 && lead != 0xe2);
    return letter && strspn(text + 1, "\x85\x91\x92\x93\x94\x96\x97\xa0\xab\xbb") >= size - 1 ? 0 : size;
}

/* The last bytes of a piece wait for the next, since a character may start in them. */
static drover_status convert_guess(encoding_decoder *d, buffer *in, bool last, buffer *out,
                                   drover_error *err) {
    size_t ready = last ? in->size : in->size > 3 ? in->size - 3 : 0;
    for (size_t at = 0; (at += ascii_prefix(in->data + at, ready - at)) < ready; at++) {
        if (!utf8_character(in->data + at, in->size - at))
            continue;
        count_lines(d, in->data, at);
        return error_input(
            err,
            "%s:%zu: a byte here is not UTF-8, while line %zu is: the file mixes Windows-1252 with "
            "UTF-8; mend this line and any like it, or give a dataset its encoding",
            d->path, d->guess_line, d->lines + 1);
    }
    return convert(d, in, ready, last, out, err);
}

/* Lines of UTF-8 read as UTF-16 would pass for Chinese. No real UTF-16 has a long run of ASCII bytes with a
 * few line feeds in it, or ends in one. */
static drover_status check_utf16(encoding_decoder *d, const buffer *in, bool last, drover_error *err) {
    for (size_t i = 0; i < in->size; i++) {
        char c = in->data[i];
        bool ascii = (c >= ' ' && c < 0x7f) || c == '\n' || c == '\r' || c == '\t';
        d->run = ascii ? d->run + 1 : 0;
        d->run_newlines = ascii ? d->run_newlines + (c == '\n') : 0;
        if (c == '\n' && d->run >= 4 * d->run_newlines &&
            (d->run >= 64 || (last && i + 1 == in->size && d->run >= 6)))
            return error_input(
                err, "%s: the file mixes UTF-16 with UTF-8; save it as one, or give a dataset its encoding",
                d->path);
    }
    return DROVER_OK;
}

static drover_status copy_utf8(encoding_decoder *d, buffer *in, bool last, buffer *out, drover_error *err) {
    size_t valid = 0;
    while ((valid += ascii_prefix(in->data + valid, in->size - valid)) < in->size) {
        size_t left = in->size - valid, size = text_utf8_prefix(in->data + valid, left < 8 ? left : 8);
        if (!size)
            break;
        valid += size;
        d->saw_utf8 = true;
    }
    buffer_append(out, in->data, valid);
    count_lines(d, in->data, valid);
    drop(in, valid);
    if (!in->size || (in->size < 4 && !last))
        return buffer_status(out, err);
    if (d->saw_utf8 && !d->name)
        return error_input(
            err,
            "%s:%zu: the byte 0x%02x is not UTF-8, as the text before it is: the file mixes UTF-8 "
            "with another encoding, such as Windows-1252; mend that line",
            d->path, d->lines + 1, (unsigned char)in->data[0]);
    if (d->saw_utf8 || !d->allow_windows || !looks_western(in->data, in->size))
        return error_input(err,
                           "%s:%zu: the byte 0x%02x is not UTF-8; save the file as UTF-8, or give a dataset "
                           "its encoding, as in encoding: windows-1252",
                           d->path, d->lines + 1, (unsigned char)in->data[0]);
    d->guessed = true;
    d->guess_line = d->lines + 1;
    TRY(open_converter(d, "Windows-1252", err));
    return convert_guess(d, in, last, out, err);
}

drover_status encoding_convert(encoding_decoder *decoder, buffer *in, bool last, buffer *out,
                               drover_error *err) {
    if (!in->size)
        return buffer_status(in, err);
    if (!decoder->started)
        TRY(start(decoder, in, err));
    if (decoder->guessed_utf16)
        TRY(check_utf16(decoder, in, last, err));
    if (decoder->guessed)
        return convert_guess(decoder, in, last, out, err);
    return decoder->converting ? convert(decoder, in, in->size, last, out, err)
                               : copy_utf8(decoder, in, last, out, err);
}

void encoding_free(encoding_decoder *decoder) {
    if (decoder->converting)
        iconv_close(decoder->converter);
    decoder->converting = false;
}

drover_status encoding_convert_all(const char *path, const char *text, size_t length, buffer *out,
                                   drover_error *err) {
    encoding_decoder decoder = {.path = path, .allow_windows = true};
    buffer in = {0};
    buffer_append(&in, text, length);
    drover_status status = encoding_convert(&decoder, &in, true, out, err);
    encoding_free(&decoder);
    buffer_free(&in);
    return status;
}
