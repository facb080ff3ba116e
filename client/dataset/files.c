#include "client/dataset/files.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "client/dataset/listing.h"
#include "client/dataset/splits.h"
#include "client/hub/hub.h"
#include "client/hub/repo.h"
#include "common/file.h"
#include "common/table.h"
#include "common/text.h"

enum { MAX_CARD_BYTES = 16 << 20, MAX_DEPTH = 64 };

typedef struct {
    const config_dataset *dataset;
    arena *memory;
    buffer files, warnings; /* dataset_file, const char * */
    text_table seen;
    bool used_split; /* Some path was a folder or a data set. */
    drover_error *err;
} finder;

/* A folder, here or on the hub. */
typedef struct {
    const char *label;
    const char *repo;   /* ID[@REVISION], or NULL. */
    const char *folder; /* Here, or within the repository. */
    config_strings names;
} place;

static void warn(finder *f, const char *text) {
    if (text)
        buffer_append(&f->warnings, (const void *)&text, sizeof text);
}

static drover_status add_file(finder *f, const char *name, const char *path) {
    size_t known = text_table_count(&f->seen);
    if (known == LISTING_MAX_FILES)
        return error_input(f->err, "a dataset may have at most 100,000 files");
    uint32_t number = text_table_add(&f->seen, path, strlen(path));
    if (number == TABLE_NONE)
        return error_memory(f->err);
    if (number < known)
        return error_input(f->err, "the dataset's paths name %s twice", name);
    dataset_file file = {arena_strdup(f->memory, name), arena_strdup(f->memory, path)};
    buffer_append(&f->files, &file, sizeof file);
    TRY(arena_status(f->memory, f->err));
    return buffer_status(&f->files, f->err);
}

static drover_status locate(const place *p, const char *name, char path[PATH_MAX], drover_error *err) {
    char joined[PATH_MAX];
    TRY(path_join(p->repo ? joined : path, p->folder, name, err));
    return p->repo ? hub_fetch_data(p->repo, joined, path, err) : DROVER_OK;
}

static drover_status add_member(finder *f, const place *p, const char *name) {
    char label[PATH_MAX], path[PATH_MAX];
    TRY(path_join(label, p->label, name, f->err));
    if (locate(p, name, path, f->err) != DROVER_OK)
        return error_wrap(f->err, "%s", label);
    return add_file(f, label, path);
}

static drover_status add_matches(finder *f, const place *p, const char *pattern, const char *whole) {
    size_t before = f->files.size;
    for (size_t i = 0; i < p->names.count; i++)
        if (listing_matches(pattern, p->names.items[i]))
            TRY(add_member(f, p, p->names.items[i]));
    return f->files.size > before ? DROVER_OK : error_input(f->err, "%s matches no file", whole);
}

static drover_status choose_split(finder *f, const place *p, split_choice *choice) {
    char path[PATH_MAX];
    buffer card = {0};
    drover_status status = DROVER_OK;
    for (size_t i = 0; i < p->names.count; i++)
        if (strcmp(p->names.items[i], "README.md") == 0 &&
            (status = locate(p, "README.md", path, f->err)) == DROVER_OK)
            status = file_read(path, MAX_CARD_BYTES, &card, f->err);
    choice->card = buffer_text(&card);
    if (status == DROVER_OK)
        status = split_choose(f->memory, choice, f->err);
    buffer_free(&card);
    return status;
}

static drover_status add_split(finder *f, const place *p) {
    split_choice choice = {.dataset = f->dataset, .names = p->names};
    f->used_split = true;
    if (choose_split(f, p, &choice) != DROVER_OK)
        return error_wrap(f->err, "%s", p->label);
    if (choice.strays.count == 1)
        warn(f,
             arena_printf(f->memory, "%s is not read, being in no split or in another format than the rest",
                          choice.strays.items[0]));
    else if (choice.strays.count)
        warn(f, arena_printf(
                    f->memory,
                    "%s and %zu more are not read, being in no split or in another format than the rest",
                    choice.strays.items[0], choice.strays.count - 1));
    for (size_t i = 0; i < choice.chosen.count; i++)
        TRY(add_member(f, p, choice.chosen.items[i]));
    return DROVER_OK;
}

/* ---- On the hub ---- */

