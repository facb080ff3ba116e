#include "client/tasks/catalog.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "assets/shipped_tasks.yaml.h"
#include "client/data/encoding.h"
#include "client/tasks/keys.h"
#include "common/file.h"
#include "common/text.h"

/* ---- Files ---- */

static drover_status read_file(task_catalog *c, const char *path, size_t depth, const config_node **keys,
                               drover_error *err);

static drover_status parse_file(task_catalog *c, const char *path, const config_node **keys,
                                drover_error *err) {
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return error_input(err, "%s is not a task file%s", path,
                           S_ISDIR(info.st_mode) ? "; a folder of them belongs in include_path" : "");
    buffer bytes = {0}, text = {0};
    drover_status status = file_read(path, CONFIG_MAX_BYTES, &bytes, err);
    if (status == DROVER_OK)
        status = encoding_convert_all(path, buffer_text(&bytes), bytes.size, &text, err);
    if (status == DROVER_OK)
        status = config_yaml_read_foreign(c->memory, path, buffer_text(&text), text.size, keys, err);
    buffer_free(&bytes);
    buffer_free(&text);
    if (status == DROVER_OK && (*keys)->kind != NODE_MAP)
        return error_input(err, "%s: a task file must be a map of keys, not %s", (*keys)->where,
                           config_node_describe(*keys));
    return status;
}

static drover_status apply_includes(task_catalog *c, const char *path, size_t depth, const config_node **keys,
                                    drover_error *err) {
    const config_node *includes = task_key(*keys, "include"), *included;
    config_node *all = NULL;
    char folder[PATH_MAX], other[PATH_MAX];
    TRY(path_parent(folder, path, err));
    for (size_t i = 0; i < task_item_count(includes); i++) {
        const config_node *name = task_item(includes, i);
        if (name->kind != NODE_SCALAR)
            return error_input(err, "%s: include must name a file or a list of them", name->where);
        if (depth == TASK_MAX_NESTING)
            return error_input(err, "%s: files include each other, or are nested more than %d deep",
                               name->where, TASK_MAX_NESTING);
        TRY(path_join(other, folder, name->text, err));
        if (!file_exists(other))
            return error_input(err, "%s: there is no file %s to include", name->where, other);
        TRY(read_file(c, other, depth + 1, &included, err));
        all = task_keys_merge(c->memory, all, included, NULL);
    }
    all = task_keys_merge(c->memory, all, *keys, (const char *[]){"include", NULL});
    TRY(arena_status(c->memory, err));
    all->where = (*keys)->where;
    *keys = all;
    return DROVER_OK;
}

static drover_status read_file(task_catalog *c, const char *path, size_t depth, const config_node **keys,
                               drover_error *err) {
    char real[PATH_MAX];
    path = realpath(path, real) ? real : path;
    uint32_t number = text_table_add(&c->paths, path, strlen(path));
    if (number == TABLE_NONE)
        return error_memory(err);
    if (number == BUFFER_COUNT(&c->files, const config_node *))
        BUFFER_PUSH(&c->files, const config_node *);
    TRY(buffer_status(&c->files, err));
    if ((*keys = BUFFER_ITEMS(&c->files, const config_node *)[number]))
        return DROVER_OK;
    TRY(parse_file(c, path, keys, err));
    TRY(apply_includes(c, path, depth, keys, err));
    BUFFER_ITEMS(&c->files, const config_node *)[number] = *keys;
    return DROVER_OK;
}

drover_status task_catalog_file(task_catalog *catalog, const char *path, const config_node **keys,
                                drover_error *err) {
    return read_file(catalog, path, 0, keys, err);
}

/* ---- Names ---- */

const task_definition *task_index_find(const task_index *index, const char *name) {
    const task_definition *all = BUFFER_ITEMS(&index->definitions, task_definition);
    for (table_search s = table_find(&index->names, table_hash(name, strlen(name))); table_next(&s);)
        if (strcmp(all[s.item].name, name) == 0)
            return &all[s.item];
    return NULL;
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(const task_definition *const *)a)->name, (*(const task_definition *const *)b)->name);
}

void task_index_tagged(const task_index *index, const char *tag, buffer *found) {
    const task_definition *all = BUFFER_ITEMS(&index->definitions, task_definition);
    for (size_t i = 0; i < BUFFER_COUNT(&index->definitions, task_definition); i++) {
        const task_definition *task = &all[i];
        for (size_t j = 0; j < task_item_count(task->tags); j++)
            if (strcmp(task_item(task->tags, j)->text, tag) == 0)
                buffer_append(found, (const void *)&task, sizeof(const task_definition *));
    }
    if (found->size)
        qsort(found->data, BUFFER_COUNT(found, const task_definition *), sizeof(const task_definition *),
              by_name);
}

