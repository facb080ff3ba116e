/* Builds the tree from libyaml's events rather than with its loader, which has no limits and no merge keys.
 */
#include <string.h>
#include <yaml.h>

#include "client/config/node.h"
#include "common/text.h"

typedef struct {
    const char *name;
    const config_node *node;
    size_t owner; /* The top-level entry that holds it. */
} anchor;

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event;
    arena *memory;
    const char *name, *text;
    size_t length;
    bool from_command_line, last_key_wins;
    anchor anchors[CONFIG_MAX_ENTRIES];
    size_t anchor_count;
    size_t top_entry;
    bool lends[CONFIG_MAX_ENTRIES + 1];
    size_t weight; /* Of all that has been read. */
    drover_error *err;
} reader;

static drover_status read_node(reader *r, size_t depth, const config_node **out);

static const char *place(reader *r, size_t line) {
    const char *where = r->from_command_line ? r->name : arena_printf(r->memory, "%s:%zu", r->name, line + 1);
    return where ? where : r->name;
}

static const char *here(reader *r) {
    return place(r, r->event.start_mark.line);
}

/* A key that a no-break space follows is no key, which libyaml notices lines later. */
static bool find_pasted_space(const reader *r, size_t *line) {
    const char *found = strstr(r->text, ":\xc2\xa0");
    size_t lines = 0;
    for (const char *at = r->text; found && at < found; at++)
        lines += *at == '\n';
    if (!found || lines > *line)
        return false;
    *line = lines;
    return true;
}

static const char *syntax_hint(const reader *r) {
    const char *line = r->text, *end = r->text + r->length;
    for (size_t n = r->parser.problem_mark.line; n && line < end; line++)
        n -= *line == '\n';
    for (; line < end && (*line == ' ' || *line == '\t'); line++)
        if (*line == '\t')
            return " (YAML is indented with spaces, never tabs)";
    if (text_starts_with(line, "```"))
        return " (remove Markdown's ``` lines)";
    if (strstr(r->parser.problem, "mapping values"))
        return " (check the indentation, and put text that holds ': ' in quotes)";
    if (strstr(r->parser.problem, "escape") || strstr(r->parser.problem, "hexdecimal"))
        return " (put a regex or a Windows path in single quotes)";
    return "";
}

static drover_status syntax_error(reader *r) {
    const yaml_parser_t *p = &r->parser;
    if (p->error == YAML_MEMORY_ERROR || !p->problem)
        return error_memory(r->err);
    size_t line = p->problem_mark.line;
    if (p->error == YAML_READER_ERROR)
        for (size_t i = 0; i < p->problem_offset && i < r->length; i++)
            line += r->text[i] == '\n';
    if (find_pasted_space(r, &line))
        return error_input(r->err, "%s: invalid YAML: a no-break space follows a key; type a plain space",
                           place(r, line));
    if (p->context && p->context_mark.line != line && !r->from_command_line)
        return error_input(r->err, "%s: invalid YAML: %s %s from line %zu%s", place(r, line), p->problem,
                           p->context, p->context_mark.line + 1, syntax_hint(r));
    return error_input(r->err, "%s: invalid YAML: %s%s", place(r, line), p->problem, syntax_hint(r));
}

static drover_status advance(reader *r) {
    yaml_event_delete(&r->event);
    return yaml_parser_parse(&r->parser, &r->event) ? DROVER_OK : syntax_error(r);
}

static drover_status add_weight(reader *r, size_t weight) {
    r->weight += weight;
    if (r->weight > CONFIG_MAX_WEIGHT)
        return error_input(r->err, "%s: the config holds more than %d values once its aliases are expanded",
                           here(r), CONFIG_MAX_WEIGHT);
    return DROVER_OK;
}

static size_t height(const config_node *node) {
    size_t most = 0;
    for (size_t i = 0; i < node->count; i++) {
        size_t below = 1 + height(node->entries[i].value);
        most = below > most ? below : most;
    }
    return most;
}

static drover_status check_depth(reader *r, size_t depth) {
    if (depth > CONFIG_MAX_DEPTH)
        return error_input(r->err, "%s: nested more than %d levels deep", here(r), CONFIG_MAX_DEPTH);
    return DROVER_OK;
}