/* Narrows the listing to what is below `folder`. */
static drover_status list_repo(finder *f, const char *repo, const char *folder, place *p) {
    *p = (place){.repo = repo, .folder = folder};
    p->label = arena_printf(f->memory, "hf://datasets/%s%s%s", repo, *folder ? "/" : "", folder);
    char snapshot[PATH_MAX];
    TRY(hub_list_data(repo, f->memory, &p->names.items, &p->names.count, snapshot, f->err));
    if (snapshot[0]) {
        TRY(listing_of_folder(f->memory, snapshot, MAX_DEPTH, &p->names, f->err));
        warn(f, arena_printf(f->memory, "the hub could not list %s, so only the files in the cache are known",
                             repo));
    }
    size_t count = p->names.count, length = strlen(folder);
    p->names.count = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = p->names.items[i];
        if (!length || (text_starts_with(name, folder) && name[length] == '/'))
            p->names.items[p->names.count++] = name + (length ? length + 1 : 0);
    }
    listing_sort(&p->names);
    return arena_status(f->memory, f->err);
}

static drover_status add_hub_path(finder *f, const char *name) {
    char repo[PATH_MAX], path[PATH_MAX];
    const char *file;
    place p;
    TRY(hub_split_data_name(name, repo, &file, f->err));
    bool pattern = listing_is_pattern(file);
    /* The name is tried as a file first, which needs no listing. */
    drover_status as_file =
        *file && !strchr(file, '*') ? hub_fetch_data(repo, file, path, f->err) : DROVER_ERROR_INPUT;
    if (as_file == DROVER_OK)
        return add_file(f, name, path);
    if (as_file != DROVER_ERROR_INPUT || (!pattern && split_is_data_name(file)) ||
        list_repo(f, repo, pattern ? "" : file, &p) != DROVER_OK)
        return error_wrap(f->err, "%s", name);
    if (!p.names.count && *file)
        return error_input(f->err, "%s: it has no %s", name, file);
    return pattern ? add_matches(f, &p, file, name) : add_split(f, &p);
}

bool dataset_may_be_hub_id(const char *name, const char *path) {
    char parent[PATH_MAX];
    bool has_owner = name[strcspn(name, "/@")] == '/';
    if (!hub_repo_is_name(name) || file_exists(path) || split_is_data_name(name))
        return false;
    if (!has_owner)
        return name[strcspn(name, ".@")] != '.';
    return path_parent(parent, path, &(drover_error){0}) == DROVER_OK && !file_is_folder(parent);
}

/* ---- On this machine ---- */

/* The pattern starts below the last folder that exists as it is written, whatever characters that has. */
static drover_status add_glob(finder *f, const char *path) {
    place p = {.label = "", .folder = ""};
    const char *pattern = path;
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *folder = arena_copy(f->memory, path, slash == path ? 1 : (size_t)(slash - path));
        if (!folder || !file_is_folder(folder))
            break;
        p.label = p.folder = folder;
        pattern = slash + 1;
    }
    TRY(arena_status(f->memory, f->err));
    if (!listing_is_pattern(pattern))
        return error_input(f->err, "%s: no such file", path);
    int depth = strstr(pattern, "**") ? MAX_DEPTH : 1;
    for (const char *c = pattern; *c; c++)
        depth += *c == '/';
    TRY(listing_of_folder(f->memory, *p.folder ? p.folder : ".", depth, &p.names, f->err));
    return add_matches(f, &p, pattern, path);
}

static drover_status add_path(finder *f, const char *path) {
    place p = {.label = path, .folder = path};
    if (text_starts_with(path, "hf://"))
        return add_hub_path(f, path);
    if (file_is_folder(path)) {
        size_t length = strlen(path);
        while (length > 1 && path[length - 1] == '/')
            length--;
        if (!(p.label = p.folder = arena_copy(f->memory, path, length)))
            return error_memory(f->err);
        TRY(listing_of_folder(f->memory, p.folder, MAX_DEPTH, &p.names, f->err));
        return add_split(f, &p);
    }
    if (file_exists(path))
        return add_file(f, path, path);
    if (!dataset_may_be_hub_id(path, path))
        return add_glob(f, path);
    if (list_repo(f, path, "", &p) != DROVER_OK)
        return error_wrap(f->err, "%s: no such file or folder; as a hub id", path);
    return add_split(f, &p);
}

/* ---- Shards ---- */

/* Where the shard's number starts in a name such as train-00001-of-00004.parquet or part-00001.csv, or NULL.
 * `*total` is 0 if the name does not say. */