static drover_status add_definition(task_index *index, task_definition d, drover_error *err) {
    const char *group = task_key_text(d.keys, "group");
    d.name = group ? group : task_key_text(d.keys, "task");
    if (d.name && !task_index_find(index, d.name)) {
        d.tags = group ? NULL : task_key(d.keys, "tag");
        uint32_t number = (uint32_t)BUFFER_COUNT(&index->definitions, task_definition);
        if (!table_add(&index->names, table_hash(d.name, strlen(d.name)), number))
            return error_memory(err);
    }
    buffer_append(&index->definitions, &d, sizeof d);
    return buffer_status(&index->definitions, err);
}

/* ---- Folders ---- */

static drover_status add_file(task_catalog *c, task_index *index, const char *path, drover_error *err) {
    task_definition d = {.file = arena_strdup(c->memory, path)};
    if (task_catalog_file(c, path, &d.keys, err) != DROVER_OK) {
        d.keys = NULL;
        d.unreadable = arena_strdup(c->memory, err->message);
    }
    TRY(arena_status(c->memory, err));
    return add_definition(index, d, err);
}

static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static drover_status add_folder(task_catalog *c, task_index *index, const char *folder, size_t depth,
                                size_t *seen, drover_error *err) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, by_bytes);
    if (count < 0)
        return depth ? DROVER_OK : error_input(err, "%s is not a folder that can be read", folder);
    drover_status status = DROVER_OK;
    if ((*seen += (size_t)count) > TASK_MAX_FILES)
        status = error_input(err, "%s holds more than %d files; keep task files in a folder of their own",
                             index->folder, TASK_MAX_FILES);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        if (status == DROVER_OK)
            status = path_join(path, folder, entries[i]->d_name, err);
        if (status == DROVER_OK && file_is_folder(path))
            status = depth < TASK_MAX_NESTING ? add_folder(c, index, path, depth + 1, seen, err) : DROVER_OK;
        else if (status == DROVER_OK && text_ends_with(path, ".yaml"))
            status = add_file(c, index, path, err);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

/* ---- Shipped ---- */

/* A copy of `keys` for one subject: its name stands for {name}, and the same with spaces for {words}. */
static const config_node *for_subject(arena *memory, const config_node *keys, const char *subject) {
    config_node *copy = task_keys_merge(memory, NULL, keys, (const char *[]){"subjects", NULL});
    char *words = arena_strdup(memory, subject);
    for (char *at = words; at && (at = strchr(at, '_'));)
        *at = ' ';
    for (size_t i = 0; copy && words && i < copy->count; i++) {
        const config_node *value = copy->entries[i].value;
        const char *name = strstr(value->text, "{name}"), *at = name ? name : strstr(value->text, "{words}");
        if (!at)
            continue;
        const char *text = arena_printf(memory, "%.*s%s%s", (int)(at - value->text), value->text,
                                        name ? subject : words, strchr(at, '}') + 1);
        copy->entries[i].value = config_node_scalar(memory, text, value->where);
    }
    return memory->failed ? NULL : copy;
}

static drover_status add_shipped(task_catalog *c, task_index *index, drover_error *err) {
    const config_node *root;
    TRY(config_yaml_read(c->memory, "as shipped", true, asset_shipped_tasks_yaml,
                         strlen(asset_shipped_tasks_yaml), &root, err));
    for (size_t i = 0; i < root->count; i++) {
        const config_node *keys = task_item(root, i), *subjects = task_key(keys, "subjects");
        if (!subjects)
            TRY(add_definition(index, (task_definition){.keys = keys}, err));
        for (size_t j = 0; j < task_item_count(subjects); j++) {
            const config_node *one = for_subject(c->memory, keys, task_item(subjects, j)->text);
            TRY(one ? add_definition(index, (task_definition){.keys = one}, err) : error_memory(err));
        }
    }
    return DROVER_OK;
}

drover_status task_catalog_index(task_catalog *catalog, const char *folder, const task_index **index,
                                 drover_error *err) {
    for (size_t i = 0; i < BUFFER_COUNT(&catalog->indexes, task_index *); i++) {
        *index = BUFFER_ITEMS(&catalog->indexes, task_index *)[i];
        if (folder && (*index)->folder ? strcmp(folder, (*index)->folder) == 0 : folder == (*index)->folder)
            return DROVER_OK;
    }
    task_index *made = ARENA_NEW(catalog->memory, task_index, 1);
    if (!made || (folder && !(made->folder = arena_strdup(catalog->memory, folder))))
        return error_memory(err);
    buffer_append(&catalog->indexes, (const void *)&made, sizeof(task_index *));
    TRY(buffer_status(&catalog->indexes, err));
    *index = made;
    size_t seen = 0;
    return folder ? add_folder(catalog, made, folder, 0, &seen, err) : add_shipped(catalog, made, err);
}

void task_catalog_free(task_catalog *catalog) {
    for (size_t i = 0; i < BUFFER_COUNT(&catalog->indexes, task_index *); i++) {
        task_index *index = BUFFER_ITEMS(&catalog->indexes, task_index *)[i];
        buffer_free(&index->definitions);
        table_free(&index->names);
    }
    buffer_free(&catalog->indexes);
    buffer_free(&catalog->files);
    text_table_free(&catalog->paths);
}
