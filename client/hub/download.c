#include "client/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/random.h"
#include "common/text.h"

enum { SHA1_DIGITS = 40, QUIET_BELOW_BYTES = 4 << 20, TERMINAL_PERIOD_MS = 200, LOG_PERIOD_MS = 10000 };

typedef struct {
    const hub_download *download;
    char path[PATH_MAX]; /* Of the unfinished file. */
    int fd;
    uint64_t size;
    bool receiving; /* The reply's first bytes have been seen. */
    bool resumed;   /* The file was put together from more than one reply. */
    bool on_terminal, line_open;
    int64_t shown_ms;
} transfer;

static void show_progress(transfer *t) {
    int64_t total = t->download->size, now_ms = clock_now_ms();
    if (total < QUIET_BELOW_BYTES ||
        now_ms - t->shown_ms < (t->on_terminal ? TERMINAL_PERIOD_MS : LOG_PERIOD_MS))
        return;
    t->shown_ms = now_ms;
    char done[TEXT_NUMBER_BYTES], all[TEXT_NUMBER_BYTES], line[128];
    snprintf(line, sizeof line, "  %s of %s (%d%%)", text_from_bytes(t->size, done),
             text_from_bytes((uint64_t)total, all), (int)(100.0 * (double)t->size / (double)total));
    t->line_open = t->on_terminal;
    if (t->on_terminal)
        fprintf(stderr, "\r%s\033[K", line);
    else
        log_info("%s", line);
}

static drover_status start_over(transfer *t, drover_error *err) {
    t->size = 0;
    t->resumed = false;
    return ftruncate(t->fd, 0) == 0 ? DROVER_OK : error_errno(err, "cannot empty %s", t->path);
}

static drover_status receive(void *context, const hub_reply *reply, const char *data, size_t size,
                             drover_error *err) {
    transfer *t = context;
    if (!t->receiving && (reply->status == 200 || reply->range_start != (int64_t)t->size)) {
        TRY(start_over(t, err));
        if (reply->status != 200)
            return error_set(err, DROVER_ERROR_NETWORK,
                             "the server sent another range than the one asked for");
    }
    t->resumed |= !t->receiving && t->size > 0;
    t->receiving = true;
    if (t->download->size >= 0 && t->size + size > (uint64_t)t->download->size)
        return error_set(err, DROVER_ERROR_FAILED,
                         "the server sent more than the %" PRId64 " bytes it announced", t->download->size);
    if (!fd_write_all(t->fd, data, size))
        return error_errno(err, "cannot write %s", t->path);
    t->size += size;
    show_progress(t);
    return DROVER_OK;
}

static drover_status request_rest(hub_http *http, transfer *t, hub_reply *reply, drover_error *err) {
    t->receiving = false;
    drover_status status = hub_http_request(http, t->download->url_path, t->size, receive, t, reply, err);
    if (t->line_open)
        fputs("\r\033[K", stderr);
    t->line_open = false;
    TRY(status);
    if (reply->status == 416)
        TRY(start_over(t, err));
    if (reply->status != 200 && reply->status != 206)
        return error_set(err, reply->status == 416 ? DROVER_ERROR_NETWORK : DROVER_ERROR_FAILED,
                         "the download was refused with HTTP status %ld%s", reply->status, reply->message);
    if ((int64_t)t->size < t->download->size)
        return error_set(err, DROVER_ERROR_NETWORK, "the download ended early");
    return DROVER_OK;
}

/* Only tries that bring the file no further count against the limit. */
static drover_status complete(hub_http *http, transfer *t, drover_error *err) {
    uint64_t furthest = t->size;
    for (int failures = 0; (int64_t)t->size != t->download->size;) {
        hub_reply reply;
        drover_status status = request_rest(http, t, &reply, err);
        if (status != DROVER_ERROR_NETWORK)
            return status;
        if (t->size > furthest) {
            furthest = t->size;
            failures = 0;
        } else if (!hub_http_wait_to_retry(http, ++failures, &reply, err)) {
            return status;
        }
    }
    return DROVER_OK;
}

static drover_status matches_etag(const transfer *t, bool *matches, drover_error *err) {
    bool git = strlen(t->download->etag) == SHA1_DIGITS;
    char block[65536];
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    bool hashing = digest && EVP_DigestInit_ex(digest, git ? EVP_sha1() : EVP_sha256(), NULL);
    if (hashing && git)
        hashing = EVP_DigestUpdate(digest, block,
                                   (size_t)snprintf(block, sizeof block, "blob %" PRIu64, t->size) + 1);
    ssize_t got = 0;
    for (uint64_t at = 0; hashing && (got = fd_pread_all(t->fd, block, sizeof block, at)) > 0;
         at += (uint64_t)got)
        hashing = EVP_DigestUpdate(digest, block, (size_t)got);
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    hashing = hashing && got == 0 && EVP_DigestFinal_ex(digest, hash, &size);
    drover_status status = hashing ? DROVER_OK : error_errno(err, "cannot hash %s", t->path);
    EVP_MD_CTX_free(digest);
    *matches = strcmp(text_to_hex(hash, size, block), t->download->etag) == 0;
    return status;
}

static drover_status fetch(hub_http *http, transfer *t, drover_error *err) {
    off_t kept = lseek(t->fd, 0, SEEK_END);
    t->size = (uint64_t)kept;
    t->resumed = kept > 0;
    if (kept < 0 || kept > t->download->size)
        TRY(start_over(t, err));
    char size[TEXT_NUMBER_BYTES];
    if (t->download->size >= QUIET_BELOW_BYTES)
        log_info("downloading %s (%s)", t->download->title,
                 text_from_bytes((uint64_t)t->download->size, size));
    /* The kept part may be what was wrong, so a resumed file gets a second chance. */
    for (int round = 0;; round++) {
        bool matches;
        TRY(complete(http, t, err));
        TRY(matches_etag(t, &matches, err));
        if (matches)
            break;
        bool again = round == 0 && t->resumed;
        TRY(start_over(t, err));
        if (!again)
            return error_set(err, DROVER_ERROR_FAILED,
                             "the download does not have the hash that the hub gave for it");
    }
    if (fsync(t->fd) != 0)
        return error_errno(err, "cannot write %s", t->path);
    return file_rename(t->path, t->download->blob_path, err);
}

/* Without a lock, the unfinished file must be this process's alone, and so cannot be left for another. */
static drover_status fetch_in_turn(hub_http *http, const hub_download *download, bool locked,
                                   drover_error *err) {
    if (file_exists(download->blob_path))
        return DROVER_OK;
    transfer t = {.download = download, .on_terminal = isatty(STDERR_FILENO), .shown_ms = clock_now_ms()};
    uint64_t tag = 0;
    if (!locked)
        random_secret(&tag, sizeof tag);
    TRY(path_format(t.path, err, "%s.%" PRIx64 ".incomplete", download->blob_path, tag));
    t.fd = open(t.path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (t.fd < 0)
        return error_errno(err, "cannot create %s", t.path);
    drover_status status = fetch(http, &t, err);
    close(t.fd);
    if (status != DROVER_OK && (!locked || t.size == 0))
        unlink(t.path);
    return status;
}

drover_status hub_download_run(hub_http *http, const hub_download *download, drover_error *err) {
    int lock = open(download->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    bool locked = lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0;
    if (lock >= 0 && !locked && errno == EWOULDBLOCK) {
        log_info("waiting for another process that is downloading %s", download->title);
        locked = flock(lock, LOCK_EX) == 0;
    }
    drover_status status = fetch_in_turn(http, download, locked, err);
    if (lock >= 0)
        close(lock);
    return status;
}
