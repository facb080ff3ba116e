/* Requests to a Hugging Face hub or a mirror of one. Redirects are followed here and not by libcurl, so that
 * one place decides where the token goes: only to the endpoint's own scheme, host and port. No message holds
 * the token or a URL, which may be signed. A hub_http owns its connection and is used by one thread.
 */
#ifndef DROVER_CLIENT_HUB_HTTP_H
#define DROVER_CLIENT_HUB_HTTP_H

#include <stdint.h>

#include "client/hub/environment.h"
#include "common/buffer.h"

enum { HUB_HEADER_BYTES = 256, HUB_MAX_RETRIES = 5 };

/* Start from {0}. */
typedef struct {
    void *curl;
    buffer endpoint;      /* With no final slash. */
    buffer origin;        /* Its scheme, host and port. */
    buffer authorization; /* The whole header; empty without a token. */
    bool token_withheld;  /* By HF_HUB_DISABLE_IMPLICIT_TOKEN. */
    int retries;
} hub_http;

/* Texts are empty and numbers are -1 where the header is absent. */
typedef struct {
    long status;
    char commit[HUB_HEADER_BYTES], etag[HUB_HEADER_BYTES], error_code[HUB_HEADER_BYTES];
    char message[2 * HUB_HEADER_BYTES]; /* The server's reason for a refusal, made to end an error's text. */
    bool linked;                        /* `etag` and `size` describe the file that a redirect leads to. */
    int64_t size;                       /* Of the file, or of this reply's part of it. */
    int64_t range_start;                /* Of a 206. */
    int64_t wait_s;                     /* What the server asks for before another try. */
} hub_reply;

/* Takes the next bytes of a 200 or a 206, whose headers are in `reply`. */
typedef drover_status hub_receiver(void *context, const hub_reply *reply, const char *data, size_t size,
                                   drover_error *err);

/* `home` is the folder that holds the token's file. Close `http` on failure too. */
drover_status hub_http_open(hub_http *http, const char *home, drover_error *err);
void hub_http_close(hub_http *http);

/* One try, at `path` under the endpoint: a HEAD if `receive` is NULL, else a GET from `offset` on. Gives
 * DROVER_ERROR_NETWORK for a failure that may pass, and DROVER_OK for any other reply, a 404 included. */
drover_status hub_http_request(hub_http *http, const char *path, uint64_t offset, hub_receiver *receive,
                               void *context, hub_reply *reply, drover_error *err);
/* After failure number `failures`, from 1, which `err` describes: waits and returns true, or gives up. */
bool hub_http_wait_to_retry(const hub_http *http, int failures, const hub_reply *reply,
                            const drover_error *err);

/* Percent-encodes `text`, leaving the characters in `kept`. */
void hub_http_append_escaped(buffer *url, const char *text, const char *kept);

#endif
