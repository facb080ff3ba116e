#include "client/dataset/listing.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/text.h"

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void listing_sort(config_strings *names) {
    if (names->count)
        qsort((void *)names->items, names->count, sizeof *names->items, compare_names);
}

static drover_status walk(arena *memory, FTS *tree, size_t root_length, int depth, buffer *found,
                          drover_error *err) {
    for (FTSENT *entry; (entry = fts_read(tree));) {
        bool hidden = entry->fts_level > 0 && entry->fts_name[0] == '.';
        if (entry->fts_info == FTS_D && (hidden || entry->fts_level >= depth))
            fts_set(tree, entry, FTS_SKIP);
        if (hidden)
            continue;
        if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
            return error_input(err, "cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
        /* A broken link is listed, so that a lost shard is an error when it is read. */
        if (entry->fts_info != FTS_F && entry->fts_info != FTS_SLNONE)
            continue;
        if (BUFFER_COUNT(found, char *) == LISTING_MAX_FILES)
            return error_input(err, "%.*s holds more than 100,000 files", (int)root_length, entry->fts_path);
        const char *name = entry->fts_path + root_length;
        name = arena_strdup(memory, name + strspn(name, "/"));
        buffer_append(found, (const void *)&name, sizeof name);
    }
    return buffer_status(found, err);
}

drover_status listing_of_folder(arena *memory, const char *folder, int depth, config_strings *names,
                                drover_error *err) {
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return errno == ENOMEM ? error_memory(err) : error_errno(err, "cannot read %s", folder);
    buffer found = {0};
    drover_status status = walk(memory, tree, strlen(folder), depth, &found, err);
    fts_close(tree);
    *names =
        (config_strings){arena_copy(memory, buffer_text(&found), found.size), BUFFER_COUNT(&found, char *)};
    buffer_free(&found);
    TRY(status);
    TRY(arena_status(memory, err));
    listing_sort(names);
    return DROVER_OK;
}

bool listing_is_pattern(const char *text) {
    return strpbrk(text, "*?[") != NULL;
}

static bool describes_data(const char *name) {
    static const char *const names[] = {
        "README.md",      "config.json",       "dataset_info.json", "dataset_infos.json",
        "dummy_data.zip", "dataset_dict.json", "_SUCCESS"};
    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static bool part_matches(const char *pattern, const char *name) {
    char parts[2][NAME_MAX + 1];
    const char *texts[] = {pattern, name};
    for (size_t i = 0; i < 2; i++) {
        size_t length = strcspn(texts[i], "/");
        if (length > NAME_MAX)
            return false;
        memcpy(parts[i], texts[i], length);
        parts[i][length] = '\0';
    }
    return fnmatch(parts[0], parts[1], FNM_PERIOD | FNM_NOESCAPE) == 0;
}

/* NULL after the last. */
static const char *next_part(const char *text) {
    const char *slash = strchr(text, '/');
    return slash ? slash + 1 : NULL;
}

/* Only the latest ** is ever tried again, which keeps the time quadratic. */
static bool parts_match(const char *pattern, const char *name) {
    const char *after_stars = NULL, *passed = NULL;
    while (name) {
        if (pattern && text_starts_with(pattern, "**") && pattern != after_stars) {
            after_stars = pattern = pattern[2] == '/' ? pattern + 3 : pattern;
            passed = name;
            if (text_starts_with(pattern, "**/"))
                after_stars = NULL;
        } else if (pattern && part_matches(pattern, name)) {
            pattern = next_part(pattern);
            name = next_part(name);
        } else if (after_stars && *passed != '.' && !text_starts_with(passed, "__")) {
            pattern = after_stars;
            name = passed = next_part(passed);
        } else {
            return false;
        }
    }
    return !pattern;
}

bool listing_matches(const char *pattern, const char *name) {
    return (!describes_data(path_name(name)) || strcmp(path_name(name), path_name(pattern)) == 0) &&
           parts_match(pattern, name);
}
