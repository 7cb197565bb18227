#include "net/tcp.h"

#include "net/fork.h"
#include "net/socket.h"

#include <dirent.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum { DEFER_ACCEPT_SECONDS = 30 };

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

/* `reuse` is SO_REUSEADDR, or SO_REUSEPORT for a port that this user has reserved. */
static int listen_at(union ip *ip, int reuse) {
    int listener = open_socket(ip);
    if (listener < 0)
        return -1;
    set_option(listener, SOL_SOCKET, reuse, true);
    set_option(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_ACCEPT_SECONDS);
    if (ip->any.sa_family == AF_INET6)
        set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, false);
    if (!bind_to(listener, ip) || listen(listener, SOMAXCONN) != 0)
        return socket_close_with(listener, errno);
    return listener;
}

static int listen_everywhere(union ip *ip) {
    int port = ip_port(ip);
    *ip = ip_with_port((union ip){.v6.sin6_family = AF_INET6}, port);
    int listener = listen_at(ip, SO_REUSEADDR);
    if (listener >= 0 || errno == EADDRINUSE)
        return listener;
    *ip = ip_with_port((union ip){.v4.sin_family = AF_INET}, port);
    return listen_at(ip, SO_REUSEADDR);
}

static ferry_result check_listener(int listener, const union ip *ip) {
    if (listener < 0)
        return fail(FERRY_SYSTEM_ERROR, "cannot listen for other hosts on port %d: %m",
                    ip_port(ip));
    return FERRY_OK;
}

ferry_result tcp_listen(union ip *ip, int *listener) {
    *listener = ip_is_set(ip) ? listen_at(ip, SO_REUSEADDR) : listen_everywhere(ip);
    return check_listener(*listener, ip);
}

/* The kernel shares a port under SO_REUSEPORT only between sockets of one user. */
ferry_result tcp_reserve_port(union ip *ip, int *reservation) {
    *reservation = open_socket(ip);
    if (*reservation >= 0 &&
        !(set_option(*reservation, SOL_SOCKET, SO_REUSEPORT, true) && bind_to(*reservation, ip)))
        *reservation = socket_close_with(*reservation, errno);
    return *reservation >= 0 ? FERRY_OK : fail_system("cannot reserve a port for other hosts");
}

ferry_result tcp_listen_at_reserved_port(union ip ip, int *listener) {
    *listener = listen_at(&ip, SO_REUSEPORT);
    return check_listener(*listener, &ip);
}

static bool listens_at(int fd, const union ip *ip) {
    union ip own = IP_NONE;
    int listens = false;
    return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) == 0 &&
           listens && getsockname(fd, &own.any, &(socklen_t){sizeof own}) == 0 &&
           ip_equals(&own, ip);
}

/* The timeout is set on the listener, as accepted sockets inherit it. */
void tcp_guard_listener(const union ip *ip) {
    static const struct timeval at_once = {.tv_usec = 1};
    DIR *descriptors = ip_is_set(ip) ? opendir("/proc/self/fd") : NULL;
    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (listens_at(fd, ip) &&
            set_option(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_ACCEPT_SECONDS))
            setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &at_once, sizeof at_once);
    }
    closedir(descriptors);
}

static int configure(int socket, size_t message_bytes) {
    if (socket < 0 ||
        (set_option(socket, IPPROTO_TCP, TCP_NODELAY, true) &&
         set_option(socket, SOL_SOCKET, SO_RCVLOWAT, (int)message_bytes) &&
         set_option(socket, SOL_SOCKET, SO_SNDBUF, 128 * 1024) &&
         set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1) &&
         set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1) &&
         set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, TCP_SILENCE_SECONDS * 1000) &&
         set_option(socket, SOL_SOCKET, SO_KEEPALIVE, true)))
        return socket;
    return socket_close_with(socket, errno);
}

int tcp_accept(int listener, size_t message_bytes) {
    return configure(accept_private_socket(listener), message_bytes);
}

int tcp_connect(const union ip *ip, size_t message_bytes) {
    int fd = configure(open_socket(ip), message_bytes);
    if (fd < 0)
        return -1;
    /* The kernel may give this socket the very port that it connects to. Without SO_REUSEADDR, the
     * peer could then not listen there. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    if (connect(fd, &ip->any, ip_length(ip)) != 0 && errno != EINPROGRESS)
        return socket_close_with(fd, errno);
    return fd;
}

/* A socket can connect to itself if nobody listens at a local port in the ephemeral range. */
static bool is_self_connected(int socket) {
    union ip own = IP_NONE, peer = own;
    return getsockname(socket, &own.any, &(socklen_t){sizeof own}) == 0 &&
           getpeername(socket, &peer.any, &(socklen_t){sizeof peer}) == 0 && ip_equals(&own, &peer);
}

int tcp_outcome(int socket) {
    if (is_self_connected(socket)) {
        /* Make close() reset the connection, which frees the port at once. */
        setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){true, 0}, sizeof(struct linger));
        return ECONNREFUSED;
    }
    int error;
    return getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) == 0
               ? error
               : errno;
}

bool tcp_is_flushed(int socket) {
    int unacknowledged;
    return ioctl(socket, SIOCOUTQ, &unacknowledged) != 0 || !unacknowledged ||
           poll(&(struct pollfd){.fd = socket}, 1, 0) > 0;
}

void tcp_acknowledge(int socket) {
    set_option(socket, IPPROTO_TCP, TCP_QUICKACK, true);
}
