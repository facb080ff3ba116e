/* One revision of one repository, in huggingface_hub's cache and on the hub. A branch or a tag is turned into
 * a commit once, and every file then comes from that commit. It owns its connection; one thread uses it.
 */
#ifndef DROVER_CLIENT_HUB_REPO_H
#define DROVER_CLIENT_HUB_REPO_H

#include <limits.h>

#include "client/hub/http.h"
#include "common/json.h"

enum { HUB_COMMIT_DIGITS = 40, HUB_ID_BYTES = 200 };

typedef struct {
    bool is_dataset;
    char id[HUB_ID_BYTES], revision[HUB_ID_BYTES];
    char commit[HUB_COMMIT_DIGITS + 1]; /* Empty until it is known. */
    char home[PATH_MAX], folder[PATH_MAX], locks[PATH_MAX];
    json_t *listing; /* The commit's files, where the cache has a record of them. */
    hub_http http;   /* Opened by the first request. */
} hub_repo;

typedef enum { HUB_FILE_PRESENT, HUB_FILE_ABSENT, HUB_FILE_UNKNOWN } hub_file_state;

/* Whether `text` is NAME or ORG/NAME, with an optional @REVISION. */
bool hub_repo_is_name(const char *text);
/* `name` passes that test. Asks nothing of the network. Close `repo` on failure too. */
drover_status hub_repo_open(hub_repo *repo, bool is_dataset, const char *name, drover_error *err);
void hub_repo_close(hub_repo *repo);

/* An object whose keys are the names of all the commit's files, or NULL if they are not known. */
json_t *hub_repo_files(const hub_repo *repo);
/* Asks the hub for them. */
drover_status hub_repo_list(hub_repo *repo, drover_error *err);

/* What the cache knows of a file. Both set `path` if it is present. */
drover_status hub_repo_look(const hub_repo *repo, const char *file, char path[PATH_MAX],
                            hub_file_state *state, drover_error *err);
/* Asks the hub, and downloads the file if it exists. */
drover_status hub_repo_fetch(hub_repo *repo, const char *file, char path[PATH_MAX], hub_file_state *state,
                             drover_error *err);

#endif
