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
    TRY(add_step(p, PATTERN_REGEX, 0, behavior, err));
    pretokenizer_step *step = &p->steps[p->count - 1];
    step->invert = spec_get_flag(spec, "invert", false);
    return pattern_parse(&step->pattern, spec, err);
}

static drover_status parse_metaspace(pretokenizer *p, const json_t *spec, drover_error *err) {
    const char *mark = json_get_text(spec, "replacement", UNICODE_METASPACE);
    TRY(add_step(p, PATTERN_LITERAL, 0, SPLIT_MERGED_WITH_NEXT, err));
    pretokenizer_step *step = &p->steps[p->count - 1];
    step->marks = spec_prepends(spec, "always")  ? MARK_EVERY_PIECE
                  : spec_prepends(spec, "first") ? MARK_FIRST_PIECE
                                                 : MARK_SPACES;
    step->only_marks = !spec_get_flag(spec, "split", true);
    if (unicode_count(mark, strlen(mark)) != 1 ||
        (step->marks == MARK_SPACES && !spec_prepends(spec, "never")))
        return error_input(err,
                           "Metaspace needs one character, and a prepend_scheme of always, first or never");
    return pattern_compile(&step->pattern, mark, strlen(mark), true, err);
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
    if (spec_is(spec, "Metaspace"))
        return parse_metaspace(p, spec, err);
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
    for (size_t i = 0; i < p->count; i++) {
        pattern_free(&p->steps[i].pattern);
        piece_buffer_free(&p->steps[i].marked);
    }
    piece_buffer_free(&p->spaced);
}

typedef struct {
    pretokenizer *pretokenizer;
    pretokenizer_sink *sink;
    void *context;
    const char *origin; /* Where the caller's text starts, in whichever copy is being cut; or NULL. */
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
    piece_append_for(&p->spaced, " ", 1, *piece, piece->length);
    piece_append(&p->spaced, *piece);
    return piece_take(&p->spaced, piece, err);
}

static drover_status run_metaspace(const run *r, size_t number, text_piece piece) {
    pretokenizer_step *step = &r->pretokenizer->steps[number];
    const buffer *mark = &step->pattern.source;
    bool first = piece.text == r->origin;
    bool has_mark = piece.text[0] == ' ' ||
                    (piece.length >= mark->size && memcmp(piece.text, mark->data, mark->size) == 0);
    if (!has_mark && (step->marks == MARK_EVERY_PIECE || (step->marks == MARK_FIRST_PIECE && first)))
        piece_append_for(&step->marked, mark->data, mark->size, piece, 0);
    for (size_t at = 0, end; at < piece.length; at = end + 1) {
        const char *space = memchr(piece.text + at, ' ', piece.length - at);
        end = space ? (size_t)(space - piece.text) : piece.length;
        piece_append(&step->marked, piece_slice(piece, at, end));
        if (space)
            piece_append_for(&step->marked, mark->data, mark->size, piece, end);
    }
    TRY(piece_take(&step->marked, &piece, r->err));
    run inner = *r;
    inner.origin = first ? piece.text : NULL;
    return step->only_marks ? run_step(&inner, number + 1, piece)
                            : split(&(splitter){.run = &inner, .step = number, .piece = piece});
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
    if (p->steps[step].marks)
        return run_metaspace(r, step, piece);
    bool spaces_later = p->add_prefix_space && step < p->byte_level_step;
    if (step + 1 == p->count && !spaces_later && p->steps[step].behavior == SPLIT_ISOLATED &&
        pattern_covers_text(&p->steps[step].pattern))
        return split_into_words(r, &p->steps[step].pattern, piece);
    return split(&(splitter){.run = r, .step = step, .piece = piece});
}

drover_status pretokenizer_run(pretokenizer *p, text_piece text, bool first, pretokenizer_sink *sink,
                               void *context, drover_error *err) {
    return text.length ? run_step(&(run){p, sink, context, first ? text.text : NULL, err}, 0, text)
                       : DROVER_OK;
}
