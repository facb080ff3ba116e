/* An output folder, and the record in it of which files Drover wrote.
 *
 * A file is removed as stale only if the record lists it and it still has the bytes that were written, so
 * nothing that a user added or edited is ever removed. Names are relative to the folder, and are refused
 * unless they stay inside it. */
#ifndef DROVER_CLIENT_OUTPUTS_H
#define DROVER_CLIENT_OUTPUTS_H

#include "client/session.h"
#include "common/file.h"
#include "common/json.h"

typedef struct {
    const char *folder; /* Borrowed. */
    json_t *before;     /* The record as it was: each name's SHA-256. */
    json_t *written;    /* The same for what has been written since. */
} output_folder;

/* The folder's summary.json, if its format is known. `*summary` is NULL after a failure. */
drover_status outputs_read_summary(const char *folder, json_t **summary, drover_error *err);

/* Makes the folder if need be. On failure there is nothing to close. */
drover_status outputs_open(output_folder *out, const char *folder, drover_error *err);

/* Fails if the buffer has. Both make the file's folders. */
drover_status outputs_write(output_folder *out, const char *name, const buffer *contents, drover_error *err);
/* Records a file that the caller is to download to `path`, unless it is `*present` already. */
drover_status outputs_expect(output_folder *out, const Drover__File *file, char path[PATH_MAX], bool *present,
                             drover_error *err);

/* An earlier file with this input's SHA-256 is not stale, and nor is anything else in its subfolder. A
 * command's file is kept alone, and only if it is that input itself. */
void outputs_keep(output_folder *out, const char *input_path, const char *hash_text);
/* Removes the stale files of commands. They go by their rows' numbers, so one would pass for a new row's. */
void outputs_remove_old_commands(output_folder *out);

/* Saves the record and frees `out`. With `remove_stale`, first removes what was not written again. */
drover_status outputs_close(output_folder *out, bool remove_stale, drover_error *err);

#endif
