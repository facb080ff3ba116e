/* The numbers in the switches are those of the fields in parquet.thrift. */
#include <string.h>

#include "client/data/parquet/parquet.h"
#include "common/text.h"

enum {
    CONVERTED_DECIMAL = 5,
    CONVERTED_TIMESTAMP_MICROS = 10,
    CONVERTED_UINT_8,
    CONVERTED_UINT_64 = 14,
    CONVERTED_JSON = 19
};
enum { LOGICAL_DECIMAL = 5, LOGICAL_TIMESTAMP = 8, LOGICAL_JSON = 12 };

typedef struct {
    parquet_file *file;
    byte_cursor *cursor;
    size_t elements_left, column_count;
    drover_error *err;
} schema_reader;

static uint64_t read_element(byte_cursor *c, arena *memory, parquet_node *node) {
    uint64_t children = 0, converted = 0;
    bool special = false;
    byte_cursor name;
    *node = (parquet_node){.name = "", .type = UINT64_MAX};
    for (thrift_field f = {0}; thrift_next(c, &f);) {
        switch (f.id) {
        case 1: node->type = thrift_count(c, &f); break;
        case 3: node->repetition = thrift_count(c, &f); break;
        case 4:
            name = thrift_bytes(c, &f);
            node->name = arena_copy(memory, name.at, (size_t)(name.end - name.at));
            c->failed |= node->name && text_utf8_prefix(node->name, strlen(node->name)) != strlen(node->name);
            break;
        case 5: children = thrift_count(c, &f); break;
        case 6: converted = thrift_count(c, &f); break;
        case 10:
            for (thrift_field logical = {0}; thrift_next(c, &logical); thrift_skip(c, &logical)) {
                special |= logical.id >= LOGICAL_DECIMAL && logical.id <= LOGICAL_TIMESTAMP;
                node->is_json |= logical.id == LOGICAL_JSON;
            }
            break;
        default: thrift_skip(c, &f);
        }
    }
    special |= converted >= CONVERTED_DECIMAL && converted <= CONVERTED_TIMESTAMP_MICROS;
    node->is_json |= converted == CONVERTED_JSON;
    node->is_unsigned = converted >= CONVERTED_UINT_8 && converted <= CONVERTED_UINT_64;
    node->is_readable = !special && node->type <= PARQUET_BYTES && node->type != PARQUET_INT96;
    return children;
}

/* The schema is its tree in depth-first order. */
static drover_status read_node(schema_reader *s, const parquet_node *parent, int depth, parquet_node *node) {
    if (!s->elements_left-- || depth > DATA_MAX_DEPTH)
        return parquet_damaged(s->err, "its schema is not a tree of at most 64 levels");
    uint64_t children = read_element(s->cursor, &s->file->memory, node);
    TRY(arena_status(&s->file->memory, s->err));
    if (s->cursor->failed || node->repetition > PARQUET_REPEATED || (!parent && !children))
        return parquet_damaged(s->err, "its schema cannot be read");
    if (parent) {
        node->defined = parent->defined + (node->repetition != PARQUET_REQUIRED);
        node->repeated = parent->repeated + (node->repetition == PARQUET_REPEATED);
    }
    node->first_column = s->column_count;
    s->column_count += !children;
    for (parquet_node **link = &node->first; children; children--, link = &(*link)->next) {
        if (!(*link = ARENA_NEW(&s->file->memory, parquet_node, 1)))
            return error_memory(s->err);
        TRY(read_node(s, node, depth + 1, *link));
    }
    node->column_count = s->column_count - node->first_column;
    return DROVER_OK;
}

static void link_columns(parquet_file *file, const parquet_node *node) {
    if (!node->first)
        file->columns[node->first_column] = (parquet_column){.node = node, .budget = &file->budget};
    for (const parquet_node *child = node->first; child; child = child->next)
        link_columns(file, child);
}

static drover_status read_schema(parquet_file *file, byte_cursor *c, size_t elements, drover_error *err) {
    if (elements > DATA_MAX_COLUMNS)
        return error_input(err, "the Parquet file has more than 10,000 columns");
    schema_reader s = {.file = file, .cursor = c, .elements_left = elements, .err = err};
    if (file->columns)
        return parquet_damaged(err, "it has two schemas");
    TRY(read_node(&s, NULL, 0, &file->root));
    if (s.elements_left)
        return parquet_damaged(err, "its schema is not one tree");
    if (!(file->columns = ARENA_NEW(&file->memory, parquet_column, s.column_count)))
        return error_memory(err);
    link_columns(file, &file->root);
    return DROVER_OK;
}

/* The value under the key `huggingface`, which describes the features. */
static void find_features(byte_cursor *c, size_t pairs, byte_cursor *features) {
    static const char wanted[] = "huggingface";
    for (; pairs && !c->failed; pairs--) {
        byte_cursor parts[2] = {*c, *c};
        parts[0].end = parts[1].end = c->at;
        for (thrift_field f = {0}; thrift_next(c, &f);)
            if (f.id == 1 || f.id == 2)
                parts[f.id - 1] = thrift_bytes(c, &f);
            else
                thrift_skip(c, &f);
        if (parts[0].end - parts[0].at == sizeof wanted - 1 &&
            memcmp(parts[0].at, wanted, sizeof wanted - 1) == 0)
            *features = parts[1];
    }
}

