#include "common/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/text.h"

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
    return json_is_string(value) ? json_string_value(value) : otherwise;
}

double json_get_double(const json_t *object, const char *key, double otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : otherwise;
}

json_int_t json_get_integer(const json_t *object, const char *key, json_int_t otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

drover_status json_parse(const char *name, const char *text, size_t length, json_t **value,
                         drover_error *err) {
    size_t skip = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t cause;
    *value = json_loadb(text ? text + skip : "", length - skip, JSON_DECODE_ANY | JSON_ALLOW_NUL, &cause);
    if (*value)
        return DROVER_OK;
    if (!cause.text[0] || json_error_code(&cause) == json_error_out_of_memory)
        return error_memory(err);
    return error_input(err, "%s:%d:%d: not valid JSON: %s", name, cause.line, cause.column, cause.text);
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
        json_write_string(out, json_object_iter_key(at), strlen(json_object_iter_key(at)));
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
