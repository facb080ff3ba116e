#include "engine/text/pipeline/characters.h"

#include <string.h>
#include <utf8proc.h>

#include "engine/text/unicode.h"

typedef struct {
    uint32_t code;
    uint8_t graded;
    uint8_t combining_class; /* Set by decomposing. */
} character;

/* U+FDFA decomposes into this many characters, and nothing into more. */
enum { MAX_DECOMPOSITION = 18 };

/* The reference's list, whose sixth range starts at U+2B920 and not at Unicode's U+2B820. */
static bool is_chinese(uint32_t c) {
    return (c >= 0x4E00 && c <= 0x9FFF) || (c >= 0x3400 && c <= 0x4DBF) || (c >= 0x20000 && c <= 0x2A6DF) ||
           (c >= 0x2A700 && c <= 0x2B73F) || (c >= 0x2B740 && c <= 0x2B81F) ||
           (c >= 0x2B920 && c <= 0x2CEAF) || (c >= 0xF900 && c <= 0xFAFF) || (c >= 0x2F800 && c <= 0x2FA1F);
}

static unsigned class_beyond_ascii(uint32_t code) {
    return code < 0x80 ? 0 : unicode_class(code);
}

/* utf8proc is asked only about characters that the reference knows, for which their data never changes. */
static size_t decompose(character c, bool compatibly, character *out) {
    out[0] = (character){c.code, c.graded, 0};
    if (!(class_beyond_ascii(c.code) & UNICODE_NORMALIZES))
        return 1;
    utf8proc_int32_t codes[MAX_DECOMPOSITION];
    utf8proc_ssize_t count =
        utf8proc_decompose_char((utf8proc_int32_t)c.code, codes, MAX_DECOMPOSITION,
                                UTF8PROC_DECOMPOSE | (compatibly ? UTF8PROC_COMPAT : 0), NULL);
    if (count < 1 || count > MAX_DECOMPOSITION)
        return 1;
    for (utf8proc_ssize_t i = 0; i < count; i++)
        out[i] = (character){(uint32_t)codes[i], c.graded,
                             (uint8_t)utf8proc_get_property(codes[i])->combining_class};
    return (size_t)count;
}

/* Writes what a step that looks at one character at a time makes of `c`. */
static size_t map_character(step_kind step, character c, character *out) {
    out[0] = c;
    switch (step) {
    case STEP_CLEAN: {
        unsigned class = c.code >= ' ' && c.code < 0x7F ? 0 : unicode_class(c.code);
        out->code = class & UNICODE_SPACE ? ' ' : c.code;
        return !(class & UNICODE_CONTROL);
    }
    case STEP_SPACE_CHINESE:
        if (!is_chinese(c.code))
            return 1;
        out[0] = out[2] = (character){' ', c.graded, 0};
        out[1] = c;
        return 3;
    case STEP_DECOMPOSE: return decompose(c, false, out);
    case STEP_DECOMPOSE_COMPATIBLY: return decompose(c, true, out);
    case STEP_DROP_NONSPACING: return !(class_beyond_ascii(c.code) & UNICODE_NONSPACING);
    case STEP_DROP_MARKS: return !(class_beyond_ascii(c.code) & UNICODE_MARK);
    default:
        out[0].code = c.code >= 0x80 ? unicode_lowercase(c.code) : c.code - 'A' < 26 ? c.code + 32 : c.code;
        out[1] = (character){0x307, c.graded, 0};
        return c.code == 0x130 ? 2 : 1;
    }
}

static void map_all(step_kind step, const buffer *in, buffer *out) {
    const character *characters = BUFFER_ITEMS(in, character);
    const size_t room = MAX_DECOMPOSITION * sizeof(character);
    out->size = 0;
    for (size_t i = 0; i < BUFFER_COUNT(in, character); i++) {
        if (out->capacity - out->size <= room && !buffer_reserve(out, room))
            return;
        character *end = BUFFER_ITEMS(out, character) + BUFFER_COUNT(out, character);
        out->size += map_character(step, characters[i], end) * sizeof(character);
    }
}

