#include "client/dataset/files.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/data/encoding.h"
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

/* As UTF-8, with a line feed in each line end. */
static drover_status read_card(const char *path, buffer *card, drover_error *err) {
    buffer bytes = {0};
    drover_status status = file_read(path, MAX_CARD_BYTES, &bytes, err);
    if (status == DROVER_OK)
        status = encoding_convert_all(path, buffer_text(&bytes), bytes.size, card, err);
    buffer_free(&bytes);
    for (size_t i = 0; i + 1 < card->size; i++)
        if (card->data[i] == '\r' && card->data[i + 1] != '\n')
            card->data[i] = '\n';
    return status;
}

static drover_status choose_split(finder *f, const place *p, split_choice *choice) {
    char path[PATH_MAX];
    buffer card = {0};
    drover_status status = DROVER_OK;
    for (size_t i = 0; i < p->names.count; i++)
        if (strcmp(p->names.items[i], "README.md") == 0 &&
            (status = locate(p, "README.md", path, f->err)) == DROVER_OK)
            status = read_card(path, &card, f->err);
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

/* Files whose names differ only in a shard's number, and after a total also in a hash of their own. */
typedef struct {
    const char *first; /* Of those that are read, or NULL. */
    size_t read, total, on_disk;
} series;

typedef struct {
    text_table patterns, folders; /* One of each series; those that have been listed. */
    buffer all;                   /* series, numbered as the patterns */
} shard_count;

/* NULL if the name is no shard's, or if memory fails, which `all` remembers. */
static series *find_series(shard_count *c, const char *name) {
    size_t digits, total;
    const char *number = find_shard_number(name, &digits, &total);
    if (!number || c->all.failed)
        return NULL;
    char pattern[PATH_MAX + TEXT_NUMBER_BYTES];
    snprintf(pattern, sizeof pattern, "%.*s//%zu/%s", (int)(number - name), name, total,
             total ? "" : number + digits);
    uint32_t index = text_table_add(&c->patterns, pattern, strlen(pattern));
    if (index == BUFFER_COUNT(&c->all, series))
        buffer_append(&c->all, &(series){.total = total}, sizeof(series));
    c->all.failed |= index == TABLE_NONE;
    return c->all.failed ? NULL : &BUFFER_ITEMS(&c->all, series)[index];
}

/* Counts the shards in the folder of `name`, unless that has been done. */
static drover_status count_beside(finder *f, shard_count *c, const char *name) {
    size_t length = (size_t)(path_name(name) - name), known = text_table_count(&c->folders);
    uint32_t number = text_table_add(&c->folders, name, length);
    if (number != known)
        return number == TABLE_NONE ? error_memory(f->err) : DROVER_OK;
    char path[PATH_MAX];
    config_strings beside;
    TRY(path_parent(path, name, f->err));
    drover_status status = listing_of_folder(f->memory, path, 1, &beside, f->err);
    for (size_t i = 0; status == DROVER_OK && i < beside.count; i++) {
        snprintf(path, sizeof path, "%.*s%s", (int)length, name, beside.items[i]);
        series *s = find_series(c, path);
        if (s)
            s->on_disk++;
    }
    return status == DROVER_ERROR_MEMORY ? status : DROVER_OK;
}

static void warn_of_missing(finder *f, const series *s) {
    size_t digits, total, all = s->total ? s->total : s->on_disk;
    const char *number = s->first && s->read < all ? find_shard_number(s->first, &digits, &total) : NULL;
    if (!number)
        return;
    const char *file = path_name(s->first);
    warn(f, arena_printf(f->memory, "only %zu of the %zu shards of %s %s read; %.*s*%s names them all",
                         s->read, all, file, s->read == 1 ? "is" : "are", (int)(number - file), file,
                         total ? "" : number + digits));
}

static drover_status check_shards(finder *f, const dataset_files *files) {
    shard_count c = {0};
    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < files->count; i++) {
        const char *name = files->items[i].name;
        series *s = find_series(&c, name);
        if (!s || s->read++)
            continue;
        s->first = name;
        if (!s->total && !text_starts_with(name, "hf://"))
            status = count_beside(f, &c, name);
    }
    for (size_t i = 0; i < BUFFER_COUNT(&c.all, series); i++)
        warn_of_missing(f, &BUFFER_ITEMS(&c.all, series)[i]);
    f->memory->failed |= c.all.failed;
    text_table_free(&c.patterns);
    text_table_free(&c.folders);
    buffer_free(&c.all);
    return status == DROVER_OK ? arena_status(f->memory, f->err) : status;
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
    if (!out->items)
        return error_memory(f->err);
    out->count = BUFFER_COUNT(&f->files, dataset_file);
    TRY(check_shards(f, out));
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
