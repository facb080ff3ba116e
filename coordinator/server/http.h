/* The read-only HTTP server of `--http`: a live page, the same as JSON, Prometheus metrics and a health
 * check.
 *
 * It has no thread. Requests are answered only in http_serve, which belongs between batches, so they see only
 * what is committed. Every request needs the token in the state folder's http.token. No cookie is set: a
 * browser would send it to every other port of a shared host. */
#ifndef DROVER_COORDINATOR_SERVER_HTTP_H
#define DROVER_COORDINATOR_SERVER_HTTP_H

#include "coordinator/server/service.h"
#include "proto/transport/address.h"

typedef struct http_server http_server;

/* `address` is HOST:PORT, or a port alone for loopback. Borrows the service. */
drover_status http_open(const char *address, const char *state_dir, service *source, http_server **opened,
                        drover_error *err);
void http_close(http_server *self);

/* The page's address, with the token. */
const char *http_url(const http_server *self);

/* Readable when http_serve has work. It must also be called about once a second. */
int http_fd(const http_server *self);
/* Returns whether it has more to do at once. */
bool http_serve(http_server *self);

#endif
