#include "client/hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "common/text.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_WAIT_S = 600,
    DEFAULT_TIMEOUT_S = 10,
    MAX_TIMEOUT_S = 3600,
    MAX_TOKEN_BYTES = 65536
};

void hub_http_append_escaped(buffer *url, const char *text, const char *kept) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if ((*c < 0x80 && isalnum(*c)) || strchr("-._~", *c) || strchr(kept, *c))
            buffer_append_byte(url, (char)*c);
        else
            buffer_printf(url, "%%%02X", *c);
}

/* Appends "scheme://host:port". False unless `url` is an HTTP or HTTPS address. */
static bool append_origin(buffer *out, const char *url) {
    CURLU *parts = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool valid = parts && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
                 curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
                 curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                 curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                 (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0);
    if (valid)
        buffer_printf(out, "%s://%s:%s", scheme, host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return valid;
}

static drover_status set_token(hub_http *http, const char *token, drover_error *err) {
    token += strspn(token, " \t\r\n");
    size_t length = 0;
    while (token[length] > ' ' && token[length] < 0x7F)
        length++;
    if (token[length + strspn(token + length, " \t\r\n")])
        return error_input(err, "the hub token holds a space or a character that no token has");
    if (length > 0)
        buffer_printf(&http->authorization, "Authorization: Bearer %.*s", (int)length, token);
    return buffer_status(&http->authorization, err);
}

static drover_status find_token(hub_http *http, const char *home, drover_error *err) {
    const char *token = hub_variable("HF_TOKEN");
    if ((http->token_withheld = hub_is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
        return DROVER_OK;
    if (token || (token = hub_variable("HUGGING_FACE_HUB_TOKEN")))
        return set_token(http, token, err);
    char path[PATH_MAX];
    const char *given = hub_variable("HF_TOKEN_PATH");
    TRY(given ? hub_expand_path(path, given, err) : path_join(path, home, "token", err));
    if (!file_exists(path))
        return DROVER_OK;
    buffer text = {0};
    drover_status status = file_read(path, MAX_TOKEN_BYTES, &text, err);
    if (status == DROVER_OK)
        status = set_token(http, buffer_text(&text), err);
    buffer_free(&text);
    return status;
}

drover_status hub_http_open(hub_http *http, const char *home, drover_error *err) {
    const char *endpoint = hub_variable("HF_ENDPOINT");
    buffer_append_text(&http->endpoint, endpoint ? endpoint : "https://huggingface.co");
    TRY(buffer_status(&http->endpoint, err));
    while (text_ends_with(http->endpoint.data, "/"))
        buffer_resize(&http->endpoint, http->endpoint.size - 1);
    if (!append_origin(&http->origin, http->endpoint.data))
        return error_input(err, "HF_ENDPOINT must be an address that starts with http:// or https://");
    TRY(buffer_status(&http->origin, err));
    TRY(find_token(http, home, err));
    http->curl = curl_easy_init();
    return http->curl ? DROVER_OK : error_memory(err);
}

void hub_http_close(hub_http *http) {
    curl_easy_cleanup(http->curl);
    buffer_free(&http->endpoint);
    buffer_free(&http->origin);
    buffer_free(&http->authorization);
}

typedef struct {
    hub_reply *reply;
    hub_receiver *receive;
    void *context;
    bool sized_by_link;
    char said[2 * HUB_HEADER_BYTES], body[2048]; /* X-Error-Message, and the start of a refusal's body. */
    drover_status status;                        /* The receiver's. */
    drover_error *err;
} exchange;

static int64_t leading_number(const char *text) {
    return text && isdigit((unsigned char)*text) ? strtoll(text, NULL, 10) : -1;
}

/* The number in ;NAME=NUMBER, with any spaces, or -1. */
static int64_t parameter(const char *value, char name) {
    for (const char *at = value; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " \t");
        if (*at == name && at[1 + strspn(at + 1, " \t")] == '=')
            return leading_number(at + 1 + strspn(at + 1, " \t="));
    }
    return -1;
}

static void set_etag(hub_reply *reply, const char *value) {
    value += text_starts_with(value, "W/") ? 2 : 0;
    value += *value == '"';
    snprintf(reply->etag, sizeof reply->etag, "%.*s", (int)strcspn(value, "\""), value);
}

static void take_field(exchange *x, const char *name, const char *value) {
    hub_reply *reply = x->reply;
    if (strcasecmp(name, "X-Repo-Commit") == 0) {
        snprintf(reply->commit, sizeof reply->commit, "%s", value);
    } else if (strcasecmp(name, "X-Error-Code") == 0) {
        snprintf(reply->error_code, sizeof reply->error_code, "%s", value);
    } else if (strcasecmp(name, "X-Linked-Etag") == 0 || (strcasecmp(name, "ETag") == 0 && !reply->linked)) {
        reply->linked = strcasecmp(name, "ETag") != 0;
        set_etag(reply, value);
    } else if (strcasecmp(name, "X-Linked-Size") == 0) {
        reply->size = leading_number(value);
        x->sized_by_link = true;
    } else if (strcasecmp(name, "Content-Length") == 0 && !x->sized_by_link && reply->status / 100 == 2) {
        reply->size = leading_number(value);
    } else if (strcasecmp(name, "Content-Range") == 0 && text_starts_with(value, "bytes ")) {
        reply->range_start = leading_number(value + strlen("bytes "));
    } else if (strcasecmp(name, "RateLimit") == 0 && reply->status == 429) {
        /* t is when the quota renews, which is no reason to wait while r requests remain. */
        if (parameter(value, 'r') == 0 && parameter(value, 't') >= 0)
            reply->wait_s = parameter(value, 't');
    } else if (strcasecmp(name, "X-Error-Message") == 0) {
        snprintf(x->said, sizeof x->said, "%s", value);
    } else if (strcasecmp(name, "Retry-After") == 0 && reply->wait_s < 0) {
        reply->wait_s = leading_number(value);
    }
}

static void clear_reply(exchange *x, long status) {
    *x->reply = (hub_reply){.status = status, .size = -1, .range_start = -1, .wait_s = -1};
    x->sized_by_link = false;
    x->said[0] = x->body[0] = '\0';
}

static size_t take_header(char *data, size_t one, size_t size, void *user) {
    char line[2 * HUB_HEADER_BYTES];
    snprintf(line, sizeof line, "%.*s", (int)size, data);
    for (size_t end = strlen(line); end > 0 && isspace((unsigned char)line[end - 1]);)
        line[--end] = 0;
    char *space = strchr(line, ' '), *colon = strchr(line, ':');
    if (text_starts_with(line, "HTTP/") && space) {
        clear_reply(user, (long)leading_number(space + 1));
    } else if (colon) {
        *colon++ = 0;
        take_field(user, line, colon + strspn(colon, " \t"));
    }
    return one * size;
}

static size_t take_body(char *data, size_t one, size_t size, void *user) {
    exchange *x = user;
    if (size > 0 && (x->reply->status == 200 || x->reply->status == 206))
        x->status = x->receive(x->context, x->reply, data, size, x->err);
    size_t kept = strlen(x->body);
    if (x->reply->status >= 400)
        snprintf(x->body + kept, sizeof x->body - kept, "%.*s", (int)size, data);
    return x->status == DROVER_OK ? one * size : 0;
}

static long timeout_s(const char *variable) {
    int64_t given = leading_number(hub_variable(variable));
    return given < 1 ? DEFAULT_TIMEOUT_S : given > MAX_TIMEOUT_S ? MAX_TIMEOUT_S : (long)given;
}

static void set_options(CURL *curl, const char *url, const char *range, exchange *x) {
    long timeout = timeout_s(x->receive ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT");
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_RANGE, range);
    curl_easy_setopt(curl, CURLOPT_NOBODY, x->receive ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "drover");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, x);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, x);
    /* The curl program and Python read these, and libcurl does not. */
    const char *certificates = hub_variable("CURL_CA_BUNDLE");
    if (certificates || (certificates = hub_variable("SSL_CERT_FILE")))
        curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
}

