/* A coordinator process: the poll loop around the service, with its socket, clock, signals and threads.
 *
 * A server holds its state folder's lock from open to close. The folder has state.db, blobs/, worker.join
 * and client.join. All calls belong to one thread. */
#ifndef DROVER_COORDINATOR_SERVER_SERVER_H
#define DROVER_COORDINATOR_SERVER_SERVER_H

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "proto/transport/address.h"

typedef struct {
    const char *state_dir;
    net_address listen; /* port 0 picks one, and keeps it across restarts */
    const char
        *advertise;    /* the host in the join files; NULL for the listening one, or this machine's name */
    uint32_t lease_ms; /* 0 for the default */
    const char *http;  /* where to serve the live page, or NULL */
    bool exit_with_parent;
    /* Serves one `drover run`, whose workers end with it: earlier leases are void, earlier runs wait for the
     * first submission, a cluster's unfinished runs are a reason to refuse, a kept port that is taken is
     * replaced, and Ctrl-C is left to the parent. */
    bool local;
} server_options;

typedef struct server server;

/* On success it is listening and the join files are written. */
drover_status server_open(const server_options *options, server **opened, drover_error *err);
void server_close(server *self);

/* The address in the join files. */
const net_address *server_address(const server *self);

/* The live page's address, with its token; NULL if there is none. */
const char *server_page_url(const server *self);

/* Serves until SIGTERM or SIGINT, which is success, or until a commit fails. */
drover_status server_run(server *self, drover_error *err);

#endif
