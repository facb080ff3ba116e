#include "client/hub/repo.h"

#include <errno.h>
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

static drover_status find_cache(hub_repo *repo, drover_error *err) {
    char cache[PATH_MAX];
    TRY(hub_find_folders(repo->home, cache, err));
    char name[2 * HUB_ID_BYTES];
    const char *slash = strchr(repo->id, '/');
    snprintf(name, sizeof name, "%s--%.*s%s%s", repo->is_dataset ? "datasets" : "models",
             (int)strcspn(repo->id, "/"), repo->id, slash ? "--" : "", slash ? slash + 1 : "");
    TRY(path_join(repo->folder, cache, name, err));
    return path_format(repo->locks, err, "%s/.locks/%s", cache, name);
}

/* It has only the names, so it stays out of trees/, where huggingface_hub expects sizes and hashes too. */
static drover_status own_listing_path(const hub_repo *repo, char path[PATH_MAX], drover_error *err) {
    return path_format(path, err, "%s/.listings/%s.json", repo->folder, repo->commit);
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
    if (status != DROVER_OK && status != DROVER_ERROR_MEMORY && repo->is_dataset) {
        TRY(own_listing_path(repo, path, err));
        status = json_read_file(path, MAX_LISTING_BYTES, &repo->listing, err);
    }
    return status == DROVER_ERROR_MEMORY ? status : DROVER_OK;
}

json_t *hub_repo_files(const hub_repo *repo) {
    json_t *files = json_object_get(repo->listing, "files");
    return json_get_integer(repo->listing, "format_version", 0) == 1 && json_is_object(files) ? files : NULL;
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
    bool unlisted = hub_repo_files(repo) && !json_object_get(hub_repo_files(repo), file);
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
    const char *advice = repo->http.authorization.size ? "the token has no access to it"
                         : repo->http.token_withheld
                             ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which withholds the token"
                             : "set HF_TOKEN";
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return error_input(err, "it is gated: accept its terms on the hub, and %s%s",
                           repo->http.authorization.size ? "check that the token is that account's" : advice,
                           reply->message);
    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
        return error_input(err, "it has no revision %s%s", repo->revision, reply->message);
    if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        return error_input(err, "the hub does not have it, or it is private (HTTP status %ld); if so, %s%s",
                           reply->status, advice, reply->message);
    return error_set(err, DROVER_ERROR_FAILED, "the hub answered with HTTP status %ld%s", reply->status,
                     reply->message);
}

static drover_status receive_listing(void *context, const hub_reply *reply, const char *data, size_t size,
                                     drover_error *err) {
    buffer *body = context;
    (void)reply;
    if (body->size + size > MAX_LISTING_BYTES)
        return error_input(err, "its list of files is longer than 16 MiB; name the files that you need");
    buffer_append(body, data, size);
    return buffer_status(body, err);
}

/* A GET into `body`, or a HEAD if that is NULL, tried again while it fails in a way that may pass. */
static drover_status ask(hub_repo *repo, const char *path, buffer *body, hub_reply *reply,
                         drover_error *err) {
    if (!repo->http.curl)
        TRY(hub_http_open(&repo->http, repo->home, err));
    drover_status status;
    int failures = 0;
    do {
        if (body)
            buffer_free(body);
        status = hub_http_request(&repo->http, path, 0, body ? receive_listing : NULL, body, reply, err);
    } while (status == DROVER_ERROR_NETWORK && hub_http_wait_to_retry(&repo->http, ++failures, reply, err));
    return status;
}

static drover_status learn_commit(hub_repo *repo, const char *commit, drover_error *err) {
    char record[PATH_MAX];
    if (repo->commit[0] || !is_hex(commit, HUB_COMMIT_DIGITS))
        return DROVER_OK;
    memcpy(repo->commit, commit, HUB_COMMIT_DIGITS);
    TRY(path_format(record, err, "%s/refs/%s", repo->folder, repo->revision));
    return write_record(record, repo->commit, err);
}

/* `info` is {"sha": COMMIT, "siblings": [{"rfilename": NAME}, ...]}. */
static drover_status keep_listing(hub_repo *repo, const json_t *info, drover_error *err) {
    char record[PATH_MAX];
    const char *commit = json_get_text(info, "sha", "");
    const json_t *siblings = json_object_get(info, "siblings");
    if (!is_hex(commit, HUB_COMMIT_DIGITS) || !json_is_array(siblings) ||
        (repo->commit[0] && strcmp(commit, repo->commit) != 0))
        return error_set(
            err, DROVER_ERROR_FAILED,
            "%s did not answer as a hub does, with the commit and its files; check HF_ENDPOINT and "
            "any proxy",
            repo->http.origin.data);
    TRY(learn_commit(repo, commit, err));
    json_decref(repo->listing);
    if (!(repo->listing = json_pack("{si s{}}", "format_version", 1, "files")))
        return error_memory(err);
    for (size_t i = 0; i < json_array_size(siblings); i++)
        if (json_object_set_new(hub_repo_files(repo),
                                json_get_text(json_array_get(siblings, i), "rfilename", ""),
                                json_object()) != 0)
            return error_memory(err);
    TRY(own_listing_path(repo, record, err));
    /* The cache may be read-only, and the record only saves a request. */
    if (make_parent(record, &(drover_error){0}) == DROVER_OK)
        (void)json_write_file(record, repo->listing, &(drover_error){0});
    return DROVER_OK;
}

drover_status hub_repo_list(hub_repo *repo, drover_error *err) {
    buffer url = {0}, body = {0};
    hub_reply reply = {0};
    json_t *info = NULL;
    buffer_printf(&url, "api/%s/%s/revision/", repo->is_dataset ? "datasets" : "models", repo->id);
    hub_http_append_escaped(&url, repo->commit[0] ? repo->commit : repo->revision, "");
    drover_status status = url.failed ? error_memory(err) : ask(repo, url.data, &body, &reply, err);
    if (status == DROVER_OK && reply.status != 200)
        status = explain_refusal(repo, &reply, err);
    if (status == DROVER_OK &&
        json_parse("", buffer_text(&body), body.size, &info, err) == DROVER_ERROR_MEMORY)
        status = DROVER_ERROR_MEMORY;
    if (status == DROVER_OK)
        status = keep_listing(repo, info, err);
    json_decref(info);
    buffer_free(&url);
    buffer_free(&body);
    return status;
}

static drover_status describe_file(hub_repo *repo, const char *file, hub_reply *reply, drover_error *err) {
    char path[PATH_MAX];
    TRY(url_path(repo, file, path, err));
    TRY(ask(repo, path, NULL, reply, err));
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
    TRY(learn_commit(repo, reply.commit, err));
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
