/* Reads a scalar by its key's type, so that 1e-4 is a number and `no` is a word wherever one is wanted. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/config/loader.h"
#include "client/dataset/files.h"
#include "common/file.h"
#include "common/json.h"
#include "common/text.h"

#define MAX_NAME_BYTES 100

bool config_parse_number(const char *text, double *value) {
    char digits[64];
    size_t count = 0;
    for (const char *c = text + (*text == '+'); *c; c++) {
        if (*c == '_' && count && isdigit((unsigned char)c[-1]) && isdigit((unsigned char)c[1]))
            continue;
        if (!strchr("0123456789+-.eE", *c) || count + 1 == sizeof digits)
            return false;
        digits[count++] = *c;
    }
    digits[count] = '\0';
    return text_to_double(digits, value);
}

int config_parse_bool(const char *text) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < ARRAY_COUNT(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return (int)(i % 2);
    return -1;
}

static json_t *scalar_to_json(const config_node *node) {
    const char *text = node->text, *digits = text + (*text == '-' || *text == '+');
    bool padded = digits[0] == '0' && isdigit((unsigned char)digits[1]); /* 007 is a label. */
    double number;
    if (node->quoted || padded)
        return json_from_text(text);
    if (!config_parse_number(text, &number))
        return config_parse_bool(text) < 0 ? json_from_text(text) : json_boolean(config_parse_bool(text));
    return strpbrk(text, ".eE") || fabs(number) > 0x1p53 ? json_real(number)
                                                         : json_integer((json_int_t)number);
}

json_t *config_node_to_json(const config_node *node) {
    if (node->kind == NODE_NULL || node->kind == NODE_SCALAR)
        return node->kind == NODE_NULL ? json_null() : scalar_to_json(node);
    json_t *all = node->kind == NODE_MAP ? json_object() : json_array();
    for (const config_entry *entry = node->entries; entry < node->entries + node->count; entry++) {
        json_t *value = config_node_to_json(entry->value);
        if (node->kind == NODE_MAP ? json_object_set_new(all, entry->key, value)
                                   : json_array_append_new(all, value)) {
            json_decref(all);
            return NULL;
        }
    }
    return all;
}

static drover_status bind_number(config_loader *l, const config_key *key, const char *name,
                                 const config_node *node, void *field) {
    bool whole = key->type == KEY_COUNT, open = key->flags & KEY_BELOW_MAX;
    double value;
    if (!config_parse_number(node->text, &value) || (whole && value != floor(value)))
        return error_input(l->err, "%s: %s must be a %snumber, not '%.100s'", node->where, name,
                           whole ? "whole " : "", node->text);
    if (value < key->min)
        return error_input(l->err, "%s: %s must be at least %.10g, not %s", node->where, name, key->min,
                           node->text);
    if (value > key->max || (open && value == key->max))
        return error_input(l->err, "%s: %s must be %s %.10g, not %s", node->where, name,
                           open ? "below" : "at most", key->max, node->text);
    if (whole)
        *(uint32_t *)field = (uint32_t)value;
    else
        *(double *)field = value == 0 ? 0 : value; /* -0 would change a job's key. */
    return DROVER_OK;
}

static drover_status bind_word(config_loader *l, const config_key *key, const char *name,
                               const config_node *node, uint32_t *field) {
    static const char *const synonyms[][2] = {
        {"float32", "fp32"}, {"bfloat16", "bf16"}, {"float16", "fp16"}, {"constant_with_warmup", "constant"}};
    const char *text = node->text;
    for (size_t i = 0; i < ARRAY_COUNT(synonyms); i++)
        text = strcasecmp(text, synonyms[i][0]) == 0 ? synonyms[i][1] : text;
    if (strcmp(key->words[0], "true") == 0 && config_parse_bool(text) == 1)
        text = "true";
    for (uint32_t i = 0; key->words[i]; i++) {
        if (*text && strcasecmp(text, key->words[i]) == 0) {
            *field = i;
            return DROVER_OK;
        }
    }
    const char *known = key->words[0];
    for (size_t i = 1; known && key->words[i]; i++)
        if (*key->words[i])
            known =
                arena_printf(l->memory, "%s%s%s", known, key->words[i + 1] ? ", " : " or ", key->words[i]);
    if (!known)
        return error_memory(l->err);
    return error_input(l->err, "%s: %s must be %s, not '%.100s'", node->where, name, known, node->text);
}

