#include "common/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/text.h"

/* Jansson's integers end at 2^63. One from there to 2^64 is kept as its digits after this byte, which no text
 * has, and is written as a number again. */
#define WIDE_INTEGER '\xff'

static const char *wide_digits(const json_t *value) {
    const char *text = json_string_value(value);
    return text && text[0] == WIDE_INTEGER ? text + 1 : NULL;
}

json_t *json_from_double(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_from_float(float value) {
    char text[TEXT_NUMBER_BYTES];
    return json_from_double(strtod(text_from_float(value, text), NULL));
}

json_t *json_from_text(const char *text) {
    if (!text)
        return json_null();
    buffer valid = {0};
    text_append_utf8(&valid, text, strlen(text));
    json_t *value = valid.failed ? NULL : json_stringn_nocheck(buffer_text(&valid), valid.size);
    buffer_free(&valid);
    return value;
}

const char *json_get_text(const json_t *object, const char *key, const char *otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_string(value) && !wide_digits(value) ? json_string_value(value) : otherwise;
}

double json_as_double(const json_t *value, double otherwise) {
    if (wide_digits(value))
        return strtod(wide_digits(value), NULL);
    return json_is_number(value) ? json_number_value(value) : otherwise;
}

double json_get_double(const json_t *object, const char *key, double otherwise) {
    return json_as_double(json_object_get(object, key), otherwise);
}

json_int_t json_get_integer(const json_t *object, const char *key, json_int_t otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

static json_t *number_to_tree(json_reader *r) {
    int64_t whole;
    if (json_whole_number(r, &whole))
        return json_integer(whole);
    char wide[TEXT_NUMBER_BYTES] = {WIDE_INTEGER};
    if (r->length < sizeof wide - 1 && text_to_u64(memcpy(wide + 1, r->text, r->length), &(uint64_t){0}))
        return json_string_nocheck(wide);
    double real;
    char *text = strndup(r->text, r->length);
    if (text && !text_to_double(text, &real))
        json_fail(r, "a number is too large");
    json_t *value = text && !r->failed ? json_real(real) : NULL;
    free(text);
    return value;
}

/* Adds the value that `token` begins to `parent`, or if that is NULL returns it. An array or object joins
 * its parent before it is filled, while its key lasts. */
static json_t *read_tree(json_reader *r, json_token token, json_t *parent, bool unique_keys) {
    if (unique_keys && parent && r->key && json_object_getn(parent, r->key, r->key_length))
        token = json_fail(r, "a key is given twice");
    json_t *value = token == JSON_TOKEN_OBJECT   ? json_object()
                    : token == JSON_TOKEN_ARRAY  ? json_array()
                    : token == JSON_TOKEN_STRING ? json_stringn_nocheck(r->text, r->length)
                    : token == JSON_TOKEN_NUMBER ? number_to_tree(r)
                    : token == JSON_TOKEN_NULL   ? json_null()
                    : token > JSON_TOKEN_CLOSE   ? json_boolean(token == JSON_TOKEN_TRUE)
                                                 : NULL;
    if (parent && (r->key ? json_object_setn_new_nocheck(parent, r->key, r->key_length, value)
                          : json_array_append_new(parent, value)) != 0)
        value = NULL;
    if (!value)
        json_fail(r, NULL);
    for (json_token item; token >= JSON_TOKEN_ARRAY && (item = json_next(r)) > JSON_TOKEN_CLOSE;)
        read_tree(r, item, value, unique_keys);
    if (r->failed && !parent)
        json_decref(value);
    return r->failed ? NULL : value;
}

json_t *json_read_tree(json_reader *r, json_token token) {
    return read_tree(r, token, NULL, false);
}

drover_status json_reader_error(const json_reader *r, const char *name, const char *text, drover_error *err) {
    if (!r->problem)
        return error_memory(err);
    size_t column = 1;
    for (const char *c = r->at; text && c > text && c[-1] != '\n'; c--)
        column += ((unsigned char)c[-1] & 0xc0) != 0x80;
    return error_input(err, "%s:%u:%zu: not valid JSON: %s", name, r->line, column, r->problem);
}

json_reader json_reader_over_file(const char *text, size_t length) {
    size_t skip = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_reader r = json_reader_over(skip ? text + skip : text, length - skip);
    const char *invalid = r.at + text_utf8_prefix(r.at, length - skip);
    if (invalid < r.end) {
        while (r.at < invalid)
            r.line += *r.at++ == '\n';
        json_fail(&r, "it is not UTF-8");
    }
    return r;
}

static drover_status parse(const char *name, const char *text, size_t length, bool unique_keys,
                           json_t **value, drover_error *err) {
    json_reader r = json_reader_over_file(text, length);
    *value = read_tree(&r, json_next(&r), NULL, unique_keys);
    json_reader_free(&r);
    if (json_finish(&r))
        return DROVER_OK;
    json_decref(*value);
    *value = NULL;
    return json_reader_error(&r, name, text, err);
}

drover_status json_parse(const char *name, const char *text, size_t length, json_t **value,
                         drover_error *err) {
    return parse(name, text, length, false, value, err);
}

drover_status json_parse_unique(const char *name, const char *text, size_t length, json_t **value,
                                drover_error *err) {
    return parse(name, text, length, true, value, err);
}

json_t *json_try_parse(const char *text, size_t length) {
    json_t *value;
    parse("", text, length, false, &value, &(drover_error){0});
    return value;
}

drover_status json_read_file(const char *path, size_t max_bytes, json_t **value, drover_error *err) {
    *value = NULL;
    buffer text = {0};
    drover_status status = file_read(path, max_bytes, &text, err);
    if (status == DROVER_OK)
        status = json_parse(path, text.data, text.size, value, err);
    buffer_free(&text);
    return status;
}

void json_write_string(buffer *out, const char *text, size_t length) {
    static const char SPECIAL[] = "\"\\\n\r\t", LETTERS[] = "\"\\nrt";
    buffer_append_byte(out, '"');
    size_t start = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)text[i];
        /* A terminal may act on DEL and on U+0080 to U+009F too. */
        bool high_control = c == 0xc2 && i + 1 < length && ((unsigned char)text[i + 1] & 0xe0) == 0x80;
        if (c >= ' ' && c != '"' && c != '\\' && c != 0x7f && !high_control)
            continue;
        text_append_utf8(out, text + start, i - start);
        const char *special = c ? strchr(SPECIAL, c) : NULL;
        if (special)
            buffer_printf(out, "\\%c", LETTERS[special - SPECIAL]);
        else
            buffer_printf(out, "\\u%04x", high_control ? (unsigned char)text[++i] : c);
        start = i + 1;
    }
    text_append_utf8(out, text + start, length - start);
    buffer_append_byte(out, '"');
}