/* An anchor is known only once its node is whole, so no alias can make a cycle. */
static drover_status read_alias(reader *r, size_t depth, const config_node **out) {
    const char *name = (const char *)r->event.data.alias.anchor;
    for (size_t i = r->anchor_count; i--;) {
        const anchor *found = &r->anchors[i];
        if (strcmp(found->name, name) != 0)
            continue;
        r->lends[found->owner] |= found->owner != r->top_entry;
        *out = found->node;
        TRY(add_weight(r, found->node->weight));
        return check_depth(r, depth + height(found->node));
    }
    return error_input(r->err, "%s: *%s refers to no anchor above it", here(r), name);
}

static drover_status read_scalar(reader *r, const char *tag, const config_node **out) {
    const char *text = (const char *)r->event.data.scalar.value;
    if (strlen(text) != r->event.data.scalar.length)
        return error_input(r->err, "%s: a value holds a NUL character", here(r));
    config_node *node = config_node_scalar(r->memory, arena_strdup(r->memory, text), here(r));
    if (!node)
        return error_memory(r->err);
    node->tag = tag && tag[0] == '!' ? arena_strdup(r->memory, tag) : NULL;
    node->from_command_line = r->from_command_line;
    node->quoted =
        r->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE || (tag && !strcmp(tag, YAML_STR_TAG));
    if (!node->quoted && (!*text || !strcmp(text, "~") || !strcmp(text, "null") || !strcmp(text, "Null") ||
                          !strcmp(text, "NULL")))
        node->kind = NODE_NULL;
    *out = node;
    return add_weight(r, node->weight);
}

static config_entry *find_entry(const buffer *entries, const char *key) {
    config_node map = {.kind = NODE_MAP,
                       .entries = BUFFER_ITEMS(entries, config_entry),
                       .count = BUFFER_COUNT(entries, config_entry)};
    return config_node_find(&map, key);
}

static drover_status add_entry(reader *r, buffer *entries, config_entry entry) {
    if (BUFFER_COUNT(entries, config_entry) == CONFIG_MAX_ENTRIES)
        return error_input(r->err, "%s: a list or map has more than %d entries", entry.where,
                           CONFIG_MAX_ENTRIES);
    buffer_append(entries, &entry, sizeof entry);
    return buffer_status(entries, r->err);
}

/* A map's own keys win over merged ones, and an earlier merge over a later one. */
static drover_status merge(reader *r, buffer *entries, const config_entry *from, const config_node *source) {
    if (source->kind != NODE_LIST && source->kind != NODE_MAP)
        return error_input(r->err, "%s: << takes a map or a list of maps, as in <<: *name", from->where);
    for (size_t i = 0; i < source->count; i++) {
        const config_entry *entry = &source->entries[i];
        if (source->kind == NODE_LIST)
            TRY(merge(r, entries, from, entry->value));
        else if (!find_entry(entries, entry->key))
            TRY(add_entry(r, entries, *entry));
    }
    return DROVER_OK;
}

static drover_status read_pair(reader *r, size_t depth, buffer *entries, buffer *merges) {
    const config_node *key, *value;
    const char *where = here(r);
    TRY(read_node(r, depth, &key));
    if (key->kind == NODE_LIST || key->kind == NODE_MAP)
        return error_input(r->err, "%s: a key must be a word; put text that starts with { or [ in quotes",
                           where);
    TRY(advance(r));
    TRY(read_node(r, depth, &value));
    config_entry entry = {.key = key->text, .where = where, .value = value};
    if (!key->quoted && strcmp(key->text, "<<") == 0)
        return add_entry(r, merges, entry);
    config_entry *earlier = find_entry(entries, key->text);
    if (earlier && r->last_key_wins) {
        *earlier = entry;
        return DROVER_OK;
    }
    if (earlier)
        return error_input(r->err, "%s: '%.100s' is given twice; the first is at %s", where, key->text,
                           earlier->where);
    return add_entry(r, entries, entry);
}

static drover_status read_entries(reader *r, config_node_kind kind, size_t depth, buffer *entries,
                                  buffer *merges) {
    for (;;) {
        TRY(advance(r));
        if (r->event.type == YAML_MAPPING_END_EVENT || r->event.type == YAML_SEQUENCE_END_EVENT)
            break;
        if (depth == 0)
            r->top_entry = BUFFER_COUNT(entries, config_entry);
        if (kind == NODE_MAP) {
            TRY(read_pair(r, depth + 1, entries, merges));
        } else {
            config_entry entry = {.where = here(r)};
            TRY(read_node(r, depth + 1, &entry.value));
            TRY(add_entry(r, entries, entry));
        }
    }
    for (size_t i = 0; depth == 0 && i < BUFFER_COUNT(entries, config_entry); i++)
        BUFFER_ITEMS(entries, config_entry)[i].lends_anchor = r->lends[i];
    const config_entry *sources = BUFFER_ITEMS(merges, config_entry);
    for (size_t i = 0; i < BUFFER_COUNT(merges, config_entry); i++)
        TRY(merge(r, entries, &sources[i], sources[i].value));
    return add_weight(r, 1);
}

