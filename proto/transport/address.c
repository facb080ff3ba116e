#include "proto/transport/address.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool parse_port(const char *text, uint16_t *port) {
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 5 || text[digits] != '\0')
        return false;
    unsigned long value = strtoul(text, NULL, 10);
    *port = (uint16_t)value;
    return value <= UINT16_MAX;
}

drover_status address_parse(const char *text, net_address *address, drover_error *err) {
    const char *colon = strrchr(text, ':');
    if (!colon || !parse_port(colon + 1, &address->port))
        return error_set(err, DROVER_ERROR_INPUT, "'%s' is not HOST:PORT with a port from 0 to 65535", text);

    const char *host = text;
    size_t length = (size_t)(colon - text);
    if (length >= 2 && host[0] == '[' && host[length - 1] == ']') {
        host++;
        length -= 2;
    } else if (memchr(host, ':', length)) {
        return error_set(err, DROVER_ERROR_INPUT, "'%s': write an IPv6 address in brackets, as [::1]:7400",
                         text);
    }
    if (length == 0 || length >= ADDRESS_HOST_BYTES || strcspn(host, "[]/ \t\r\n") < length)
        return error_set(err, DROVER_ERROR_INPUT, "'%s' does not start with a host name or an IP address",
                         text);
    memcpy(address->host, host, length);
    address->host[length] = '\0';
    return DROVER_OK;
}

void address_format(const net_address *address, char text[ADDRESS_TEXT_BYTES]) {
    snprintf(text, ADDRESS_TEXT_BYTES, strchr(address->host, ':') ? "[%s]:%u" : "%s:%u", address->host,
             (unsigned)address->port);
}

bool address_is_wildcard(const net_address *address) {
    return strcmp(address->host, "0.0.0.0") == 0 || strcmp(address->host, "::") == 0;
}

static bool endpoint_fill(net_endpoint *endpoint, const struct addrinfo *found, uint16_t port) {
    char host[72];
    if (found->ai_addrlen > sizeof endpoint->socket_address ||
        getnameinfo(found->ai_addr, found->ai_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST) != 0)
        return false;
    snprintf(endpoint->url, sizeof endpoint->url,
             found->ai_family == AF_INET6 ? "tcp://[%s]:%u" : "tcp://%s:%u", host, (unsigned)port);
    memcpy(&endpoint->socket_address, found->ai_addr, found->ai_addrlen);
    endpoint->socket_address_bytes = found->ai_addrlen;
    return true;
}

drover_status address_resolve(const net_address *address, net_endpoint endpoints[ADDRESS_MAX_ENDPOINTS],
                              size_t *count, drover_error *err) {
    char port[8];
    snprintf(port, sizeof port, "%u", (unsigned)address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *list = NULL;
    *count = 0;
    int failure = getaddrinfo(address->host, port, &hints, &list);
    if (failure != 0)
        return error_set(err, DROVER_ERROR_NETWORK, "cannot resolve the host '%s': %s", address->host,
                         gai_strerror(failure));
    for (const struct addrinfo *found = list; found && *count < ADDRESS_MAX_ENDPOINTS; found = found->ai_next)
        if (endpoint_fill(&endpoints[*count], found, address->port))
            ++*count;
    freeaddrinfo(list);
    if (*count == 0)
        return error_set(err, DROVER_ERROR_NETWORK, "the host '%s' has no IP address", address->host);
    return DROVER_OK;
}

/* Always the same one: trying another would hide that the port is taken. */
const net_endpoint *address_choose(const net_endpoint *endpoints, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (endpoints[i].socket_address.ss_family == AF_INET)
            return &endpoints[i];
    return &endpoints[0];
}

drover_status address_make_numeric(net_address *address, drover_error *err) {
    net_endpoint endpoints[ADDRESS_MAX_ENDPOINTS];
    size_t count;
    TRY(address_resolve(address, endpoints, &count, err));
    return address_parse(address_choose(endpoints, count)->url + strlen("tcp://"), address, err);
}
