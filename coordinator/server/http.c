#include "coordinator/server/http.h"

#include <microhttpd.h>
#include <netinet/in.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "assets/live.html.h"
#include "assets/live.js.h"
#include "common/file.h"
#include "common/log.h"
#include "common/page.h"
#include "common/random.h"
#include "common/text.h"
#include "coordinator/server/history.h"
#include "coordinator/server/live.h"

#define TOKEN_BYTES 24
#define TOKEN_DIGITS (2 * TOKEN_BYTES)
#define MAX_CONNECTIONS 512
/* Beyond this many, a new connection ends the oldest, so that slow clients cannot shut out the rest. */
#define KEPT_CONNECTIONS 384
#define IDLE_TIMEOUT_S 10
#define HTML "text/html; charset=utf-8"
#define PLAIN_TEXT "text/plain; charset=utf-8"

struct http_server {
    struct MHD_Daemon *daemon;
    live_view view;
    int sockets[KEPT_CONNECTIONS]; /* oldest first */
    size_t socket_count;
    char token[TOKEN_DIGITS + 1];
    char url[ADDRESS_TEXT_BYTES + TOKEN_DIGITS + 32];
};

/* ---- Answers ---- */

static drover_status write_page(live_view *view, buffer *out, drover_error *err) {
    (void)view;
    page_fill(out, asset_live_html, (const page_slot[]){{"script", asset_live_js}, {0}});
    return buffer_status(out, err);
}

/* An answer at all shows that the loop turns; a coordinator that cannot commit exits. */
static drover_status write_health(live_view *view, buffer *out, drover_error *err) {
    (void)view;
    buffer_append_text(out, "ok\n");
    return buffer_status(out, err);
}

static const struct {
    const char *path, *type;
    drover_status (*write)(live_view *view, buffer *out, drover_error *err);
} routes[] = {
    {"/", HTML, write_page},
    {"/status.json", "application/json", live_write_json},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", live_write_metrics},
    {"/healthz", PLAIN_TEXT, write_health},
};

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, const char *type,
                               const char *body) {
    const char *const headers[][2] = {
        {"Content-Type", type},
        {"Cache-Control", "no-store"},
        {"Referrer-Policy", "no-referrer"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy",
         "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
         "img-src data:; connect-src 'self'; frame-ancestors 'none'"},
        {"WWW-Authenticate", code == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {"Allow", code == MHD_HTTP_METHOD_NOT_ALLOWED ? "GET, HEAD" : NULL},
    };
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(body), (void *)body, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    bool whole = true;
    for (size_t i = 0; i < ARRAY_COUNT(headers); i++)
        whole &= !headers[i][1] || MHD_add_response_header(response, headers[i][0], headers[i][1]) == MHD_YES;
    enum MHD_Result queued = whole ? MHD_queue_response(connection, code, response) : MHD_NO;
    MHD_destroy_response(response);
    return queued;
}

static bool has_token(const http_server *self, struct MHD_Connection *connection) {
    static const char SCHEME[] = "Bearer ";
    const char *header = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
    const char *given = header && strncasecmp(header, SCHEME, strlen(SCHEME)) == 0
                            ? header + strlen(SCHEME)
                            : MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "token");
    return given && strlen(given) == TOKEN_DIGITS && sodium_memcmp(given, self->token, TOKEN_DIGITS) == 0;
}

static enum MHD_Result answer_history(const http_server *self, struct MHD_Connection *connection) {
    const char *name = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "name");
    buffer body = {0};
    drover_error err;
    drover_status status = history_serve_page(self->view.source, name, &body, &err);
    unsigned failure = status == DROVER_ERROR_INPUT ? MHD_HTTP_NOT_FOUND : MHD_HTTP_INTERNAL_SERVER_ERROR;
    enum MHD_Result result = status == DROVER_OK ? respond(connection, MHD_HTTP_OK, HTML, buffer_text(&body))
                                                 : respond(connection, failure, PLAIN_TEXT, err.message);
    buffer_free(&body);
    return result;
}

static enum MHD_Result answer(void *user, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request) {
    (void)version, (void)upload, (void)upload_size, (void)request;
    http_server *self = user;
    if (!has_token(self, connection))
        return respond(
            connection, MHD_HTTP_UNAUTHORIZED, PLAIN_TEXT,
            "This needs a token. Open the address that Drover printed, or add ?token= and the contents "
            "of http.token in the state folder.\n");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, PLAIN_TEXT, "This server is read-only.\n");
    if (strcmp(path, "/history") == 0)
        return answer_history(self, connection);
    for (size_t i = 0; i < ARRAY_COUNT(routes); i++) {
        if (strcmp(path, routes[i].path) != 0)
            continue;
        buffer body = {0};
        drover_error err;
        enum MHD_Result result =
            routes[i].write(&self->view, &body, &err) == DROVER_OK
                ? respond(connection, MHD_HTTP_OK, routes[i].type, buffer_text(&body))
                : respond(connection, MHD_HTTP_INTERNAL_SERVER_ERROR, PLAIN_TEXT, err.message);
        buffer_free(&body);
        return result;
    }
    return respond(connection, MHD_HTTP_NOT_FOUND, PLAIN_TEXT,
                   "There are only /, /status.json, /metrics, /history and /healthz.\n");
}

static void forget_socket(http_server *self, int fd) {
    size_t kept = 0;
    for (size_t i = 0; i < self->socket_count; i++)
        if (self->sockets[i] != fd)
            self->sockets[kept++] = self->sockets[i];
    self->socket_count = kept;
}

