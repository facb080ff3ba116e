/* Turns the names that users write into files on this machine, through the Hugging Face cache, which it
 * shares with huggingface_hub. What is complete in the cache is used without asking the network.
 *
 * Reads HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE and the cache's variables at each call. The token goes only
 * to the endpoint's own host and into no message. Progress goes to standard error. Results are the caller's.
 */
#ifndef DROVER_CLIENT_HUB_HUB_H
#define DROVER_CLIENT_HUB_HUB_H

#include <stdbool.h>

#include <drover/error.h>
#include <drover/files.h>

typedef enum {
    HUB_MODEL,     /* Configuration, tokenizer (if it has one) and one form of the weights. */
    HUB_TOKENIZER, /* Configuration and tokenizer; no weights are fetched. */
    HUB_ADAPTER,   /* adapter_config.json, its weights and its side files. */
} hub_want;

/* `name` is a folder, or else a hub id: NAME or ORG/NAME, with an optional @REVISION. A relative folder is
 * looked for under `base_dir` (NULL: the current folder). Lists only the files that Drover reads, in order
 * of name. `*out` must be {0}; release it with drover_files_free. */
drover_status hub_resolve_model(const char *name, const char *base_dir, hub_want want, drover_files *out,
                                drover_error *err);

/* Whether the folder or hub id holds a PEFT adapter rather than a whole model. */
drover_status hub_is_adapter(const char *name, const char *base_dir, bool *out, drover_error *err);

/* `name` is a file, relative to `base_dir`, or hf://datasets/ORG/NAME[@REVISION]/FILE. `*path` is a file
 * that exists, keeps FILE's name and extension, and is the caller's to free(). */
drover_status hub_resolve_data(const char *name, const char *base_dir, char **path, drover_error *err);

#endif