/* Puts each run of marks in order of class. Counting is stable, and linear however long the run. */
static void order_marks(buffer *text, buffer *spare) {
    character *characters = BUFFER_ITEMS(text, character);
    size_t count = BUFFER_COUNT(text, character);
    for (size_t start = 0, end; start < count; start = end + 1) {
        bool ordered = true;
        for (end = start; end < count && characters[end].combining_class; end++)
            ordered &= end == start || characters[end - 1].combining_class <= characters[end].combining_class;
        if (ordered)
            continue;
        spare->size = 0;
        buffer_append(spare, characters + start, (end - start) * sizeof(character));
        const character *marks = BUFFER_ITEMS(spare, character);
        size_t places[257] = {start};
        for (size_t i = 0; i < BUFFER_COUNT(spare, character); i++)
            places[marks[i].combining_class + 1]++;
        for (size_t class = 1; class < ARRAY_COUNT(places); class ++)
            places[class] += places[class - 1];
        for (size_t i = 0; i < BUFFER_COUNT(spare, character); i++)
            characters[places[marks[i].combining_class]++] = marks[i];
    }
}

static bool compose_pair(character *starter, uint32_t code) {
    utf8proc_int32_t pair[2] = {(utf8proc_int32_t)starter->code, (utf8proc_int32_t)code};
    /* utf8proc 2.8 would swallow U+11A7, which is next to the trailing jamo but is not one. */
    if (code < 0x300 || code == 0x11A7 ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
        !(unicode_class((uint32_t)pair[0]) & UNICODE_NORMALIZES))
        return false;
    starter->code = (uint32_t)pair[0];
    return true;
}

static void compose(buffer *text) {
    character *characters = BUFFER_ITEMS(text, character), *starter = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(text, character); i++) {
        character c = characters[i];
        bool reaches = starter && (starter == &characters[kept - 1] ||
                                   characters[kept - 1].combining_class < c.combining_class);
        if (reaches && compose_pair(starter, c.code))
            continue;
        if (c.combining_class == 0)
            starter = &characters[kept];
        characters[kept++] = c;
    }
    text->size = kept * sizeof(character);
}

static void run_step(step_kind step, buffer *text, buffer *spare) {
    if (step == STEP_COMPOSE) {
        compose(text);
    } else {
        map_all(step, text, spare);
        buffer mapped = *spare;
        *spare = *text;
        *text = mapped;
        if (step == STEP_DECOMPOSE || step == STEP_DECOMPOSE_COMPATIBLY)
            order_marks(text, spare);
    }
}

static void load(buffer *text, text_piece in) {
    text->size = 0;
    if (!buffer_reserve(text, in.length * sizeof(character)))
        return;
    character *next = BUFFER_ITEMS(text, character);
    for (size_t at = 0; at < in.length; next++, text->size += sizeof(character)) {
        *next = (character){.graded = in.graded && in.graded[at]};
        at += unicode_decode(in.text + at, &next->code);
    }
}

static void store(const buffer *text, bool with_graded, piece_buffer *out) {
    const character *characters = BUFFER_ITEMS(text, character);
    size_t count = BUFFER_COUNT(text, character), length = 0;
    if (!buffer_reserve(&out->text, 4 * count + 1) || !buffer_reserve(&out->graded, 4 * count + 4))
        return;
    for (size_t i = 0; i < count; i++) {
        memset(out->graded.data + length, characters[i].graded, 4);
        length += unicode_encode(characters[i].code, out->text.data + length);
    }
    out->text.size = length;
    out->graded.size = with_graded ? length : 0;
}

bool characters_unchanged(const step_kind *steps, size_t count, text_piece in) {
    for (size_t i = 0; i < count; i++)
        if (steps[i] < STEP_DECOMPOSE || steps[i] > STEP_DROP_MARKS)
            return false;
    for (size_t i = 0; i < in.length; i++)
        if (in.text[i] & 0x80)
            return false;
    return true;
}

void characters_run(const step_kind *steps, size_t count, text_piece in, buffer scratch[2],
                    piece_buffer *out) {
    load(&scratch[0], in);
    for (size_t i = 0; i < count; i++)
        run_step(steps[i], &scratch[0], &scratch[1]);
    store(&scratch[0], in.graded != NULL, out);
    if (scratch[0].failed || scratch[1].failed) {
        buffer_free(&scratch[0]);
        buffer_free(&scratch[1]);
        out->text.failed = true;
    }
}
