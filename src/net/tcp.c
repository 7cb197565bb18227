#include "net/tcp.h"

#include "base/numbers.h"
#include "net/fork.h"
#include "net/ports.h"
#include "net/socket.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

enum { DEFER_ACCEPT_SECONDS = 30 };
/* This is TCP_RTO_MAX_MS, which Linux has from 6.15 on. */
enum { LONGEST_RETRANSMISSION_TIMEOUT = 44 };
#define LEAST_ENDURANCE (15 * (60 * SECOND))

static int open_socket(const union ip *ip) {
    return open_private_socket(ip->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK);
}

static bool set_option(int socket, int level, int name, int value) {
    return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

/* Binds the socket, and stores the port that the kernel has chosen in `ip`. */
static bool bind_to(int socket, union ip *ip) {
    socklen_t length = ip_length(ip);
    return bind(socket, &ip->any, length) == 0 && getsockname(socket, &ip->any, &length) == 0;
}

/* The kernel shares a port under SO_REUSEPORT only between sockets of one user. */
static int listen_at(union ip *ip, bool shares_port) {
    int listener = open_socket(ip);
    if (listener < 0)
        return -1;
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, true);
    set_option(listener, SOL_SOCKET, SO_REUSEPORT, shares_port);
    set_option(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_ACCEPT_SECONDS);
    if (!bind_to(listener, ip) || listen(listener, SOMAXCONN) != 0)
        return socket_close_with(listener, errno);
    return listener;
}

static ferry_result check_listener(int listener, const union ip *ip) {
    int error = errno;
    if (listener >= 0)
        return FERRY_OK;
    set_error_message("cannot listen for other hosts at %s, port %d: %s", ip_text(ip).string,
                      ip_port(ip), strerror(error));
    errno = error;
    return FERRY_SYSTEM_ERROR;
}

struct listening {
    union ip *ip;
    int *listener;
};

static bool listen_at_port(void *context, int port) {
    const struct listening *listening = context;
    union ip ip = ip_with_port(*listening->ip, port);
    if ((*listening->listener = listen_at(&ip, false)) >= 0)
        *listening->ip = ip;
    return *listening->listener >= 0;
}

ferry_result tcp_listen(union ip *ip, int *listener) {
    *listener = ip_port(ip) ? listen_at(ip, false) : -1;
    return ip_port(ip) ? check_listener(*listener, ip)
                       : ports_find_free(listen_at_port, &(struct listening){ip, listener});
}

ferry_result tcp_reserve_port(union ip *ip, int *reservation) {
    int port;
    *reservation = -1;
    TRY(ports_set_aside(&port));
    *ip = ip_with_port(*ip, port);
    if (port)
        return FERRY_OK;
    *reservation = open_socket(ip);
    if (*reservation >= 0 &&
        !(set_option(*reservation, SOL_SOCKET, SO_REUSEPORT, true) && bind_to(*reservation, ip)))
        *reservation = socket_close_with(*reservation, errno);
    return *reservation >= 0 ? FERRY_OK : fail_system("cannot reserve a port for other hosts");
}

ferry_result tcp_listen_at_reserved_port(union ip ip, int *listener) {
    *listener = listen_at(&ip, true);
    return check_listener(*listener, &ip);
}

static bool has_addresses(int fd, const union ip *own, const union ip *peer) {
    union ip name = IP_NONE;
    int listens = false;
    if (getsockname(fd, &name.any, &(socklen_t){sizeof name}) != 0 || !ip_equals(&name, own) ||
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) != 0)
        return false;
    return listens ? !ip_is_set(peer)
                   : getpeername(fd, &name.any, &(socklen_t){sizeof name}) == 0 &&
                         ip_equals(&name, peer);
}

int tcp_find_socket(const union ip *own, const union ip *peer) {
    DIR *descriptors = ip_is_set(own) ? opendir("/proc/self/fd") : NULL;
    if (!descriptors)
        return -1;
    int found = -1;
    for (const struct dirent *entry; found < 0 && (entry = readdir(descriptors));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        found = has_addresses(fd, own, peer) ? fd : -1;
    }
    closedir(descriptors);
    return found;
}

/* The timeout is set on the listener, as accepted sockets inherit it. */
void tcp_guard_listener(const union ip *ip) {
    static const struct timeval at_once = {.tv_usec = 1};
    int listener = tcp_find_socket(ip, &IP_NONE);
    if (listener >= 0 && set_option(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_ACCEPT_SECONDS))
        setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &at_once, sizeof at_once);
}

static int configure(int socket) {
    if (socket < 0 ||
        (set_option(socket, IPPROTO_TCP, TCP_NODELAY, true) &&
         set_option(socket, SOL_SOCKET, SO_SNDBUF, 128 * 1024) &&
         set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1) &&
         set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1) &&
         set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, TCP_SILENCE_SECONDS * 1000) &&
         set_option(socket, SOL_SOCKET, SO_KEEPALIVE, true)))
        return socket;
    return socket_close_with(socket, errno);
}

int tcp_accept(int listener) {
    return configure(accept_private_socket(listener));
}

int tcp_connect(const union ip *ip) {
    int fd = configure(open_socket(ip));
    if (fd < 0)
        return -1;
    /* The kernel may give this socket the very port that it connects to. Without SO_REUSEADDR, the
     * peer could then not listen there. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    if (connect(fd, &ip->any, ip_length(ip)) != 0 && errno != EINPROGRESS)
        return socket_close_with(fd, errno);
    return fd;
}

static void reset_at_close(int socket) {
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){true, 0}, sizeof(struct linger));
}

void tcp_reset(int *socket) {
    reset_at_close(*socket);
    socket_close(socket);
}

/* A socket can connect to itself if nobody listens at a local port in the ephemeral range. */
static bool is_self_connected(int socket) {
    union ip own = IP_NONE, peer = own;
    return getsockname(socket, &own.any, &(socklen_t){sizeof own}) == 0 &&
           getpeername(socket, &peer.any, &(socklen_t){sizeof peer}) == 0 && ip_equals(&own, &peer);
}

int tcp_outcome(int socket) {
    if (is_self_connected(socket)) {
        reset_at_close(socket); /* which frees the port at once */
        return ECONNREFUSED;
    }
    int error;
    return getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) == 0
               ? error
               : errno;
}

/* Without the second option the kernel doubles the pause between its retries, up to 2 minutes. */
void tcp_endure(int socket, int64_t timeout) {
    int64_t milliseconds = MAX(timeout, LEAST_ENDURANCE) / MILLISECOND;
    if (set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)MIN(milliseconds, INT_MAX)))
        set_option(socket, IPPROTO_TCP, LONGEST_RETRANSMISSION_TIMEOUT, 1000);
}

int64_t tcp_silence(int socket) {
    struct tcp_info info = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) * MILLISECOND;
}
