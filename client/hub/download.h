/* Brings one file into the cache's blobs. It appears whole and verified, or not at all. What has arrived is
 * kept for the next try, by this process or a later one, and processes that want the same file take turns.
 */
#ifndef DROVER_CLIENT_HUB_DOWNLOAD_H
#define DROVER_CLIENT_HUB_DOWNLOAD_H

#include "client/hub/http.h"

typedef struct {
    const char *title;    /* For progress. */
    const char *url_path; /* Under the endpoint. */
    const char *etag;     /* A SHA-256, or git's SHA-1 of the blob. */
    int64_t size;         /* -1 if unknown. */
    const char *blob_path, *lock_path;
} hub_download;

drover_status hub_download_run(hub_http *http, const hub_download *download, drover_error *err);

#endif