static void write_value(buffer *out, const json_t *value, int indent, int depth);

static void begin_item(buffer *out, bool first, int indent, int depth) {
    buffer_append_text(out, first ? "" : indent ? "," : ", ");
    if (indent)
        buffer_printf(out, "\n%*s", indent * depth, "");
}

static void write_array(buffer *out, const json_t *array, int indent, int depth) {
    /* Numbers read better in a row. */
    if (json_array_size(array) == 0 || json_is_number(json_array_get(array, 0)))
        indent = 0;
    buffer_append_byte(out, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        begin_item(out, i == 0, indent, depth + 1);
        write_value(out, json_array_get(array, i), indent, depth + 1);
    }
    begin_item(out, true, indent, depth);
    buffer_append_byte(out, ']');
}

static void write_object(buffer *out, json_t *object, int indent, int depth) {
    buffer_append_byte(out, '{');
    bool first = true;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        begin_item(out, first, indent, depth + 1);
        json_write_string(out, json_object_iter_key(at), json_object_iter_key_len(at));
        buffer_append_text(out, ": ");
        write_value(out, json_object_iter_value(at), indent, depth + 1);
        first = false;
    }
    begin_item(out, true, first ? 0 : indent, depth);
    buffer_append_byte(out, '}');
}

static void write_value(buffer *out, const json_t *value, int indent, int depth) {
    char text[TEXT_NUMBER_BYTES];
    if (json_is_object(value)) {
        write_object(out, (json_t *)value, indent, depth);
    } else if (json_is_array(value)) {
        write_array(out, value, indent, depth);
    } else if (wide_digits(value)) {
        buffer_append_text(out, wide_digits(value));
    } else if (json_is_string(value)) {
        json_write_string(out, json_string_value(value), json_string_length(value));
    } else if (json_is_integer(value)) {
        buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else if (json_is_real(value)) {
        text_from_double(json_real_value(value), text);
        buffer_printf(out, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
    } else {
        buffer_append_text(out, json_is_true(value) ? "true" : json_is_false(value) ? "false" : "null");
    }
}

void json_write(buffer *out, const json_t *value, int indent) {
    if (value)
        write_value(out, value, indent, 0);
    else
        out->failed = true;
}

drover_status json_write_file(const char *path, const json_t *value, drover_error *err) {
    buffer text = {0};
    json_write(&text, value, 2);
    buffer_append_byte(&text, '\n');
    drover_status status =
        text.failed ? error_memory(err) : file_write(path, text.data, text.size, 0666, err);
    buffer_free(&text);
    return status;
}
