/* Join files: all that a worker or a client needs to reach one coordinator.
 *
 * A join file is a small JSON object with a format version. It holds a secret key, so it is written
 * atomically with mode 0600, and reading one that others may read logs a warning. */
#ifndef DROVER_PROTO_TRANSPORT_JOIN_H
#define DROVER_PROTO_TRANSPORT_JOIN_H

#include "common/file.h"
#include "proto/transport/address.h"
#include "proto/transport/keys.h"

#define JOIN_FORMAT 1
#define JOIN_MAX_BYTES 4096

typedef struct {
    key_role role; /* for messages alone: the coordinator decides by the key */
    net_address address;
    curve_key server_key; /* the coordinator's public key */
    key_pair keys;        /* the holder's own */
    char path[PATH_MAX];  /* from which it was read, or empty */
} join_file;

drover_status join_write(const char *path, const join_file *join, drover_error *err);
drover_status join_read(const char *path, join_file *join, drover_error *err);
/* Replaces `join` if its file now holds another key or address, and returns whether it did. */
bool join_renew(join_file *join);

#endif