static void note_connection(void *user, struct MHD_Connection *connection, void **context,
                            enum MHD_ConnectionNotificationCode change) {
    (void)context;
    http_server *self = user;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (change == MHD_CONNECTION_NOTIFY_CLOSED) {
        forget_socket(self, fd);
        return;
    }
    if (self->socket_count == KEPT_CONNECTIONS) {
        shutdown(self->sockets[0], SHUT_RDWR);
        forget_socket(self, self->sockets[0]);
    }
    self->sockets[self->socket_count++] = fd;
}

/* ---- Starting ---- */

/* The token outlasts a restart, so that open pages and Prometheus carry on. */
static drover_status load_token(http_server *self, const char *state_dir, drover_error *err) {
    char path[PATH_MAX];
    uint8_t secret[TOKEN_BYTES];
    TRY(path_join(path, state_dir, "http.token", err));
    if (!file_exists(path)) {
        random_secret(secret, sizeof secret);
        return file_write(path, text_to_hex(secret, sizeof secret, self->token), TOKEN_DIGITS, 0600, err);
    }
    buffer kept = {0};
    drover_status status = file_read(path, 2 * TOKEN_DIGITS, &kept, err);
    snprintf(self->token, sizeof self->token, "%s", buffer_text(&kept));
    buffer_free(&kept);
    if (status == DROVER_OK && !text_from_hex(self->token, secret, sizeof secret))
        return error_input(err, "%s does not hold a token; remove it to get a new one", path);
    return status;
}

static drover_status parse_address(const char *text, net_address *address, drover_error *err) {
    const char *port = text + (text[0] == ':');
    if (!port[0] || port[strspn(port, "0123456789")])
        return address_parse(text, address, err);
    char whole[ADDRESS_TEXT_BYTES];
    snprintf(whole, sizeof whole, "127.0.0.1:%s", port);
    return address_parse(whole, address, err);
}

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_name;

static bool is_loopback(const socket_name *name) {
    return name->any.sa_family == AF_INET ? ntohl(name->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                                          : IN6_IS_ADDR_LOOPBACK(&name->v6.sin6_addr);
}

/* Fills in a port of 0. */
static drover_status listen_on(net_address *address, int *fd, drover_error *err) {
    net_endpoint endpoints[ADDRESS_MAX_ENDPOINTS];
    size_t count;
    TRY(address_resolve(address, endpoints, &count, err));
    for (const net_endpoint *endpoint = endpoints; endpoint < endpoints + count; endpoint++) {
        socket_name bound = {0};
        *fd = socket(endpoint->socket_address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (*fd >= 0 && setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
            bind(*fd, (const struct sockaddr *)&endpoint->socket_address, endpoint->socket_address_bytes) ==
                0 &&
            listen(*fd, MAX_CONNECTIONS) == 0 &&
            getsockname(*fd, &bound.any, &(socklen_t){sizeof bound}) == 0) {
            address->port = ntohs(bound.any.sa_family == AF_INET ? bound.v4.sin_port : bound.v6.sin6_port);
            if (!is_loopback(&bound))
                log_warning("--http is plain HTTP: on a network that others can read, use an ssh tunnel");
            return DROVER_OK;
        }
        error_write_errno(err, "cannot listen on %s port %u", address->host, address->port);
        if (*fd >= 0)
            close(*fd);
    }
    return error_status(err);
}

static drover_status start(http_server *self, const char *text, drover_error *err) {
    net_address address;
    int fd = -1;
    if (parse_address(text, &address, err) != DROVER_OK || listen_on(&address, &fd, err) != DROVER_OK)
        return error_input(err, "--http: %s", err->message);
    self->daemon =
        MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, answer, self, MHD_OPTION_LISTEN_SOCKET, fd,
                         MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT,
                         IDLE_TIMEOUT_S, MHD_OPTION_NOTIFY_CONNECTION, note_connection, self, MHD_OPTION_END);
    if (!self->daemon)
        return error_set(err, DROVER_ERROR_FAILED, "--http: cannot start the server");
    if (address_is_wildcard(&address) && gethostname(address.host, sizeof address.host - 1) != 0)
        return error_errno(err, "cannot find this machine's name");
    char shown[ADDRESS_TEXT_BYTES];
    address_format(&address, shown);
    snprintf(self->url, sizeof self->url, "http://%s/?token=%s", shown, self->token);
    return DROVER_OK;
}

drover_status http_open(const char *address, const char *state_dir, service *source, http_server **opened,
                        drover_error *err) {
    http_server *self = calloc(1, sizeof *self);
    if (!self)
        return error_memory(err);
    self->view.source = source;
    drover_status status = load_token(self, state_dir, err);
    if (status == DROVER_OK)
        status = start(self, address, err);
    if (status == DROVER_OK)
        *opened = self;
    else
        http_close(self);
    return status;
}

void http_close(http_server *self) {
    if (self && self->daemon)
        MHD_stop_daemon(self->daemon);
    free(self);
}

const char *http_url(const http_server *self) {
    return self->url;
}

int http_fd(const http_server *self) {
    return MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
}

/* The daemon's sockets are edge-triggered, so work that it has put off would not wake the loop. */
bool http_serve(http_server *self) {
    live_sample(&self->view);
    MHD_run(self->daemon);
    MHD_UNSIGNED_LONG_LONG wait_ms;
    return MHD_get_timeout(self->daemon, &wait_ms) == MHD_YES && wait_ms == 0;
}
