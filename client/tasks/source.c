#include "client/tasks/source.h"

#include <glob.h>
#include <string.h>

#include "client/tasks/keys.h"
#include "common/file.h"

#define NAME_FIELD "{name}"

typedef struct {
    const config_node *data_files;
    const char *revision, *delimiter, *encoding;
    config_strings column_names;
} load_keys;

/* clang-format off */
#define OWNER load_keys
static const config_key load_table[] = {
    {TASK_KEY(data_files, KEY_NODE)}, {TASK_KEY(revision, KEY_TEXT)}, {TASK_KEY(encoding, KEY_TEXT)},
    {TASK_KEY(delimiter, KEY_TEXT)}, {.name = "sep", .offset = offsetof(OWNER, delimiter), .type = KEY_TEXT},
    {TASK_KEY(column_names, KEY_LIST)},
    INERT_KEY("trust_remote_code"), INERT_KEY("cache_dir"), INERT_KEY("download_mode"),
    INERT_KEY("verification_mode"), INERT_KEY("num_proc"),
    {0}};
#undef OWNER
/* clang-format on */

typedef struct {
    arena *memory;
    const task_source_keys *keys;
    load_keys load;
    drover_error *err;
} finder;

static bool matches_a_file(const char *pattern) {
    glob_t found = {0};
    bool any = file_exists(pattern) || glob(pattern, GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return any;
}

/* The harness looks in the current folder. A task file that travels with its data has it beside itself, or
 * beside the config, so those come first. A node's place starts with its file. */
static const char *locate(finder *f, const config_node *node, bool may_be_on_hub) {
    char beside[PATH_MAX], path[PATH_MAX];
    drover_error ignored;
    if (strstr(node->text, "://") || path_parent(beside, node->where, &ignored) != DROVER_OK)
        return node->text;
    const char *folders[] = {beside, f->keys->config_dir};
    for (size_t i = 0; i < ARRAY_COUNT(folders); i++)
        if (path_join(path, folders[i], node->text, &ignored) == DROVER_OK && matches_a_file(path))
            return arena_strdup(f->memory, path);
    bool as_written = may_be_on_hub || node->text[0] == '/' || matches_a_file(node->text);
    return as_written ? node->text : arena_printf(f->memory, "%s/%s", beside, node->text);
}

static drover_status new_dataset(finder *f, const config_node *paths, const char *key, const char *prefix,
                                 config_dataset **out) {
    size_t count = task_item_count(paths);
    config_dataset *d = *out = ARENA_NEW(f->memory, config_dataset, 1);
    if (!d || !(d->paths.items = ARENA_NEW(f->memory, const char *, count)))
        return error_memory(f->err);
    d->where = paths->where;
    for (size_t i = 0; i < count; i++) {
        const config_node *path = task_item(paths, i);
        if (path->kind != NODE_SCALAR || !*path->text)
            break;
        d->paths.items[d->paths.count++] = prefix && path->text[0] != '/'
                                               ? arena_printf(f->memory, "%s/%s", prefix, path->text)
                                               : locate(f, path, strcmp(key, "dataset_path") == 0);
    }
    if (!count || d->paths.count < count)
        return error_input(f->err, "%s: %s must be a path or a list of paths", paths->where, key);
    d->path = d->paths.items[0];
    return arena_status(f->memory, f->err);
}

/* Of the harness's data set. data_files that name no splits are the split "train". */
static drover_status own_split(finder *f, const char *split, const config_dataset **out) {
    const task_source_keys *keys = f->keys;
    const config_node *files = f->load.data_files;
    config_format format = CONFIG_FORMAT_AUTO;
    bool builder = config_is_builder(keys->dataset_path->text, &format);
    config_dataset *d;
    TRY(new_dataset(f, keys->dataset_path, "dataset_path", NULL, &d));
    bool on_hub = !builder && !matches_a_file(d->path);
    if (on_hub && f->load.revision)
        d->path = d->paths.items[0] = arena_printf(f->memory, "%s@%s", d->path, f->load.revision);
    if (builder && !files)
        return error_input(f->err, "%s: dataset_path: %s needs dataset_kwargs with data_files",
                           keys->dataset_path->where, keys->dataset_path->text);
    if (files) {
        const config_node *paths = files->kind == NODE_MAP  ? task_key(files, split)
                                   : strcmp(split, "train") ? NULL
                                                            : files;
        if (!paths)
            return error_input(f->err, "%s: data_files has no split '%.100s'%s", files->where, split,
                               files->kind == NODE_MAP ? "" : "; files without a split's name are 'train'");
        const char *prefix = on_hub ? arena_printf(f->memory, "hf://datasets/%s", d->path) : d->path;
        TRY(new_dataset(f, paths, "data_files", builder ? NULL : prefix, &d));
    } else if (on_hub || file_is_folder(d->path)) {
        d->name = keys->dataset_name;
        d->split = split;
    }
    d->format = format;
    d->quotes = format == CONFIG_FORMAT_CSV ? CONFIG_QUOTES_CSV : CONFIG_QUOTES_AUTO;
    d->delimiter = f->load.delimiter;
    d->encoding = f->load.encoding;
    d->columns = f->load.column_names;
    *out = d;
    return arena_status(f->memory, f->err);
}

static bool has_splits(const config_dataset *d) {
    return d->paths.count == 1 && (file_is_folder(d->path) ||
                                   (d->path[0] != '/' && !strstr(d->path, "://") && !file_exists(d->path)));
}

/* One of ours, with the task's dataset_name for {name}, and its split unless it names one. */
static drover_status given_split(finder *f, const config_dataset *given, const char *split,
                                 const config_dataset **out) {
    config_dataset *d = arena_copy(f->memory, given, sizeof *given);
    if (!d || !(d->paths.items = ARENA_NEW(f->memory, const char *, given->paths.count)))
        return error_memory(f->err);
    for (size_t i = 0; i < given->paths.count; i++) {
        const char *path = given->paths.items[i], *at = strstr(path, NAME_FIELD);
        if (at && f->keys->dataset_name)
            path = arena_printf(f->memory, "%.*s%s%s", (int)(at - path), path, f->keys->dataset_name,
                                at + strlen(NAME_FIELD));
        d->paths.items[i] = path;
    }
    TRY(arena_status(f->memory, f->err));
    d->path = d->paths.count == 1 ? d->paths.items[0] : d->path;
    d->split = d->split || !has_splits(d) ? d->split : split;
    *out = d;
    return DROVER_OK;
}

/* The entry's, else the one under `key` in the task's own keys, else NULL. */
static drover_status find_given(finder *f, const config_node *paths, const char *key,
                                const config_dataset **given) {
    if (*given && ((*given)->text || (*given)->text_pair || (*given)->label || (*given)->label_names.count ||
                   (*given)->prompt || (*given)->completion || (*given)->messages || (*given)->system ||
                   (*given)->chat))
        return error_input(f->err,
                           "%s: %s only says where the rows are; doc_to_text and doc_to_target say how they "
                           "read, unless the task has output_type: classify or regress",
                           (*given)->where, key);
    return *given || !paths ? DROVER_OK : new_dataset(f, paths, key, NULL, (config_dataset **)given);
}

static bool same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* The harness draws a spare whenever fewshot_split equals test_split, even if both are absent. That moves
 * every later draw, so it is followed here whether or not the rows could meet. */
static drover_status find_solved(finder *f, const config_dataset *given_rows, const config_dataset *given,
                                 const char *asked_split, task_sources *out) {
    const task_source_keys *k = f->keys;
    const char *split = k->fewshot_split      ? k->fewshot_split
                        : k->training_split   ? k->training_split
                        : k->validation_split ? k->validation_split
                                              : k->test_split;
    out->draws_spare = asked_split && same_text(k->fewshot_split, k->test_split);
    if (given) {
        TRY(given_split(f, given, split, &out->solved_rows));
        out->draws_spare |= same_text(out->solved_rows->path, out->rows->path) &&
                            same_text(out->solved_rows->split, out->rows->split);
    } else if (k->samples && !k->fewshot_split) {
        out->samples = k->samples;
    } else if (given_rows && (!k->dataset_path || same_text(split, asked_split) ||
                              (has_splits(given_rows) && !given_rows->split))) {
        TRY(given_split(f, given_rows, split, &out->solved_rows));
        out->draws_spare |= !asked_split || (!k->dataset_path && !has_splits(given_rows));
    } else {
        TRY(own_split(f, split, &out->solved_rows));
    }
    return DROVER_OK;
}

drover_status task_sources_find(arena *memory, const task_source_keys *keys, const config_eval_task *entry,
                                bool fewshot, task_sources *out, drover_error *err) {
    finder f = {.memory = memory, .keys = keys, .err = err};
    const config_dataset *rows = entry->dataset, *solved = entry->fewshot_dataset;
    const char *split = keys->test_split ? keys->test_split : keys->validation_split;
    *out = (task_sources){.wikitext_pages = keys->wikitext_pages};
    TRY(task_keys_read(memory, keys->dataset_kwargs, "dataset_kwargs", load_table, &f.load, err));
    if (f.load.delimiter && strlen(f.load.delimiter) != 1)
        return error_input(err, "%s: delimiter must be one character", keys->dataset_kwargs->where);
    TRY(find_given(&f, keys->dataset, "dataset", &rows));
    TRY(find_given(&f, keys->fewshot_dataset, "fewshot_dataset", &solved));
    if (!rows && !keys->dataset_path)
        return error_input(err, "%s: a task needs the key 'dataset' or 'dataset_path'", keys->where);
    if (!rows && !split)
        return error_input(err, "%s: a task needs the key 'test_split' or 'validation_split'", keys->where);
    TRY(rows ? given_split(&f, rows, split, &out->rows) : own_split(&f, split, &out->rows));
    if (entry->dataset && !strstr(entry->dataset->path, NAME_FIELD))
        out->unused_name = keys->dataset_name;
    return fewshot ? find_solved(&f, rows, solved, split, out) : DROVER_OK;
}
