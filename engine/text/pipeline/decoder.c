#include "engine/text/pipeline/decoder.h"

#include "common/text.h"
#include "engine/text/spec.h"
#include "engine/text/unicode.h"

drover_status decoder_parse(decoder *d, const json_t *spec, drover_error *err) {
    if (spec_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "decoders");
        for (size_t i = 0; i < json_array_size(parts); i++)
            TRY(decoder_parse(d, json_array_get(parts, i), err));
        return DROVER_OK;
    }
    decoder_step step = {DECODE_SPACED, .from = ""};
    const char *from = "-", *to = "";
    if (spec_is(spec, "Replace")) {
        step.kind = DECODE_REPLACE;
        from = json_get_text(json_object_get(spec, "pattern"), "String", "");
        to = json_get_text(spec, "content", "");
    } else if (spec_is(spec, "Metaspace")) {
        step.kind = spec_prepends(spec, "never") ? DECODE_REPLACE : DECODE_METASPACE;
        from = json_get_text(spec, "replacement", UNICODE_METASPACE);
        to = " ";
    } else if (spec_is(spec, "Strip")) {
        step = (decoder_step){DECODE_STRIP, .start = (size_t)json_get_integer(spec, "start", 0),
                              .stop = (size_t)json_get_integer(spec, "stop", 0)};
        from = json_get_text(spec, "content", " ");
    } else if (spec_is(spec, "ByteFallback") || spec_is(spec, "Fuse")) {
        step.kind = spec_is(spec, "Fuse") ? DECODE_FUSE : DECODE_BYTES;
    } else if (!spec_is_absent(spec)) {
        return spec_unsupported(err, "decoder", spec);
    }
    if (!from[0] || strlen(from) > DECODER_MAX_TEXT_BYTES || strlen(to) > strlen(from))
        return error_input(err, "a decoder may replace only a string of 1 to %d bytes, with one no longer",
                           DECODER_MAX_TEXT_BYTES);
    if (d->count == DECODER_MAX_STEPS)
        return error_input(err, "the decoder has more than %d steps", DECODER_MAX_STEPS);
    memcpy(step.from, from, strlen(from));
    memcpy(step.to, to, strlen(to));
    d->steps[d->count++] = step;
    return DROVER_OK;
}

static void append_replaced(buffer *out, const char *token, const char *end, const char *from,
                            const char *to) {
    for (const char *found; (found = memmem(token, (size_t)(end - token), from, strlen(from)));
         token = found + strlen(from)) {
        buffer_append(out, token, (size_t)(found - token));
        buffer_append_text(out, to);
    }
    buffer_append(out, token, (size_t)(end - token));
}

static void append_stripped(buffer *out, const char *token, const char *end, const decoder_step *step) {
    size_t length = strlen(step->from);
    for (size_t i = 0;
         i < step->start && (size_t)(end - token) >= length && memcmp(token, step->from, length) == 0; i++)
        token += length;
    for (size_t i = 0;
         i < step->stop && (size_t)(end - token) >= length && memcmp(end - length, step->from, length) == 0;
         i++)
        end -= length;
    buffer_append(out, token, (size_t)(end - token));
}

/* A run of byte tokens is one token, or if it is not UTF-8, a U+FFFD for each byte. */
static void close_bytes(token_list *out, size_t count) {
    if (count == 0 || out->text.failed)
        return;
    if (text_utf8_prefix(out->text.data + out->text.size - count, count) == count) {
        token_list_close(out);
        return;
    }
    out->text.size -= count;
    for (size_t i = 0; i < count; i++) {
        buffer_append_text(&out->text, "\xEF\xBF\xBD");
        token_list_close(out);
    }
}

static void run_step(const decoder_step *step, const token_list *in, token_list *out) {
    size_t count = BUFFER_COUNT(&in->ends, size_t), bytes = 0;
    const char *text = buffer_text(&in->text), *token = text, *end;
    for (size_t i = 0; i < count; i++, token = end) {
        end = text + BUFFER_ITEMS(&in->ends, size_t)[i];
        uint32_t byte;
        if (step->kind == DECODE_BYTES && end - token == 6 && memcmp(token, "<0x", 3) == 0 &&
            token[5] == '>' && unicode_from_hex(token + 3, 2, &byte)) {
            buffer_append_byte(&out->text, (char)byte);
            bytes++;
            continue;
        }
        close_bytes(out, bytes);
        bytes = 0;
        buffer_append(&out->text, " ", step->kind == DECODE_SPACED && i > 0);
        if (step->kind == DECODE_REPLACE || step->kind == DECODE_METASPACE)
            append_replaced(&out->text, token, end, step->from,
                            step->kind == DECODE_METASPACE && i == 0 ? "" : step->to);
        else
            append_stripped(&out->text, token, end, step);
        if (step->kind != DECODE_FUSE || i + 1 == count)
            token_list_close(out);
    }
    close_bytes(out, bytes);
}

void decoder_run(const decoder *d, token_list *tokens) {
    for (size_t i = 0; i < d->count; i++) {
        token_list next = {.text.failed = tokens->text.failed || tokens->ends.failed};
        if (!next.text.failed)
            run_step(&d->steps[i], tokens, &next);
        buffer_free(&tokens->text);
        buffer_free(&tokens->ends);
        *tokens = next;
    }
}
