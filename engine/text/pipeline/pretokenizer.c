#include "engine/text/pipeline/pretokenizer.h"

#include "engine/text/spec.h"
#include "engine/text/unicode.h"

static drover_status add_step(pretokenizer *p, pattern_kind kind, unsigned character_class,
                              split_behavior behavior, drover_error *err) {
    if (p->count == PRETOKENIZER_MAX_STEPS)
        return error_input(err, "the pre-tokenizer has more than %d steps", PRETOKENIZER_MAX_STEPS);
    pretokenizer_step *step = &p->steps[p->count++];
    pattern_init(&step->pattern, kind, character_class);
    step->behavior = behavior;
    step->invert = kind == PATTERN_WORDS;
    return DROVER_OK;
}

static drover_status parse_behavior(const json_t *spec, split_behavior *out, drover_error *err) {
    static const char *const NAMES[] = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                        "Contiguous"};
    const char *name = json_get_text(spec, "behavior", NAMES[SPLIT_ISOLATED]);
    for (*out = SPLIT_ISOLATED; *out <= SPLIT_CONTIGUOUS; (*out)++)
        if (strcmp(NAMES[*out], name) == 0)
            return DROVER_OK;
    return error_input(err, "the pre-tokenizer's behavior %s is not supported", name);
}

static drover_status parse_split(pretokenizer *p, const json_t *spec, split_behavior behavior,
                                 drover_error *err) {
    const json_t *choice = json_object_get(spec, "pattern"), *literal = json_object_get(choice, "String");
    const json_t *source = literal ? literal : json_object_get(choice, "Regex");
    if (!json_is_string(source))
        return error_input(err, "the pre-tokenizer Split has no pattern");
    TRY(add_step(p, PATTERN_REGEX, 0, behavior, err));
    pretokenizer_step *step = &p->steps[p->count - 1];
    step->invert = spec_get_flag(spec, "invert", false);
    return pattern_compile(&step->pattern, json_string_value(source), json_string_length(source),
                           literal != NULL, err);
}

drover_status pretokenizer_parse(pretokenizer *p, const json_t *spec, drover_error *err) {
    if (spec_is_absent(spec))
        return DROVER_OK;
    if (p->byte_level)
        return error_input(err, "a pre-tokenizer after ByteLevel is not supported");
    split_behavior behavior;
    TRY(parse_behavior(spec, &behavior, err));
    if (spec_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "pretokenizers");
        for (size_t i = 0; i < json_array_size(parts); i++)
            TRY(pretokenizer_parse(p, json_array_get(parts, i), err));
        return DROVER_OK;
    }
    if (spec_is(spec, "ByteLevel")) {
        p->byte_level = true;
        p->byte_level_step = p->count;
        p->add_prefix_space = spec_get_flag(spec, "add_prefix_space", true);
        return spec_get_flag(spec, "use_regex", true) ? add_step(p, PATTERN_GPT2, 0, SPLIT_ISOLATED, err)
                                                      : DROVER_OK;
    }
    if (spec_is(spec, "Split"))
        return parse_split(p, spec, behavior, err);
    if (spec_is(spec, "Digits"))
        return add_step(p, PATTERN_CHARACTER, UNICODE_NUMERIC,
                        spec_get_flag(spec, "individual_digits", false) ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS,
                        err);
    if (spec_is(spec, "Whitespace"))
        return add_step(p, PATTERN_WORDS, 0, SPLIT_REMOVED, err);
    if (spec_is(spec, "WhitespaceSplit"))
        return add_step(p, PATTERN_CHARACTER, UNICODE_SPACE, SPLIT_REMOVED, err);
    if (spec_is(spec, "BertPreTokenizer"))
        TRY(add_step(p, PATTERN_CHARACTER, UNICODE_SPACE, SPLIT_REMOVED, err));
    else if (!spec_is(spec, "Punctuation"))
        return spec_unsupported(err, "pre-tokenizer", spec);
    return add_step(p, PATTERN_CHARACTER, UNICODE_PUNCTUATION, behavior, err);
}

void pretokenizer_free(pretokenizer *p) {
    for (size_t i = 0; i < p->count; i++)
        pattern_free(&p->steps[i].pattern);
    buffer_free(&p->spaced_text);
    buffer_free(&p->spaced_graded);
}

typedef struct {
    pretokenizer *pretokenizer;
    pretokenizer_sink *sink;
    void *context;
    drover_error *err;
} run;