/* From the header, the body's JSON, or a body that is no web page. One that quotes the token is not shown. */
static void find_message(const hub_http *http, exchange *x) {
    json_t *body = NULL;
    const char *text = x->said, *token = strrchr(buffer_text(&http->authorization), ' ');
    if (!*text && x->body[0] == '{' &&
        json_parse("", x->body, strlen(x->body), &body, &(drover_error){0}) == DROVER_OK)
        text = json_get_text(body, "error", "");
    else if (!*text && !strchr(x->body, '<'))
        text = x->body;
    int length = (int)strcspn(text, "\r\n");
    if (length && !(token && strstr(text, token + 1)))
        snprintf(x->reply->message, sizeof x->reply->message, "; the hub says: %.*s",
                 length < 400 ? length : 400, text);
    json_decref(body);
}

/* Sends one request to `url`, whose origin is `origin`. */
static drover_status perform(hub_http *http, const char *url, const char *origin, uint64_t offset,
                             exchange *x) {
    bool trusted = http->authorization.size > 0 && strcasecmp(origin, http->origin.data) == 0;
    struct curl_slist *headers = curl_slist_append(NULL, "Accept-Encoding: identity");
    if (!headers || (trusted && !curl_slist_append(headers, http->authorization.data))) {
        curl_slist_free_all(headers);
        return error_memory(x->err);
    }
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", offset);
    set_options(http->curl, url, offset ? range : NULL, x);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, headers);
    CURLcode code = curl_easy_perform(http->curl);
    curl_slist_free_all(headers);
    TRY(x->status);
    if (code != CURLE_OK)
        return error_set(x->err,
                         code == CURLE_PEER_FAILED_VERIFICATION ? DROVER_ERROR_FAILED : DROVER_ERROR_NETWORK,
                         "%s: %s", origin, curl_easy_strerror(code));
    long status = x->reply->status;
    if (status >= 400)
        find_message(http, x);
    if (status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504))
        return error_set(x->err, DROVER_ERROR_NETWORK, "%s answered with HTTP status %ld%s", origin, status,
                         x->reply->message);
    return DROVER_OK;
}

