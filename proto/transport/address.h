/* HOST:PORT addresses, as users write them and as ZeroMQ wants them.
 *
 * ZeroMQ cannot bind to a host name, and dials only one address of a name that has several, so names are
 * resolved here and it is given numeric endpoints alone. */
#ifndef DROVER_PROTO_TRANSPORT_ADDRESS_H
#define DROVER_PROTO_TRANSPORT_ADDRESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#include "common/error.h"

#define ADDRESS_HOST_BYTES 256
#define ADDRESS_TEXT_BYTES (ADDRESS_HOST_BYTES + 8)
#define ADDRESS_MAX_ENDPOINTS 8

typedef struct {
    char host[ADDRESS_HOST_BYTES]; /* a name or a numeric address, without brackets */
    uint16_t port;
} net_address;

typedef struct {
    char url[96]; /* tcp://192.0.2.1:7400 or tcp://[::1]:7400 */
    struct sockaddr_storage socket_address;
    socklen_t socket_address_bytes;
} net_endpoint;

/* Reads "host:port" or "[v6]:port". Port 0 is allowed. */
drover_status address_parse(const char *text, net_address *address, drover_error *err);
void address_format(const net_address *address, char text[ADDRESS_TEXT_BYTES]);

/* Whether the host means every interface (0.0.0.0 or ::), which can be bound but not advertised. */
bool address_is_wildcard(const net_address *address);

/* Finds at least one endpoint, or fails. May block on the name service. */
drover_status address_resolve(const net_address *address, net_endpoint endpoints[ADDRESS_MAX_ENDPOINTS],
                              size_t *count, drover_error *err);

/* Replaces a name with the one of its addresses that is listened on: the first for IPv4, if it has any. */
drover_status address_make_numeric(net_address *address, drover_error *err);
const net_endpoint *address_choose(const net_endpoint *endpoints, size_t count);

#endif
