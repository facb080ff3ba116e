/* Turns the names that users write into files on this machine, through the Hugging Face cache, which it
 * shares with huggingface_hub. What is complete in the cache is used without asking the network.
 *
 * Reads HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE and the cache's variables at each call. The token goes only
 * to the endpoint's own host and into no message. Progress goes to standard error. Results are the caller's.
 */
#ifndef DROVER_CLIENT_HUB_HUB_H
#define DROVER_CLIENT_HUB_HUB_H

#include <limits.h>
#include <stdbool.h>

#include <drover/error.h>
#include <drover/files.h>

#include "common/arena.h"

typedef enum {
    HUB_MODEL,     /* Configuration, tokenizer (if it has one) and one form of the weights. */
    HUB_TOKENIZER, /* Configuration and tokenizer; no weights are fetched. */
    HUB_ADAPTER,   /* adapter_config.json, its weights, and the tokenizer and templates beside them. */
} hub_want;

/* `name` is a folder, or else a hub id: NAME or ORG/NAME, with an optional @REVISION. A relative folder is
 * looked for under `base_dir` (NULL: the current folder). Lists only the files that Drover reads, in order
 * of name. `*out` must be {0}; release it with drover_files_free. */
drover_status hub_resolve_model(const char *name, const char *base_dir, hub_want want, drover_files *out,
                                drover_error *err);

/* The commit of a hub id that has been resolved. It is empty for a folder, unless that is a snapshot in the
 * cache. Asks nothing of the network. */
drover_status hub_model_commit(const char *name, const char *base_dir, char commit[41], drover_error *err);
/* `name` at `revision`, which may be NULL. A folder, and an id that has a revision already, stay as they are.
 */
drover_status hub_name_at_revision(const char *name, const char *base_dir, const char *revision,
                                   char out[PATH_MAX], drover_error *err);

/* Whether the folder or hub id holds a PEFT adapter rather than a whole model. */
drover_status hub_is_adapter(const char *name, const char *base_dir, bool *out, drover_error *err);

/* `name` is a file, relative to `base_dir`, or hf://datasets/ORG/NAME[@REVISION]/FILE. `*path` is a file
 * that exists, keeps FILE's name and extension, and is the caller's to free(). */
drover_status hub_resolve_data(const char *name, const char *base_dir, char **path, drover_error *err);

/* Splits hf://datasets/ORG/NAME[@REVISION][/FILE] into the id with its revision, and FILE or "". */
drover_status hub_split_data_name(const char *name, char id[PATH_MAX], const char **file, drover_error *err);
drover_status hub_fetch_data(const char *id, const char *file, char path[PATH_MAX], drover_error *err);
/* The names of all the files of a data set. If the hub cannot be asked, there are none, and `snapshot` is the
 * folder of those that the cache has; otherwise it is empty. */
drover_status hub_list_data(const char *id, arena *memory, const char ***names, size_t *count,
                            char snapshot[PATH_MAX], drover_error *err);

#endif