static const char *absolute_path(config_loader *l, const config_node *node) {
    const char *path = node->text, *dir = node->from_command_line ? l->current_dir : l->dir;
    const char *home = getenv("HOME");
    if (path[0] == '/' || strstr(path, "://"))
        return path;
    if (text_starts_with(path, "~/") && home && *home == '/')
        return arena_printf(l->memory, "%s%s", home, path + 1);
    while (text_starts_with(path, "./"))
        path += 2;
    return arena_printf(l->memory, "%s/%s", strcmp(dir, "/") == 0 ? "" : dir, path);
}

static const char *bind_path(config_loader *l, const config_key *key, const config_node *node) {
    const char *path = absolute_path(l, node);
    return key->flags & KEY_HUB_ID && path && dataset_may_be_hub_id(node->text, path) ? node->text : path;
}

static void bind_model(config_loader *l, const config_node *node, config_model *model) {
    const char *path = absolute_path(l, node);
    bool local = node->text[0] == '.' || node->text[0] == '~' || (path && file_is_folder(path));
    *model = (config_model){.name = node->text, .source = local ? path : node->text};
}

static drover_status bind_value(config_loader *l, const config_node *node, config_value *value) {
    char digits[TEXT_NUMBER_BYTES];
    buffer json = {0};
    double number;
    uint64_t count;
    bool padded = node->text[0] == '0' && isdigit((unsigned char)node->text[1]); /* 007 is a label. */
    if (!node->quoted && !padded && text_to_u64(node->text, &count) && count <= INT64_MAX)
        buffer_printf(&json, "%" PRIu64, count);
    else if (!node->quoted && !padded && config_parse_number(node->text, &number))
        buffer_append_text(&json, text_from_double(number, digits));
    else if (!node->quoted && (!strcasecmp(node->text, "true") || !strcasecmp(node->text, "false")))
        buffer_append_text(&json, config_parse_bool(node->text) ? "true" : "false");
    else
        json_write_string(&json, node->text, strlen(node->text));
    *value = (config_value){node->text, json.failed ? NULL : arena_strdup(l->memory, buffer_text(&json))};
    buffer_free(&json);
    return value->json ? DROVER_OK : error_memory(l->err);
}

drover_status config_bind_scalar(config_loader *l, const config_key *key, const char *name,
                                 const config_node *node, void *field) {
    const char *text = node->text;
    if (!*text && (key->flags & KEY_NOT_EMPTY || (key->type != KEY_TEXT && key->type != KEY_VALUE)))
        return error_input(l->err, "%s: %s is empty", node->where, name);
    switch (key->type) {
    case KEY_BOOL:
        if (config_parse_bool(text) < 0)
            return error_input(l->err, "%s: %s must be true or false, not '%.100s'", node->where, name, text);
        *(bool *)field = config_parse_bool(text);
        break;
    case KEY_SEED:
        if (!text_to_u64(text, field))
            return error_input(l->err, "%s: %s must be a whole number from 0, not '%.100s'", node->where,
                               name, text);
        break;
    case KEY_COUNT:
    case KEY_NUMBER: return bind_number(l, key, name, node, field);
    case KEY_WORD: return bind_word(l, key, name, node, field);
    case KEY_VALUE: return bind_value(l, node, field);
    case KEY_MODEL: bind_model(l, node, field); break;
    case KEY_PATH: *(const char **)field = bind_path(l, key, node); break;
    default:
        if (key->type == KEY_NAME && (!text_is_name(text) || strlen(text) > MAX_NAME_BYTES))
            return error_input(
                l->err,
                "%s: '%.100s' cannot be a name: a name starts with a letter or a digit, may also "
                "hold _ - and . and has at most %d characters",
                node->where, text, MAX_NAME_BYTES);
        *(const char **)field = text;
    }
    return arena_status(l->memory, l->err);
}
