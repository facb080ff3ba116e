/* One open weights file: plain bytes, or a zip archive of entries. Any number of threads may read at once.
 * Messages leave out the file's name, which the caller adds.
 */
#ifndef DROVER_ENGINE_FORMATS_SOURCE_H
#define DROVER_ENGINE_FORMATS_SOURCE_H

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

#include "common/remote.h"

/* In place of an entry's index: the file itself. */
enum { SOURCE_WHOLE_FILE = -1 };

typedef struct source {
    int fd;
    uint64_t size;
    const remote_reader *remote; /* NULL unless it reads in place of `fd`. */
    char *remote_path;
    struct source *next; /* For the owner's list. */

    struct zip *archive;  /* NULL until source_open_archive. */
    pthread_mutex_t lock; /* Guards the archive and its cursor, which makes reading in order cheap. */
    struct zip_file *cursor;
    int64_t cursor_entry;
    uint64_t cursor_offset;
} source;

/* Refuses what is plainly no weights file: an empty one, a Git LFS pointer, a web page. Close `s` on failure
 * too. */
drover_status source_open(source *s, const char *path, drover_error *err);
void source_close(source *s);

drover_status source_open_archive(source *s, const char *path, drover_error *err);
/* The name of the first entry that is `name` inside one top folder, owned by `s`; NULL if there is none. */
const char *source_find_below_top(source *s, const char *name);
/* `*entry` is -1 if the archive lacks `name`. */
drover_status source_find_entry(source *s, const char *name, int64_t *entry, uint64_t *size,
                                drover_error *err);

drover_status source_read(source *s, int64_t entry, uint64_t offset, void *out, size_t size,
                          drover_error *err);

/* Of a remote file. */
drover_status source_read_runs(const source *s, remote_runs runs, void *out, drover_error *err);

#endif
