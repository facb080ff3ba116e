#include "client/hub/repo.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/hub/download.h"
#include "common/file.h"
#include "common/hash.h"
#include "common/text.h"

enum { MAX_LISTING_BYTES = 16 << 20 };

static bool is_hex(const char *text, size_t digits) {
    return strspn(text, "0123456789abcdef") == digits && text[digits] == 0;
}

bool hub_repo_is_name(const char *text) {
    static const char ALLOWED[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    const char *at = text;
    for (int part = 0; part < 2; part++) {
        size_t length = strspn(at, ALLOWED);
        if (length == 0 || *at == '.' || *at == '-')
            return false;
        at += length;
        if (part > 0 || *at != '/')
            break;
        at++;
    }
    return at - text < HUB_ID_BYTES &&
           (*at == 0 || (*at == '@' && strlen(at) < HUB_ID_BYTES && path_stays_inside(at + 1)));
}

/* Sets `out` to the variable's value with `suffix`, or failing that to `otherwise`. A leading ~ is expanded.
 */
static drover_status choose_folder(char out[PATH_MAX], const char *variable, const char *suffix,
                                   const char *otherwise, drover_error *err) {
    const char *value = hub_variable(variable), *chosen = value ? value : otherwise, *home = "";
    if (text_starts_with(chosen, "~/")) {
        const struct passwd *user = hub_variable("HOME") ? NULL : getpwuid(getuid());
        home = user ? user->pw_dir : hub_variable("HOME");
        if (!home)
            return error_input(err, "there is no home folder for the hub's cache; set HF_HOME");
        chosen++;
    }
    return path_format(out, err, "%s%s%s", home, chosen, value ? suffix : "");
}

static drover_status find_cache(hub_repo *repo, drover_error *err) {
    char usual[PATH_MAX], older[PATH_MAX], cache[PATH_MAX];
    TRY(choose_folder(usual, "XDG_CACHE_HOME", "/huggingface",
                      hub_variable("HF_HOME") ? "" : "~/.cache/huggingface", err));
    TRY(choose_folder(repo->home, "HF_HOME", "", usual, err));
    TRY(path_join(usual, repo->home, "hub", err));
    TRY(choose_folder(older, "HUGGINGFACE_HUB_CACHE", "", usual, err));
    TRY(choose_folder(cache, "HF_HUB_CACHE", "", older, err));

    char name[2 * HUB_ID_BYTES];
    const char *slash = strchr(repo->id, '/');
    snprintf(name, sizeof name, "%s--%.*s%s%s", repo->is_dataset ? "datasets" : "models",
             (int)strcspn(repo->id, "/"), repo->id, slash ? "--" : "", slash ? slash + 1 : "");
    TRY(path_join(repo->folder, cache, name, err));
    return path_format(repo->locks, err, "%s/.locks/%s", cache, name);
}

/* A damaged record in the cache is as good as none. */
static drover_status read_records(hub_repo *repo, drover_error *err) {
    char path[PATH_MAX];
    buffer ref = {0};
    TRY(path_format(path, err, "%s/refs/%s", repo->folder, repo->revision));
    if (is_hex(repo->revision, HUB_COMMIT_DIGITS))
        memcpy(repo->commit, repo->revision, HUB_COMMIT_DIGITS);
    else if (file_read(path, HUB_ID_BYTES, &ref, err) == DROVER_OK &&
             strspn(buffer_text(&ref), "0123456789abcdef") == HUB_COMMIT_DIGITS)
        memcpy(repo->commit, ref.data, HUB_COMMIT_DIGITS);
    drover_status status = buffer_status(&ref, err);
    buffer_free(&ref);
    TRY(status);
    TRY(path_format(path, err, "%s/trees/%s.json", repo->folder, repo->commit));
    status = json_read_file(path, MAX_LISTING_BYTES, &repo->listing, err);
    return status == DROVER_ERROR_MEMORY ? status : DROVER_OK;
}

drover_status hub_repo_open(hub_repo *repo, bool is_dataset, const char *name, drover_error *err) {
    *repo = (hub_repo){.is_dataset = is_dataset, .http.retries = HUB_MAX_RETRIES};
    const char *at = strchr(name, '@');
    snprintf(repo->id, sizeof repo->id, "%.*s", (int)strcspn(name, "@"), name);
    snprintf(repo->revision, sizeof repo->revision, "%s", at ? at + 1 : "main");
    TRY(find_cache(repo, err));
    return read_records(repo, err);
}

void hub_repo_close(hub_repo *repo) {
    json_decref(repo->listing);
    hub_http_close(&repo->http);
}

static drover_status path_at_commit(const hub_repo *repo, const char *area, const char *file,
                                    char path[PATH_MAX], drover_error *err) {
    return path_format(path, err, "%s/%s/%s/%s", repo->folder, area, repo->commit, file);
}

drover_status hub_repo_look(const hub_repo *repo, const char *file, char path[PATH_MAX],
                            hub_file_state *state, drover_error *err) {
    *state = HUB_FILE_UNKNOWN;
    if (!repo->commit[0])
        return DROVER_OK;
    char marker[PATH_MAX];
    TRY(path_at_commit(repo, "snapshots", file, path, err));
    TRY(path_at_commit(repo, ".no_exist", file, marker, err));
    const json_t *listed = json_object_get(repo->listing, "files");
    bool unlisted = json_get_integer(repo->listing, "format_version", 0) == 1 && json_is_object(listed) &&
                    !json_object_get(listed, file);
    if (file_exists(path) && !file_is_folder(path))
        *state = HUB_FILE_PRESENT;
    else if (unlisted || (file_exists(marker) && !file_is_folder(marker)))
        *state = HUB_FILE_ABSENT;
    return DROVER_OK;
}

static drover_status make_parent(const char *path, drover_error *err) {
    char parent[PATH_MAX];
    TRY(path_parent(parent, path, err));
    return file_make_folders(parent, err);
}

static drover_status write_record(const char *path, const char *text, drover_error *err) {
    TRY(make_parent(path, err));
    return file_write(path, text, strlen(text), 0666, err);
}

static drover_status url_path(const hub_repo *repo, const char *file, char path[PATH_MAX],
                              drover_error *err) {
    buffer url = {0};
    buffer_printf(&url, "%s%s/resolve/", repo->is_dataset ? "datasets/" : "", repo->id);
    hub_http_append_escaped(&url, repo->commit[0] ? repo->commit : repo->revision, "");
    buffer_append_byte(&url, '/');
    hub_http_append_escaped(&url, file, "/");
    drover_status status = url.failed ? error_memory(err) : path_format(path, err, "%s", url.data);
    buffer_free(&url);
    return status;
}

static drover_status explain_refusal(const hub_repo *repo, const hub_reply *reply, drover_error *err) {
    const char *advice = repo->http.authorization.size ? "the token has no access to it" : "set HF_TOKEN";
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return error_input(err, "it is gated: accept its terms on the hub, and %s",
                           repo->http.authorization.size ? "check that the token is that account's" : advice);
    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
        return error_input(err, "it has no revision %s", repo->revision);
    if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        return error_input(err, "the hub does not have it, or it is private (HTTP status %ld); if so, %s",
                           reply->status, advice);
    return error_set(err, DROVER_ERROR_FAILED, "the hub answered with HTTP status %ld", reply->status);
}

static drover_status describe_file(hub_repo *repo, const char *file, hub_reply *reply, drover_error *err) {
    char path[PATH_MAX];
    if (!repo->http.curl)
        TRY(hub_http_open(&repo->http, repo->home, err));
    TRY(url_path(repo, file, path, err));
    drover_status status;
    int failures = 0;
    do
        status = hub_http_request(&repo->http, path, 0, NULL, NULL, reply, err);
    while (status == DROVER_ERROR_NETWORK && hub_http_wait_to_retry(&repo->http, ++failures, reply, err));
    TRY(status);
    /* A mirror may give a 404 no code. */
    bool absent =
        reply->status == 404 && (!reply->error_code[0] || strcmp(reply->error_code, "EntryNotFound") == 0);
    return absent || reply->status == 200 || (reply->status / 100 == 3 && reply->linked)
               ? DROVER_OK
               : explain_refusal(repo, reply, err);
}

/* Links the snapshot's file to the blob, or copies it where the file system has no links. */
static drover_status place(const char *blob, const char *etag, const char *file, const char *path,
                           drover_error *err) {
    buffer target = {0};
    for (const char *c = file; *c; c++)
        buffer_append_text(&target, *c == '/' ? "../" : "");
    buffer_printf(&target, "../../blobs/%s", etag);
    drover_status status = target.failed ? error_memory(err) : make_parent(path, err);
    if (status == DROVER_OK && symlink(target.data, path) != 0 && !file_exists(path)) {
        bool dangling = errno == ENOENT && unlink(path) == 0;
        if (!dangling || symlink(target.data, path) != 0)
            status = file_copy(blob, path, 0666, err);
    }
    buffer_free(&target);
    return status;
}

static drover_status download(hub_repo *repo, const char *file, const hub_reply *reply, char path[PATH_MAX],
                              drover_error *err) {
    if (!is_hex(reply->commit, HUB_COMMIT_DIGITS) ||
        (!is_hex(reply->etag, HUB_COMMIT_DIGITS) && !is_hex(reply->etag, 2 * HASH_BYTES)))
        return error_set(
            err, DROVER_ERROR_FAILED,
            "%s did not answer as a hub does, with a commit and a hash; check HF_ENDPOINT and any proxy",
            repo->http.origin.data);
    if (strcmp(reply->commit, repo->commit) != 0)
        return error_set(err, DROVER_ERROR_FAILED, "the hub offered commit %s when asked for %s",
                         reply->commit, repo->commit);
    char title[PATH_MAX], url[PATH_MAX], blob[PATH_MAX], lock[PATH_MAX];
    TRY(path_join(title, repo->id, file, err));
    TRY(url_path(repo, file, url, err));
    TRY(path_format(blob, err, "%s/blobs/%s", repo->folder, reply->etag));
    TRY(path_format(lock, err, "%s/%s.lock", repo->locks, reply->etag));
    TRY(path_at_commit(repo, "snapshots", file, path, err));
    TRY(make_parent(blob, err));
    TRY(make_parent(lock, err));
    TRY(hub_download_run(&repo->http, &(hub_download){title, url, reply->etag, reply->size, blob, lock},
                         err));
    return place(blob, reply->etag, file, path, err);
}

drover_status hub_repo_fetch(hub_repo *repo, const char *file, char path[PATH_MAX], hub_file_state *state,
                             drover_error *err) {
    hub_reply reply;
    char record[PATH_MAX];
    TRY(describe_file(repo, file, &reply, err));
    repo->http.retries = HUB_MAX_RETRIES;
    if (!repo->commit[0] && is_hex(reply.commit, HUB_COMMIT_DIGITS)) {
        memcpy(repo->commit, reply.commit, HUB_COMMIT_DIGITS);
        TRY(path_format(record, err, "%s/refs/%s", repo->folder, repo->revision));
        TRY(write_record(record, repo->commit, err));
    }
    *state = reply.status == 404 ? HUB_FILE_ABSENT : HUB_FILE_PRESENT;
    if (*state == HUB_FILE_PRESENT)
        return download(repo, file, &reply, path, err) == DROVER_OK ? DROVER_OK : error_wrap(err, "%s", file);
    /* A bare 404 may also mean that there is no such commit, which is not worth a record. */
    TRY(path_at_commit(repo, "snapshots", "", record, err));
    if (!repo->commit[0] || (!reply.error_code[0] && !file_is_folder(record)))
        return DROVER_OK;
    TRY(path_at_commit(repo, ".no_exist", file, record, err));
    /* The cache may be read-only, and the record only saves a request. */
    (void)write_record(record, "", &(drover_error){0});
    return DROVER_OK;
}