static drover_status read_collection(reader *r, config_node_kind kind, size_t depth,
                                     const config_node **out) {
    const char *where = here(r);
    buffer entries = {0}, merges = {0};
    drover_status status = read_entries(r, kind, depth, &entries, &merges);
    size_t count = BUFFER_COUNT(&entries, config_entry);
    config_node *node = status == DROVER_OK ? config_node_new(r->memory, kind, where, count) : NULL;
    for (size_t i = 0; node && i < count; i++)
        config_node_add(node, BUFFER_ITEMS(&entries, config_entry)[i]);
    buffer_free(&entries);
    buffer_free(&merges);
    *out = node;
    return status == DROVER_OK && !node ? error_memory(r->err) : status;
}

/* Reads the node that starts at the current event, and stops on its last event. */
static drover_status read_node(reader *r, size_t depth, const config_node **out) {
    TRY(check_depth(r, depth));
    if (r->event.type == YAML_ALIAS_EVENT)
        return read_alias(r, depth, out);

    const yaml_event_t *e = &r->event;
    bool scalar = e->type == YAML_SCALAR_EVENT, map = e->type == YAML_MAPPING_START_EVENT;
    const char *tag = (const char *)(scalar ? e->data.scalar.tag
                                     : map  ? e->data.mapping_start.tag
                                            : e->data.sequence_start.tag);
    const char *name = (const char *)(scalar ? e->data.scalar.anchor
                                      : map  ? e->data.mapping_start.anchor
                                             : e->data.sequence_start.anchor);
    bool local = tag && scalar && tag[0] == '!'; /* For the tree's user to take or refuse. */
    if (tag && !local &&
        (!text_starts_with(tag, "tag:yaml.org,2002:") || strchr(tag, '/') || strstr(tag, "binary")))
        return error_input(r->err, "%s: the tag %.100s is not supported", here(r), tag);
    if (name && !(name = arena_strdup(r->memory, name)))
        return error_memory(r->err);

    TRY(scalar ? read_scalar(r, tag, out) : read_collection(r, map ? NODE_MAP : NODE_LIST, depth, out));
    if (name && r->anchor_count == CONFIG_MAX_ENTRIES)
        return error_input(r->err, "%s: more than %d anchors", here(r), CONFIG_MAX_ENTRIES);
    if (name)
        r->anchors[r->anchor_count++] = (anchor){name, *out, r->top_entry};
    return DROVER_OK;
}

static drover_status read_stream(reader *r, const config_node **out) {
    *out = config_node_new(r->memory, NODE_NULL, place(r, 0), 0);
    TRY(arena_status(r->memory, r->err));
    do {
        TRY(advance(r));
        if (r->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        const config_node *root;
        TRY(advance(r));
        TRY(read_node(r, 0, &root));
        if (root->kind != NODE_NULL && (*out)->kind != NODE_NULL)
            return error_input(r->err, "%s: a second YAML document starts here; a config is one",
                               root->where);
        if (root->kind != NODE_NULL)
            *out = root;
    } while (r->event.type != YAML_STREAM_END_EVENT);
    return arena_status(r->memory, r->err);
}

static drover_status read_all(reader *r, const config_node **out) {
    if (!yaml_parser_initialize(&r->parser))
        return error_memory(r->err);
    yaml_parser_set_input_string(&r->parser, (const unsigned char *)r->text, r->length);
    drover_status status = read_stream(r, out);
    yaml_event_delete(&r->event);
    yaml_parser_delete(&r->parser);
    return status;
}

drover_status config_yaml_read(arena *memory, const char *name, bool from_command_line, const char *text,
                               size_t length, const config_node **out, drover_error *err) {
    reader r = {.memory = memory, .name = name, .text = text, .length = length, .err = err};
    r.from_command_line = from_command_line;
    return read_all(&r, out);
}

drover_status config_yaml_read_foreign(arena *memory, const char *name, const char *text, size_t length,
                                       const config_node **out, drover_error *err) {
    reader r = {
        .memory = memory, .name = name, .text = text, .length = length, .last_key_wins = true, .err = err};
    return read_all(&r, out);
}
