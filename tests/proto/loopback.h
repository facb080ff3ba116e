/* A server on a free loopback port, and the join file of a worker that it admits. */
#ifndef DROVER_TESTS_PROTO_LOOPBACK_H
#define DROVER_TESTS_PROTO_LOOPBACK_H

#include "proto/transport/transport.h"

typedef struct {
    transport_server *server;
    key_pair keys;
    join_file join;
} loopback;

loopback loopback_open(void);
/* Closes the server and opens another with the same port and keys. */
void loopback_restart(loopback *rig);

#endif
