/* Jansson's setters take NULL for a failure and report it, so a failure anywhere below ends as NULL on top.
 */
#include "client/config/schema.h"

#include <string.h>

#include "client/config/loader.h"

#define NAME_PATTERN "^[A-Za-z0-9][A-Za-z0-9_.-]*$"
/* Tools that read YAML 1.1 see 1e-4 as text. */
#define EXPONENT_PATTERN "^[-+]?[0-9.]+[eE][-+]?[0-9]+$"

static json_t *describe(const config_key *key);

/* Takes both references. */
static json_t *with(json_t *object, const char *name, json_t *value) {
    if (json_object_set_new(object, name, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *append(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *number(double value) {
    return value < 1e15 && value == (double)(json_int_t)value ? json_integer((json_int_t)value)
                                                              : json_real(value);
}

static json_t *word(const char *text) {
    return strcmp(text, "true") == 0 ? json_true() : json_string(text);
}

static json_t *default_value(const config_key *key, const char *text) {
    double value;
    if (key->type == KEY_BOOL)
        return json_boolean(strcmp(text, "true") == 0);
    if (key->type != KEY_LIST)
        return config_parse_number(text, &value) ? number(value) : word(text);
    json_t *list = json_array();
    while (*text) {
        char item[32] = {0};
        size_t length = strcspn(text, ",");
        list = append(list, default_value(key->item, memcpy(item, text, length < sizeof item ? length : 0)));
        text += length + (text[length] == ',');
    }
    return list;
}

static json_t *describe_member(const config_key *key) {
    json_t *schema = json_pack("{ss}", "description", key->help);
    if (json_object_update_new(schema, describe(key)) != 0) {
        json_decref(schema);
        return NULL;
    }
    return key->fallback ? with(schema, "default", default_value(key, key->fallback)) : schema;
}

static json_t *describe_section(const config_section *section) {
    json_t *properties = json_object(), *required = json_array();
    const config_key *key;
    bool open = false;
    for (size_t i = 0; (key = config_section_key(section, i)); i++) {
        open |= (key->flags & KEY_OTHERS) != 0;
        if (!(key->flags & KEY_OTHERS))
            properties = with(properties, key->name, describe_member(key));
        if (key->flags & KEY_REQUIRED)
            required = append(required, json_string(key->name));
    }
    json_t *type = section->shorthand ? json_pack("[ss]", "object", "string") : json_string("object");
    return json_pack("{so so so sb}", "type", type, "properties", properties, "required", required,
                     "additionalProperties", open);
}

static json_t *describe_number(const config_key *key) {
    bool whole = key->type == KEY_COUNT && !key->fraction_key;
    json_t *schema = whole ? json_pack("{ss}", "type", "integer")
                           : json_pack("{s[ss] ss}", "type", "number", "string", "pattern", EXPONENT_PATTERN);
    schema = with(schema, "minimum", number(key->min));
    return with(schema, key->flags & KEY_BELOW_MAX ? "exclusiveMaximum" : "maximum", number(key->max));
}

static json_t *describe_list(const config_key *key) {
    json_t *list =
        json_pack("{ss so si sb}", "type", "array", "items", describe(key->item), "minItems",
                  key->flags & KEY_NOT_EMPTY ? 1 : 0, "uniqueItems", (key->flags & KEY_DISTINCT) != 0);
    return key->item->type == KEY_SECTION && !key->item->section->shorthand
               ? list
               : json_pack("{s[oo]}", "anyOf", list, describe(key->item));
}

static json_t *describe(const config_key *key) {
    json_t *schema;
    switch (key->type) {
    case KEY_BOOL: return json_pack("{ss}", "type", "boolean");
    case KEY_SEED: return json_pack("{ss si}", "type", "integer", "minimum", 0);
    case KEY_COUNT:
    case KEY_NUMBER: return describe_number(key);
    case KEY_WORD:
        schema = json_array();
        for (const char *const *text = key->words; *text; text++)
            schema = **text ? append(schema, word(*text)) : schema;
        return json_pack("{so}", "enum", schema);
    case KEY_NAME: return json_pack("{s[ss] ss}", "type", "string", "number", "pattern", NAME_PATTERN);
    case KEY_TEXT:
    case KEY_VALUE: return json_pack("{s[sss]}", "type", "string", "number", "boolean");
    case KEY_MODULES: return json_pack("{s[ss] s{ss}}", "type", "array", "string", "items", "type", "string");
    case KEY_NODE: return json_object();
    case KEY_SECTION: return describe_section(key->section);
    case KEY_LIST: return describe_list(key);
    case KEY_MAP:
        schema = json_pack("{ss so}", "type", "object", "additionalProperties", describe(key->item));
        return key->flags & KEY_NAMED
                   ? with(schema, "propertyNames", json_pack("{ss}", "pattern", NAME_PATTERN))
                   : schema;
    default: return json_pack("{ss}", "type", "string");
    }
}

json_t *config_schema(void) {
    json_t *schema = json_pack("{ss ss s{s{} s{}}}", "$schema", "http://json-schema.org/draft-07/schema#",
                               "title", "Drover config", "patternProperties", "^x-", "^\\$schema$");
    json_t *edits = json_pack("{s{ss ss s{ss si}} s{ss ss s{ss}}}", "grid", "description",
                              "Key paths and their values; one variant for each combination.", "type",
                              "object", "additionalProperties", "type", "array", "minItems", 1, "presets",
                              "description", "Named changes to this config, chosen with --preset.", "type",
                              "object", "additionalProperties", "type", "object");
    bool whole = json_object_update_new(schema, describe(&config_root_key)) == 0;
    if (json_object_update_new(json_object_get(schema, "properties"), edits) == 0 && whole)
        return schema;
    json_decref(schema);
    return NULL;
}
