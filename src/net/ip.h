/* IP addresses, and the choice of this host's. */
#pragma once

#include "base/error.h"

#include <netinet/in.h>

/* An IP address and a port. All zeros means no address. */
union ip {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

#define IP_NONE ((union ip){.v6 = {0}})

struct ip_text {
    char string[INET6_ADDRSTRLEN];
};

static inline bool ip_is_set(const union ip *ip) {
    return ip->any.sa_family == AF_INET || ip->any.sa_family == AF_INET6;
}

static inline socklen_t ip_length(const union ip *ip) {
    return ip->any.sa_family == AF_INET ? sizeof ip->v4 : sizeof ip->v6;
}

/* Compares addresses and ports. IP_NONE equals nothing, not even itself. */
bool ip_equals(const union ip *a, const union ip *b);
int ip_port(const union ip *ip);
union ip ip_with_port(union ip ip, int port);
/* Formats the address without its port, or "-" for IP_NONE. */
struct ip_text ip_text(const union ip *ip);
/* Parses a numeric address. Returns IP_NONE if `text` is not one. */
union ip ip_parse(const char *text);
/* Resolves a host name or a numeric address. Returns IP_NONE if there is no such host. */
union ip ip_resolve(const char *host);

bool ip_is_loopback(const union ip *ip);

/* Chooses this host's address. It takes the interface that FERRY_INTERFACE, `variable` or
 * libfabric's variables name; else the route to the first of `hints` that leads to a network; else
 * the first interface that is up; else loopback, which serves other users of this machine. A hint
 * may be IP_NONE, and `variable` NULL. */
ferry_result ip_choose(const char *variable, const union ip *hints, size_t count, union ip *own);