static const char *find_shard_number(const char *name, size_t *digits, size_t *total) {
    for (const char *at = path_name(name); *(at += strcspn(at, "0123456789")); at += *digits) {
        *digits = strspn(at, "0123456789");
        const char *after = at + *digits;
        *total = fnmatch("[-_]of[-_][0-9]*", after, 0) == 0 ? strtoul(after + 4, NULL, 10) : 0;
        if (*total || (*digits >= 3 && *at == '0'))
            return at;
    }
    return NULL;
}

static size_t count_shards(const char *first, const char *number, size_t digits, size_t total,
                           const char *const *names, size_t count) {
    size_t found = 0, prefix = (size_t)(number - first), other_digits, other_total;
    for (size_t i = 0; i < count; i++) {
        const char *other = find_shard_number(names[i], &other_digits, &other_total);
        /* After a total, each shard may have a hash of its own. */
        found += other && other == names[i] + prefix && strncmp(names[i], first, prefix) == 0 &&
                 other_total == total && (total || strcmp(other + other_digits, number + digits) == 0);
    }
    return found;
}

static drover_status check_shards(finder *f, const char *const *names, size_t count) {
    const char *checked = NULL;
    for (size_t i = 0; i < count; i++) {
        size_t digits, total;
        const char *name = names[i], *number = find_shard_number(name, &digits, &total),
                   *file = path_name(name);
        if (!number || (checked && strncmp(checked, name, (size_t)(number - name)) == 0))
            continue;
        checked = name;
        size_t have = count_shards(name, number, digits, total, names, count), all = total;
        if (!total && !text_starts_with(name, "hf://")) {
            char folder[PATH_MAX];
            config_strings beside;
            TRY(path_parent(folder, name, f->err));
            if (listing_of_folder(f->memory, folder, 1, &beside, f->err) == DROVER_OK)
                all = count_shards(file, number, digits, 0, beside.items, beside.count);
        }
        if (have < all)
            warn(f,
                 arena_printf(f->memory, "only %zu of the %zu shards of %s %s read; %.*s*%s names them all",
                              have, all, file, have == 1 ? "is" : "are", (int)(number - file), file,
                              total ? "" : number + digits));
    }
    return arena_status(f->memory, f->err);
}

static drover_status add_dataset(finder *f, const config_dataset *d) {
    if (d->held_from)
        return add_dataset(f, d->held_from);
    for (size_t i = 0; i < d->mix.count; i++)
        TRY(add_dataset(f, &d->mix.items[i]));
    if (d->mix.count)
        return DROVER_OK;
    f->dataset = d;
    f->used_split = false;
    text_table_free(&f->seen);
    for (size_t i = 0; i < (d->paths.count ? d->paths.count : 1); i++)
        TRY(add_path(f, d->paths.count ? d->paths.items[i] : d->path));
    /* To `datasets`, plain files are the split `train`. */
    if (!f->used_split && (d->name || (d->split && strcmp(d->split, "train") != 0)))
        return error_input(f->err, "%s chooses within a folder or a hub data set, but the path names files",
                           d->name ? "name" : "split");
    return DROVER_OK;
}

static drover_status find(finder *f, dataset_files *out) {
    TRY(add_dataset(f, f->dataset));
    out->items = arena_copy(f->memory, buffer_text(&f->files), f->files.size);
    const char **names = ARENA_NEW(f->memory, const char *, BUFFER_COUNT(&f->files, dataset_file));
    if (!out->items || !names)
        return error_memory(f->err);
    for (; out->count < BUFFER_COUNT(&f->files, dataset_file); out->count++)
        names[out->count] = out->items[out->count].name;
    TRY(check_shards(f, names, out->count));
    TRY(buffer_status(&f->warnings, f->err));
    out->warnings = (config_strings){arena_copy(f->memory, buffer_text(&f->warnings), f->warnings.size),
                                     BUFFER_COUNT(&f->warnings, char *)};
    return arena_status(f->memory, f->err);
}

drover_status dataset_find_files(const config_dataset *dataset, dataset_files *out, drover_error *err) {
    finder f = {.dataset = dataset, .memory = &out->memory, .err = err};
    drover_status status = find(&f, out);
    buffer_free(&f.files);
    buffer_free(&f.warnings);
    text_table_free(&f.seen);
    return status;
}

void dataset_files_free(dataset_files *files) {
    arena_free(&files->memory);
    *files = (dataset_files){0};
}
