#include "common/text.h"
#include "engine/text/jinja/syntax/syntax.h"
#include "engine/text/unicode.h"

typedef struct {
    const char *text; /* Ends in NUL; every line ends in a plain line feed. */
    size_t length, at;
    size_t counted; /* How far `line` has been brought. */
    int line;
    bool trims; /* Jinja's trim_blocks and lstrip_blocks. */
    arena *memory;
    buffer *tokens;
    drover_error *err;
} lexer;

static int current_line(lexer *l) {
    for (; l->counted < l->at; l->counted++)
        l->line += l->text[l->counted] == '\n';
    return l->line;
}

static drover_status fail(lexer *l, const char *what) {
    return error_input(l->err, "line %d: %s", current_line(l), what);
}

static void emit(lexer *l, jinja_token_kind kind, const char *spelling, jinja_value value) {
    jinja_token token = {kind, current_line(l), spelling ? spelling : "", value};
    buffer_append(l->tokens, &token, sizeof token);
}

static bool accept(lexer *l, const char *text) {
    bool found = strncmp(l->text + l->at, text, strlen(text)) == 0;
    l->at += found ? strlen(text) : 0;
    return found;
}

static void skip_space(lexer *l) {
    uint32_t code;
    while (l->at < l->length && jinja_is_space(l->text + l->at))
        l->at += unicode_decode(l->text + l->at, &code);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_name_character(char c) {
    return is_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

/* Python's escapes. An unknown one keeps its backslash. */
static drover_status lex_escape(lexer *l, char *out, size_t *size) {
    static const char LETTERS[] = "\\'\"abfnrtv", MEANINGS[] = "\\'\"\a\b\f\n\r\t\v";
    char c = l->text[++l->at];
    const char *letter = memchr(LETTERS, c, sizeof LETTERS - 1);
    size_t digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    uint32_t code = '\\';
    if (accept(l, "\n"))
        return DROVER_OK;
    if (letter) {
        code = (uint8_t)MEANINGS[letter - LETTERS];
        l->at++;
    } else if (c >= '0' && c <= '7') {
        code = 0;
        for (int i = 0; i < 3 && l->text[l->at] >= '0' && l->text[l->at] <= '7'; i++)
            code = code * 8 + (uint32_t)(l->text[l->at++] - '0');
    } else if (digits || c == 'N' || c & 0x80) {
        if (!digits || !unicode_from_hex(l->text + l->at + 1, digits, &code) || code > 0x10FFFF ||
            (code >= 0xD800 && code <= 0xDFFF))
            return fail(l, "a string has an escape that is not supported");
        l->at += 1 + digits;
    }
    *size += unicode_encode(code, out + *size);
    return DROVER_OK;
}

static drover_status lex_string(lexer *l) {
    size_t end = l->at + 1, size = 0;
    while (end < l->length && l->text[end] != l->text[l->at])
        end += l->text[end] == '\\' ? 2 : 1;
    if (end >= l->length)
        return fail(l, "a string is not closed");
    char *text = arena_alloc(l->memory, end - l->at);
    if (!text)
        return error_memory(l->err);
    for (l->at++; l->at < end;)
        if (l->text[l->at] == '\\')
            TRY(lex_escape(l, text, &size));
        else
            text[size++] = l->text[l->at++];
    l->at = end + 1;
    emit(l, TOKEN_LITERAL, NULL, jinja_string(text, size));
    return DROVER_OK;
}

static void skip_digits(lexer *l) {
    while (is_digit(l->text[l->at]) || (l->text[l->at] == '_' && is_digit(l->text[l->at + 1])))
        l->at++;
}

static drover_status lex_number(lexer *l) {
    const char *text = l->text;
    size_t start = l->at, size = 0;
    skip_digits(l);
    size_t whole_end = l->at;
    /* In a.0.1 both numbers are subscripts. */
    if (text[start - 1] != '.') {
        if (text[l->at] == '.' && is_digit(text[l->at + 1]) && accept(l, "."))
            skip_digits(l);
        size_t sign = text[l->at] && (text[l->at + 1] == '+' || text[l->at + 1] == '-');
        if ((text[l->at] | 0x20) == 'e' && is_digit(text[l->at + 1 + sign])) {
            l->at += 1 + sign;
            skip_digits(l);
        }
    }
    char digits[64];
    for (size_t i = start; i < l->at && size < sizeof digits - 1; i++)
        if (text[i] != '_')
            digits[size++] = text[i];
    digits[size] = 0;
    uint64_t whole = 0;
    double real = 0;
    if (is_name_character(text[l->at]) || size == sizeof digits - 1 ||
        (l->at == whole_end ? !text_to_u64(digits, &whole) || whole > INT64_MAX
                            : !text_to_double(digits, &real)))
        return fail(l, "a number is not decimal, or is too large");
    emit(l, TOKEN_LITERAL, NULL, l->at == whole_end ? jinja_integer((int64_t)whole) : jinja_float(real));
    return DROVER_OK;
}

static drover_status lex_name(lexer *l) {
    size_t start = l->at;
    uint32_t code;
    while (is_name_character(l->text[l->at]) || unicode_class_at(l->text + l->at) & UNICODE_WORD)
        l->at += unicode_decode(l->text + l->at, &code);
    const char *name = arena_copy(l->memory, l->text + start, l->at - start);
    emit(l, TOKEN_NAME, name, JINJA_NOTHING);
    return arena_status(l->memory, l->err);
}

static drover_status lex_symbol(lexer *l, int *open_brackets) {
    static const char *const SYMBOLS[] = {"==", "!=", "<=", ">=", "//", "**", "+", "-", "*",
                                          "/",  "%",  "~",  "<",  ">",  "=",  "|", ".", ",",
                                          ":",  "(",  ")",  "[",  "]",  "{",  "}"};
    for (size_t i = 0; i < ARRAY_COUNT(SYMBOLS); i++) {
        if (!accept(l, SYMBOLS[i]))
            continue;
        *open_brackets += (strchr("([{", SYMBOLS[i][0]) != NULL) - (strchr(")]}", SYMBOLS[i][0]) != NULL);
        emit(l, TOKEN_SYMBOL, SYMBOLS[i], JINJA_NOTHING);
        return DROVER_OK;
    }
    return fail(l, l->at == l->length ? "a tag is not closed" : "a tag holds an unexpected character");
}

/* A minus before the end of a tag takes all the whitespace after it. Else a block or a comment takes one line
 * feed, unless it ends with a plus. */
static bool accept_tag_end(lexer *l, const char *end) {
    size_t start = l->at;
    bool is_block = end[0] != '}', strips = accept(l, "-"), keeps = !strips && is_block && accept(l, "+");
    if (!accept(l, end)) {
        l->at = start;
        return false;
    }
    if (strips)
        skip_space(l);
    else if (is_block && !keeps && l->trims)
        accept(l, "\n");
    return true;
}

static drover_status lex_tag(lexer *l, const char *begin, const char *end) {
    emit(l, TOKEN_SYMBOL, begin, JINJA_NOTHING);
    for (int open_brackets = 0;;) {
        skip_space(l);
        current_line(l);
        if (open_brackets <= 0 && accept_tag_end(l, end)) {
            buffer_append(l->tokens, &(jinja_token){TOKEN_SYMBOL, l->line, end, JINJA_NOTHING},
                          sizeof(jinja_token));
            return DROVER_OK;
        }
        char c = l->text[l->at];
        TRY(c == '\'' || c == '"'                                            ? lex_string(l)
            : is_digit(c)                                                    ? lex_number(l)
            : c == '_' || unicode_class_at(l->text + l->at) & UNICODE_LETTER ? lex_name(l)
                                                                             : lex_symbol(l, &open_brackets));
    }
}

static drover_status skip_comment(lexer *l) {
    for (size_t start = l->at; !accept_tag_end(l, "#}"); l->at++) {
        if (l->at == l->length) {
            l->at = start;
            return fail(l, "a comment is not closed");
        }
    }
    return DROVER_OK;
}

/* Where the text before the tag at `tag` ends. A minus takes all the whitespace before the tag. Else a block
 * or a comment takes its indent, unless it starts with a plus. */
static size_t end_of_text(const lexer *l, size_t start, size_t tag) {
    char sign = l->text[tag + 2];
    if (sign != '-' && (!l->trims || sign == '+' || l->text[tag + 1] == '{'))
        return tag;
    size_t end = tag;
    while (end > start && (sign == '-' || l->text[end - 1] != '\n') &&
           jinja_is_space(l->text + unicode_previous(l->text, end)))
        end = unicode_previous(l->text, end);
    return sign == '-' || end == 0 || l->text[end - 1] == '\n' ? end : tag;
}

/* Moves past the rest of {% NAME %}, if that is what follows its opening. */
static bool accept_bare_tag(lexer *l, const char *name) {
    size_t start = l->at;
    skip_space(l);
    bool found = accept(l, name);
    skip_space(l);
    found = found && accept_tag_end(l, "%}");
    l->at = found ? l->at : start;
    return found;
}

static size_t after_opening(const lexer *l, size_t tag) {
    return tag + 2 + (l->text[tag + 2] == '-' || l->text[tag + 2] == '+');
}

static drover_status lex_raw(lexer *l) {
    /* Jinja keeps the line feed after this one tag. */
    size_t start = l->at -= strncmp(l->text + l->at - 3, "%}\n", 3) == 0 && l->text[l->at - 4] != '-';
    for (const char *tag = l->text + start; (tag = strstr(tag, "{%")); tag++) {
        l->at = after_opening(l, (size_t)(tag - l->text));
        if (accept_bare_tag(l, "endraw")) {
            size_t end = end_of_text(l, start, (size_t)(tag - l->text));
            emit(l, TOKEN_TEXT, NULL, jinja_string(l->text + start, end - start));
            return DROVER_OK;
        }
    }
    l->at = start;
    return fail(l, "a raw block is not closed");
}

static drover_status lex_all(lexer *l) {
    while (l->at < l->length) {
        size_t tag = l->at;
        while (tag < l->length &&
               !(l->text[tag] == '{' && l->text[tag + 1] && strchr("{%#", l->text[tag + 1])))
            tag++;
        size_t end = tag < l->length ? end_of_text(l, l->at, tag) : tag;
        if (end > l->at)
            emit(l, TOKEN_TEXT, NULL, jinja_string(l->text + l->at, end - l->at));
        if (tag == l->length)
            break;
        char kind = l->text[tag + 1];
        l->at = after_opening(l, tag);
        TRY(kind == '#'                 ? skip_comment(l)
            : kind == '{'               ? lex_tag(l, "{{", "}}")
            : accept_bare_tag(l, "raw") ? lex_raw(l)
                                        : lex_tag(l, "{%", "%}"));
    }
    emit(l, TOKEN_END, NULL, JINJA_NOTHING);
    TRY(arena_status(l->memory, l->err));
    return buffer_status(l->tokens, l->err);
}

drover_status jinja_lex(const char *source, size_t length, jinja_dialect dialect, arena *memory,
                        buffer *tokens, drover_error *err) {
    if (length > JINJA_MAX_SOURCE_BYTES)
        return error_input(err, "it is longer than %d bytes", JINJA_MAX_SOURCE_BYTES);
    if (text_utf8_prefix(source, length) < length)
        return error_input(err, "it is not valid UTF-8");
    char *text = arena_alloc(memory, length + 1);
    if (!text)
        return error_memory(err);
    size_t size = 0;
    for (size_t i = 0; i < length; i++)
        if (source[i] != '\n' || i == 0 || source[i - 1] != '\r')
            text[size++] = source[i] == '\r' ? '\n' : source[i];
    /* Jinja drops the file's last line feed. */
    if (dialect == JINJA_FOR_CHATS && size > 0 && text[size - 1] == '\n')
        text[--size] = 0;
    return lex_all(&(lexer){.text = text,
                            .length = size,
                            .line = 1,
                            .trims = dialect == JINJA_FOR_CHATS,
                            .memory = memory,
                            .tokens = tokens,
                            .err = err});
}