/* One step's pass over one piece, which it sees as parts that match and parts that do not. */
typedef struct {
    const run *run;
    size_t step;
    text_piece piece;
    size_t pending; /* Where the text starts that has not been passed on. */
    bool last_matched;
} splitter;

static drover_status run_step(const run *r, size_t step, text_piece piece);

static drover_status pass_on(splitter *s, size_t end) {
    size_t start = s->pending;
    s->pending = end;
    return start < end ? run_step(s->run, s->step + 1, piece_slice(s->piece, start, end)) : DROVER_OK;
}

static drover_status take_part(splitter *s, size_t start, size_t end, bool matched) {
    const pretokenizer_step *step = &s->run->pretokenizer->steps[s->step];
    matched ^= step->invert;
    bool joins = (step->behavior == SPLIT_CONTIGUOUS && matched == s->last_matched) ||
                 (step->behavior == SPLIT_MERGED_WITH_PREVIOUS && matched && !s->last_matched) ||
                 (step->behavior == SPLIT_MERGED_WITH_NEXT && !matched && s->last_matched);
    s->last_matched = matched;
    if (!joins)
        TRY(pass_on(s, start));
    if (step->behavior == SPLIT_REMOVED && matched)
        s->pending = end;
    return DROVER_OK;
}

static drover_status split(splitter *s) {
    const pattern *p = &s->run->pretokenizer->steps[s->step].pattern;
    size_t length = s->piece.length, done = 0;
    for (size_t from = 0; from < length;) {
        size_t start, end;
        TRY(pattern_find(p, s->piece.text, length, from, &start, &end, s->run->err));
        if (start > done)
            TRY(take_part(s, done, start, false));
        /* As in the reference, an empty match counts unless it touches the match before it. */
        if (start < length && (end > done || from == 0))
            TRY(take_part(s, start, end, true));
        uint32_t code;
        done = end;
        from = end > start || end == length ? end : end + unicode_decode(s->piece.text + end, &code);
    }
    if (done < length)
        TRY(take_part(s, done, length, false));
    return pass_on(s, length);
}

static drover_status add_space(pretokenizer *p, text_piece *piece, drover_error *err) {
    p->spaced_text.size = p->spaced_graded.size = 0;
    buffer_append_byte(&p->spaced_text, ' ');
    buffer_append(&p->spaced_text, piece->text, piece->length);
    if (piece->graded) {
        buffer_append_byte(&p->spaced_graded, 0);
        buffer_append(&p->spaced_graded, piece->graded, piece->length);
    }
    if (p->spaced_text.failed || p->spaced_graded.failed) {
        buffer_free(&p->spaced_text);
        buffer_free(&p->spaced_graded);
        return error_memory(err);
    }
    *piece =
        (text_piece){p->spaced_text.data, piece->graded ? BUFFER_ITEMS(&p->spaced_graded, uint8_t) : NULL,
                     p->spaced_text.size};
    return DROVER_OK;
}

/* The usual last step, in which each match is a word and nothing lies between. */
static drover_status split_into_words(const run *r, const pattern *p, text_piece piece) {
    for (size_t at = 0, end; at < piece.length;) {
        text_piece words[PIECE_BATCH];
        size_t count = 0;
        for (; count < PIECE_BATCH && at < piece.length; at = end) {
            end = pattern_match_end(p, piece.text, piece.length, at);
            words[count++] = piece_slice(piece, at, end);
        }
        TRY(r->sink(r->context, words, count, r->err));
    }
    return DROVER_OK;
}

static drover_status run_step(const run *r, size_t step, text_piece piece) {
    pretokenizer *p = r->pretokenizer;
    if (p->add_prefix_space && step == p->byte_level_step && piece.text[0] != ' ')
        TRY(add_space(p, &piece, r->err));
    if (step == p->count)
        return r->sink(r->context, &piece, 1, r->err);
    bool spaces_later = p->add_prefix_space && step < p->byte_level_step;
    if (step + 1 == p->count && !spaces_later && p->steps[step].behavior == SPLIT_ISOLATED &&
        pattern_covers_text(&p->steps[step].pattern))
        return split_into_words(r, &p->steps[step].pattern, piece);
    return split(&(splitter){.run = r, .step = step, .piece = piece});
}

drover_status pretokenizer_run(pretokenizer *p, text_piece text, pretokenizer_sink *sink, void *context,
                               drover_error *err) {
    return text.length ? run_step(&(run){p, sink, context, err}, 0, text) : DROVER_OK;
}
