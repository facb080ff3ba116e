#include "engine/text/pipeline/normalizer.h"

#include "engine/text/spec.h"
#include "engine/text/unicode.h"

/* A chain of replacements could otherwise fill the memory. Unicode's own forms grow at most 11 times. */
enum { MAX_GROWTH = 32, MAX_CONTENT_BYTES = 256 };

static drover_status read_operands(normalizer_operands *o, step_kind step, const json_t *spec,
                                   drover_error *err) {
    const char *base64 = json_get_text(spec, "precompiled_charsmap", "");
    if (step == STEP_PRECOMPILED)
        return charsmap_load(&o->map, base64, strlen(base64), err);
    if (step != STEP_PREPEND && step != STEP_REPLACE)
        return DROVER_OK;
    const json_t *content = json_object_get(spec, step == STEP_PREPEND ? "prepend" : "content");
    if (!json_is_string(content) || json_string_length(content) > MAX_CONTENT_BYTES)
        return error_input(err, "the normalizer %s needs a string of up to %d bytes",
                           json_get_text(spec, "type", ""), MAX_CONTENT_BYTES);
    buffer_append(&o->content, json_string_value(content), json_string_length(content));
    TRY(buffer_status(&o->content, err));
    return step == STEP_REPLACE ? pattern_parse(&o->pattern, spec, err) : DROVER_OK;
}

drover_status normalizer_parse(normalizer *n, const json_t *spec, drover_error *err) {
    if (spec_is_absent(spec))
        return DROVER_OK;
    if (spec_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "normalizers");
        for (size_t i = 0; i < json_array_size(parts); i++)
            TRY(normalizer_parse(n, json_array_get(parts, i), err));
        return DROVER_OK;
    }
    bool lowercase = spec_get_flag(spec, "lowercase", true),
         strip = spec_get_flag(spec, "strip_accents", lowercase);
    const struct {
        const char *type;
        step_kind step;
        bool wanted;
    } rows[] = {
        {"NFD", STEP_DECOMPOSE, true},
        {"NFC", STEP_DECOMPOSE, true},
        {"NFC", STEP_COMPOSE, true},
        {"NFKD", STEP_DECOMPOSE_COMPATIBLY, true},
        {"NFKC", STEP_DECOMPOSE_COMPATIBLY, true},
        {"NFKC", STEP_COMPOSE, true},
        {"Lowercase", STEP_LOWERCASE, true},
        {"StripAccents", STEP_DROP_MARKS, true},
        {"Strip", STEP_STRIP_LEFT, spec_get_flag(spec, "strip_left", true)},
        {"Strip", STEP_STRIP_RIGHT, spec_get_flag(spec, "strip_right", true)},
        {"Prepend", STEP_PREPEND, true},
        {"Replace", STEP_REPLACE, true},
        {"Precompiled", STEP_PRECOMPILED, json_get_text(spec, "precompiled_charsmap", "")[0]},
        {"BertNormalizer", STEP_CLEAN, spec_get_flag(spec, "clean_text", true)},
        {"BertNormalizer", STEP_SPACE_CHINESE, spec_get_flag(spec, "handle_chinese_chars", true)},
        {"BertNormalizer", STEP_DECOMPOSE, strip},
        {"BertNormalizer", STEP_DROP_NONSPACING, strip},
        {"BertNormalizer", STEP_LOWERCASE, lowercase},
    };
    bool known = false;
    for (size_t i = 0; i < ARRAY_COUNT(rows); i++) {
        known |= spec_is(spec, rows[i].type);
        if (!spec_is(spec, rows[i].type) || !rows[i].wanted)
            continue;
        if (n->count == NORMALIZER_MAX_STEPS)
            return error_input(err, "the normalizer has more than %d steps", NORMALIZER_MAX_STEPS);
        n->steps[n->count] = rows[i].step;
        TRY(read_operands(&n->operands[n->count++], rows[i].step, spec, err));
    }
    return known ? DROVER_OK : spec_unsupported(err, "normalizer", spec);
}

void normalizer_free(normalizer *n) {
    for (size_t i = 0; i < n->count; i++) {
        pattern_free(&n->operands[i].pattern);
        buffer_free(&n->operands[i].content);
        buffer_free(&n->operands[i].map.data);
    }
    for (size_t i = 0; i < 2; i++) {
        buffer_free(&n->characters[i]);
        piece_buffer_free(&n->texts[i]);
    }
}

/* Stops replacing once `out` is longer than `most_bytes`. */
static drover_status replace(normalizer *n, const normalizer_operands *o, text_piece in, size_t most_bytes,
                             piece_buffer *out, drover_error *err) {
    size_t copied = 0;
    for (size_t from = 0, start, end; from < in.length && out->text.size <= most_bytes;) {
        TRY(pattern_find(&o->pattern, in.text, in.length, from, &start, &end, err));
        if (start == in.length)
            break;
        if (start == end)
            return error_input(err, "a Replace whose regex matches nothing is not supported");
        /* In the reference, the new text takes the place of the last character that it replaces. */
        n->lost_start |= start == 0 && (o->content.size == 0 || unicode_count(in.text, end) > 1);
        piece_append(out, piece_slice(in, copied, start));
        piece_append_for(out, o->content.data, o->content.size, in, end - 1);
        from = copied = end;
    }
    piece_append(out, piece_slice(in, copied, in.length));
    return DROVER_OK;
}

/* Runs the step at `*at`, or all the steps on characters from there, and moves past them. */
static drover_status run_steps(normalizer *n, size_t *at, text_piece *text, size_t *spare, size_t most_bytes,
                               drover_error *err) {
    size_t first = (*at)++;
    const normalizer_operands *o = &n->operands[first];
    piece_buffer *out = &n->texts[*spare];
    out->text.size = out->graded.size = 0;
    switch (n->steps[first]) {
    case STEP_STRIP_LEFT:
        n->lost_start |= unicode_class_at(text->text) & UNICODE_SPACE;
        *text = piece_slice(*text, unicode_skip_space(text->text, 0, text->length), text->length);
        return DROVER_OK;
    case STEP_STRIP_RIGHT:
        text->length = unicode_skip_space_back(text->text, text->length, 0);
        return DROVER_OK;
    case STEP_PREPEND:
        piece_append_for(out, o->content.data, o->content.size, *text, 0);
        piece_append(out, *text);
        break;
    case STEP_REPLACE: TRY(replace(n, o, *text, most_bytes, out, err)); break;
    case STEP_PRECOMPILED: charsmap_apply(&o->map, *text, most_bytes, out); break;
    default:
        while (*at < n->count && n->steps[*at] < STEP_STRIP_LEFT)
            ++*at;
        if (characters_unchanged(n->steps + first, *at - first, *text))
            return DROVER_OK;
        characters_run(n->steps + first, *at - first, *text, n->characters, out);
    }
    *spare ^= 1;
    return piece_take(out, text, err);
}

drover_status normalizer_run(normalizer *n, text_piece in, text_piece *out, drover_error *err) {
    *out = in;
    n->lost_start = false;
    size_t most_bytes = MAX_GROWTH * (in.length + MAX_CONTENT_BYTES);
    for (size_t at = 0, spare = 0; at < n->count && out->length > 0;) {
        TRY(run_steps(n, &at, out, &spare, most_bytes, err));
        if (out->length > most_bytes)
            return error_input(err, "the normalizer makes the text more than %d times as long", MAX_GROWTH);
    }
    return DROVER_OK;
}
