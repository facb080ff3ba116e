#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "client/config/loader.h"

/* Whether every YAML library reads it, unquoted, as this same text. */
static bool is_plain_text(const char *text) {
    static const char *const reserved[] = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
    if (!isalpha((unsigned char)text[0]) && text[0] != '/')
        return false;
    for (const char *c = text; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("_-./", *c))
            return false;
    for (size_t i = 0; i < ARRAY_COUNT(reserved); i++)
        if (strcasecmp(text, reserved[i]) == 0)
            return false;
    return true;
}

static void write_text(buffer *out, const char *text) {
    if (is_plain_text(text)) {
        buffer_append_text(out, text);
        return;
    }
    buffer_append_byte(out, '"');
    while (*text) {
        utf8proc_int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code);
        if (size < 0)
            buffer_append_text(out, "\\uFFFD");
        else if (code == '\n')
            buffer_append_text(out, "\\n");
        else if (code == '"' || code == '\\')
            buffer_printf(out, "\\%c", *text);
        else if (code < 0x20 || (code >= 0x7f && code <= 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
                 code == 0xfeff || code == 0xfffe || code == 0xffff)
            buffer_printf(out, "\\u%04X", (unsigned)code);
        else
            buffer_append(out, text, (size_t)size);
        text += size < 0 ? 1 : size;
    }
    buffer_append_byte(out, '"');
}

/* An unquoted scalar keeps its form where it can, so that a number or a boolean, such as `no`, stays one. */
static void write_scalar(buffer *out, const config_node *node) {
    const char *text = node->text;
    if (node->kind == NODE_NULL)
        buffer_append_text(out, "null");
    else if (!node->quoted && (config_parse_bool(text) >= 0 ||
                               (strpbrk(text, "0123456789eE") && !text[strspn(text, "0123456789+-.eE_")])))
        buffer_append_text(out, text);
    else
        write_text(out, text);
}

static void write_flow(buffer *out, const config_node *node) {
    if (node->kind != NODE_LIST && node->kind != NODE_MAP) {
        write_scalar(out, node);
        return;
    }
    buffer_append_byte(out, node->kind == NODE_LIST ? '[' : '{');
    for (size_t i = 0; i < node->count; i++) {
        buffer_append_text(out, i ? ", " : "");
        if (node->kind == NODE_MAP) {
            write_text(out, node->entries[i].key);
            buffer_append_text(out, ": ");
        }
        write_flow(out, node->entries[i].value);
    }
    buffer_append_byte(out, node->kind == NODE_LIST ? ']' : '}');
}

static bool is_block(const config_node *node) {
    return node->count && (node->kind == NODE_MAP || node->entries[0].value->kind == NODE_MAP);
}

/* With `started`, the first line has its indentation already. */
static void write_block(buffer *out, const config_node *node, int indent, bool started) {
    for (size_t i = 0; i < node->count; i++) {
        const config_entry *entry = &node->entries[i];
        bool block = is_block(entry->value);
        buffer_printf(out, "%*s", started && i == 0 ? 0 : indent, "");
        if (node->kind == NODE_MAP)
            write_text(out, entry->key);
        buffer_append_text(out, node->kind == NODE_LIST ? "- " : block ? ":\n" : ": ");
        if (block) {
            write_block(out, entry->value, indent + 2, node->kind == NODE_LIST);
        } else {
            write_flow(out, entry->value);
            buffer_append_byte(out, '\n');
        }
    }
}

void config_yaml_write(buffer *out, const config_node *root) {
    write_block(out, root, 0, false);
}