static drover_status read_class_names(parquet_file *file, byte_cursor json, drover_error *err) {
    size_t length = (size_t)(json.end - json.at);
    const char *text = arena_copy(&file->memory, json.at, length);
    data_value *root;
    if (!text)
        return error_memory(err);
    if (text_utf8_prefix(text, length) != length)
        return parquet_damaged(err, "its list of features is not UTF-8");
    if (data_parse_json(&file->memory, text, length, &root, err) != DROVER_OK)
        return error_wrap(err, "the Parquet file's list of features");
    const data_value *features = data_lookup(root, "info.features");
    for (parquet_node *node = file->root.first; features && node; node = node->next) {
        const data_value *feature = data_member(features, node->name);
        const data_value *names = feature ? data_member(feature, "names") : NULL;
        size_t count = 0;
        for (const data_value *name = names && names->kind == DATA_LIST ? names->first : NULL; name;
             name = name->next)
            count++;
        TRY(parquet_spend(&file->budget, count * sizeof(char *), err));
        if (!(node->class_names.items = ARENA_NEW(&file->memory, const char *, count)))
            return error_memory(err);
        for (const data_value *name = count ? names->first : NULL; name; name = name->next)
            node->class_names.items[node->class_names.count++] = name->text;
    }
    return DROVER_OK;
}

drover_status parquet_read_footer(parquet_file *file, drover_error *err) {
    const uint8_t *start = file->bytes.at, *end = file->bytes.end;
    if (end - start < 4 || memcmp(start, "PAR1", 4) != 0)
        return error_input(err, "this is not a Parquet file: it does not start with PAR1");
    if (end - start < 12 || memcmp(end - 4, "PAR1", 4) != 0)
        return error_input(err, "the Parquet file is truncated: it does not end with PAR1");
    uint64_t size = cursor_fixed(&(byte_cursor){end - 8, end, false}, 4);
    if (size > (uint64_t)(end - start - 12))
        return parquet_damaged(err, "its footer is longer than the file");

    byte_cursor c = {end - 8 - size, end - 8, false}, features = {0};
    for (thrift_field f = {0}; thrift_next(&c, &f);) {
        if (f.id == 2) {
            TRY(read_schema(file, &c, thrift_structs(&c, &f), err));
        } else if (f.id == 5) {
            find_features(&c, thrift_structs(&c, &f), &features);
        } else {
            if (f.id == 4) {
                file->row_groups = c;
                file->row_group_count = thrift_structs(&file->row_groups, &f);
            }
            thrift_skip(&c, &f);
        }
    }
    if (c.failed || file->row_groups.failed || !file->columns)
        return parquet_damaged(err, "its footer cannot be read");
    return features.at ? read_class_names(file, features, err) : DROVER_OK;
}

static void read_chunk_metadata(const parquet_file *file, byte_cursor *c, parquet_column *column) {
    uint64_t size = 0, data_offset = 0, dictionary_offset = 0;
    for (thrift_field f = {0}; thrift_next(c, &f);) {
        switch (f.id) {
        case 4: column->codec = thrift_count(c, &f); break;
        case 5: column->values_left = thrift_count(c, &f); break;
        case 7: size = thrift_count(c, &f); break;
        case 9: data_offset = thrift_count(c, &f); break;
        case 11: dictionary_offset = thrift_count(c, &f); break;
        default: thrift_skip(c, &f);
        }
    }
    byte_cursor bytes = file->bytes;
    cursor_take(&bytes,
                dictionary_offset && dictionary_offset < data_offset ? dictionary_offset : data_offset);
    const uint8_t *pages = cursor_take(&bytes, size);
    column->pages = (byte_cursor){pages ? pages : bytes.at, bytes.at, bytes.failed};
}

drover_status parquet_next_row_group(parquet_file *file, uint64_t *rows, drover_error *err) {
    byte_cursor *c = &file->row_groups;
    size_t chunks = 0;
    *rows = 0;
    for (thrift_field f = {0}; thrift_next(c, &f);) {
        if (f.id == 3)
            *rows = thrift_count(c, &f);
        else if (f.id != 1)
            thrift_skip(c, &f);
        else if ((chunks = thrift_structs(c, &f)) != file->root.column_count)
            break;
        for (size_t i = 0; f.id == 1 && i < chunks; i++) {
            parquet_column *column = &file->columns[i];
            column->values_left = column->page_left = column->dictionary.size = 0;
            column->loaded = false;
            for (thrift_field part = {0}; thrift_next(c, &part);)
                if (part.id == 3)
                    read_chunk_metadata(file, c, column);
                else
                    thrift_skip(c, &part);
        }
    }
    if (c->failed || chunks != file->root.column_count)
        return parquet_damaged(err, "a row group does not match its schema");
    return DROVER_OK;
}
