#include "net/ip.h"

#include "base/settings.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* This is IFF_LOWER_UP, which the C library does not define. IFF_RUNNING would be set up to a
 * second later. */
enum { HAS_CARRIER = 1 << 16 };

int ip_port(const union ip *ip) {
    return ntohs(ip->any.sa_family == AF_INET ? ip->v4.sin_port : ip->v6.sin6_port);
}

union ip ip_with_port(union ip ip, int port) {
    *(ip.any.sa_family == AF_INET ? &ip.v4.sin_port : &ip.v6.sin6_port) = htons((uint16_t)port);
    return ip;
}

struct ip_text ip_text(const union ip *ip) {
    struct ip_text text = {"-"};
    if (ip->any.sa_family == AF_INET)
        inet_ntop(AF_INET, &ip->v4.sin_addr, text.string, sizeof text.string);
    else if (ip->any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, &ip->v6.sin6_addr, text.string, sizeof text.string);
    return text;
}

bool ip_equals(const union ip *a, const union ip *b) {
    return ip_is_set(a) && ip_port(a) == ip_port(b) &&
           strcmp(ip_text(a).string, ip_text(b).string) == 0;
}

static union ip ip_from(const struct sockaddr *address) {
    union ip ip = IP_NONE;
    if (address && (address->sa_family == AF_INET || address->sa_family == AF_INET6))
        memcpy(&ip, address, address->sa_family == AF_INET ? sizeof ip.v4 : sizeof ip.v6);
    return ip;
}

union ip ip_parse(const char *text) {
    union ip ip = IP_NONE;
    if (inet_pton(AF_INET, text, &ip.v4.sin_addr) == 1)
        ip.any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, text, &ip.v6.sin6_addr) == 1)
        ip.any.sa_family = AF_INET6;
    return ip;
}

union ip ip_resolve(const char *host) {
    struct addrinfo *found;
    if (!host || !*host ||
        getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return IP_NONE;
    union ip ip = ip_from(found->ai_addr);
    freeaddrinfo(found);
    return ip;
}

bool ip_is_loopback(const union ip *ip) {
    if (ip->any.sa_family == AF_INET)
        return ntohl(ip->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return ip_is_set(ip) && IN6_IS_ADDR_LOOPBACK(&ip->v6.sin6_addr);
}

/* Another host cannot use a link-local address without knowing the interface. */
static bool is_usable(const union ip *ip) {
    return ip->any.sa_family == AF_INET ||
           (ip_is_set(ip) && !IN6_IS_ADDR_LINKLOCAL(&ip->v6.sin6_addr));
}

static bool reaches_other_hosts(const union ip *ip) {
    return is_usable(ip) && !ip_is_loopback(ip);
}

/* Finds the source address of the route to `to`, by connecting a UDP socket, which sends
 * nothing. */
static bool follow_route(const union ip *to, union ip *from) {
    if (!reaches_other_hosts(to))
        return false;
    union ip target = ip_with_port(*to, 1);
    socklen_t length = sizeof *from;
    int probe = socket(to->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool found = connect(probe, &target.any, ip_length(to)) == 0 &&
                 getsockname(probe, &from->any, &length) == 0;
    close(probe);
    *from = ip_with_port(*from, 0);
    return found && reaches_other_hosts(from);
}

/* Names of interfaces, with commas between them. */
struct filter {
    const char *names;
    bool excludes, takes_prefixes;
};

/* Without a variable, nothing is excluded. NCCL's has prefixes, or whole names after "=", and "^"
 * excludes them. */
static struct filter filter_of(const char *variable) {
    const char *names = variable ? getenv(variable) : NULL;
    if (!names)
        return (struct filter){"", true, false};
    struct filter filter = {names, false, false};
    if (strncmp(variable, "NCCL_", strlen("NCCL_")) != 0)
        return filter;
    filter.excludes = *filter.names == '^';
    filter.names += filter.excludes;
    filter.takes_prefixes = *filter.names != '=';
    filter.names += !filter.takes_prefixes;
    return filter;
}

/* Returns the interface's place in the list, or -1 if the filter leaves it out. */
static int place_in(struct filter filter, const char *interface) {
    int place = 0;
    for (const char *name = filter.names; *name; name += *name == ',', place++) {
        size_t length = strcspn(name, ",");
        if (length && strncmp(name, interface, length) == 0 &&
            (filter.takes_prefixes || !interface[length]))
            return filter.excludes ? -1 : place;
        name += length;
    }
    return filter.excludes ? 0 : -1;
}

/* Prefers an address for other hosts, then the filter's earlier names, and then IPv4. */
static bool find_interface(const struct ifaddrs *all, struct filter filter, union ip *own) {
    int best = INT_MAX;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        union ip ip = ip_from(each->ifa_addr);
        int place = place_in(filter, each->ifa_name);
        int cost = (ip_is_loopback(&ip) << 20) + 2 * place + (ip.any.sa_family != AF_INET);
        if (is_usable(&ip) && each->ifa_flags & HAS_CARRIER && place >= 0 && cost < best) {
            best = cost;
            *own = ip;
        }
    }
    return best != INT_MAX;
}

/* Returns the first variable that is set to name an interface, or NULL. */
static const char *find_setting(const char *given) {
    const char *variables[] = {setting_name(SETTING_INTERFACE), given, "FI_VERBS_IFACE",
                               "FI_TCP_IFACE"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *name = variables[i] ? getenv(variables[i]) : NULL;
        if (name && *name)
            return variables[i];
    }
    return NULL;
}

ferry_result ip_choose(const char *variable, const union ip *hints, size_t count, union ip *own) {
    variable = find_setting(variable);
    *own = IP_NONE;
    for (size_t i = 0; !variable && i < count; i++)
        if (follow_route(&hints[i], own))
            return FERRY_OK;
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return fail_system("cannot list the network interfaces");
    bool found = find_interface(all, filter_of(variable), own);
    freeifaddrs(all);
    if (found)
        return FERRY_OK;
    if (variable)
        return fail(FERRY_INVALID_ARGUMENT,
                    "%s is \"%.100s\", but no such interface is up with an address for other hosts",
                    variable, getenv(variable));
    return fail(FERRY_SYSTEM_ERROR, "the job has other hosts, but no network interface is up");
}