static drover_status follow_redirects(hub_http *http, buffer *url, buffer *origin, uint64_t offset,
                                      exchange *x) {
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        clear_reply(x, 0);
        buffer_resize(origin, 0);
        TRY(buffer_status(url, x->err));
        if (!append_origin(origin, url->data))
            return error_set(x->err, DROVER_ERROR_FAILED,
                             "the hub redirected to an address that is not HTTP");
        TRY(buffer_status(origin, x->err));
        TRY(perform(http, url->data, origin->data, offset, x));
        char *next = NULL;
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &next);
        /* The redirect to the content server is what describes a large file; that server's ETag differs. */
        if (!next || (!x->receive && x->reply->linked && x->reply->commit[0]))
            return DROVER_OK;
        buffer_resize(url, 0);
        buffer_append_text(url, next);
    }
    return error_set(x->err, DROVER_ERROR_FAILED, "the hub redirected more than %d times", MAX_REDIRECTS);
}

drover_status hub_http_request(hub_http *http, const char *path, uint64_t offset, hub_receiver *receive,
                               void *context, hub_reply *reply, drover_error *err) {
    buffer url = {0}, origin = {0};
    buffer_printf(&url, "%s/%s", http->endpoint.data, path);
    exchange x = {.reply = reply, .receive = receive, .context = context, .err = err};
    drover_status status = follow_redirects(http, &url, &origin, offset, &x);
    buffer_free(&url);
    buffer_free(&origin);
    return status;
}

bool hub_http_wait_to_retry(const hub_http *http, int failures, const hub_reply *reply,
                            const drover_error *err) {
    int64_t wait_s = reply->wait_s >= 0 ? reply->wait_s : failures > 3 ? 8 : 1 << (failures - 1);
    wait_s = wait_s < 1 ? 1 : wait_s;
    if (failures > http->retries || wait_s > MAX_WAIT_S)
        return false;
    log_warning("%s; trying again in %" PRId64 " s", err->message, wait_s);
    clock_sleep_ms(wait_s * 1000);
    return true;
}
