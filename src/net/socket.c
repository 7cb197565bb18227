#include "net/socket.h"

#include "base/numbers.h"
#include "net/fork.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define BACKLOG_TIMEOUT (100 * MILLISECOND)

static int open_socket(const char *name, int flags, struct sockaddr_un *address,
                       socklen_t *length) {
    size_t name_length = strnlen(name, SOCKET_NAME_BYTES);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, name_length);
    *length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + name_length);
    return open_private_socket(AF_UNIX, SOCK_SEQPACKET | flags);
}

int socket_close_with(int socket, int error) {
    close(socket);
    errno = error;
    return -1;
}

void socket_close(int *socket) {
    if (*socket >= 0)
        close(*socket);
    *socket = -1;
}

void socket_close_listener(int *listener) {
    if (*listener >= 0)
        shutdown(*listener, SHUT_RDWR);
    socket_close(listener);
}

static bool read_peer(int socket, struct ucred *peer) {
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) == 0;
}

static int only_own_user(int socket) {
    struct ucred peer;
    if (!read_peer(socket, &peer) || peer.uid != geteuid())
        return socket_close_with(socket, EACCES);
    return socket;
}

int socket_peer_pid(int socket) {
    struct ucred peer;
    return read_peer(socket, &peer) ? peer.pid : 0;
}

ferry_result socket_listen(const char *name, int *listener) {
    struct sockaddr_un address;
    socklen_t length;
    *listener = open_socket(name, SOCK_NONBLOCK, &address, &length);
    if (*listener >= 0 && (bind(*listener, (struct sockaddr *)&address, length) != 0 ||
                           listen(*listener, 2 * FERRY_MAX_HOST_RANKS) != 0))
        *listener = socket_close_with(*listener, errno);
    return *listener >= 0 ? FERRY_OK : fail_system("cannot listen for the other ranks");
}

int socket_accept(int listener) {
    int socket = accept_private_socket(listener);
    return socket < 0 ? -1 : only_own_user(socket);
}

int socket_connect(const char *name, bool may_queue) {
    struct sockaddr_un address;
    socklen_t length;
    int socket = open_socket(name, may_queue ? 0 : SOCK_NONBLOCK, &address, &length);
    if (socket < 0)
        return -1;
    /* A blocking connect gets room in the backlog in its turn, so a flood cannot starve it. */
    struct timeval timeout = {.tv_usec = BACKLOG_TIMEOUT / MICROSECOND};
    if (setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0 ||
        connect(socket, (struct sockaddr *)&address, length) != 0)
        return socket_close_with(socket, errno == EINTR ? EAGAIN : errno);
    return only_own_user(socket);
}

FILE *socket_list_open(void) {
    return fopen("/proc/net/unix", "re");
}

bool socket_list_next(FILE *list, const char *prefix, char name[SOCKET_NAME_BYTES]) {
    static const char listens[] = " 00010000 ";
    for (char line[256]; fgets(line, sizeof line, list);) {
        const char *path = strstr(line, " @");
        if (path && strstr(line, listens) && strncmp(path + 2, prefix, strlen(prefix)) == 0) {
            snprintf(name, SOCKET_NAME_BYTES, "%.*s", (int)strcspn(path + 2, "\n"), path + 2);
            return true;
        }
    }
    return false;
}

union room_for_fd {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

bool socket_send(int socket, const void *message, size_t bytes, int fd, int64_t deadline) {
    struct iovec data = {(void *)message, bytes};
    struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};
    union room_for_fd control = {.bytes = {0}};
    if (fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
    }
    for (struct pollfd room = {.fd = socket, .events = POLLOUT};;) {
        ssize_t sent = sendmsg(socket, &packet, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent == (ssize_t)data.iov_len)
            return true;
        if (sent > 0)
            data = (struct iovec){(char *)data.iov_base + sent, data.iov_len - (size_t)sent};
        else if (errno != EAGAIN || !socket_wait(&room, 1, deadline))
            return false;
    }
}

bool socket_receive(int socket, void *message, size_t bytes, int *fd) {
    struct iovec data = {message, bytes};
    struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};
    union room_for_fd control = {.bytes = {0}};
    if (fd) {
        *fd = -1;
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_LEN(sizeof *fd);
    }
    errno = 0;
    ssize_t received = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    /* If the peer closed with unread data, the reset is reported once, before the peer's
     * messages. */
    if (received < 0 && errno == ECONNRESET)
        received = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (fd && received >= 0 && control.header.cmsg_type == SCM_RIGHTS &&
        control.header.cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    return received == (ssize_t)bytes && !(packet.msg_flags & MSG_TRUNC);
}

bool socket_is_readable(int socket) {
    return poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, 0) > 0;
}

bool socket_wait(struct pollfd *sockets, int count, int64_t deadline) {
    /* Leave out the unused entries: poll() refuses more entries than RLIMIT_NOFILE, even empty
     * ones. */
    struct pollfd open[MAX_POLLED_SOCKETS];
    nfds_t open_count = 0;
    for (int i = 0; i < count; i++)
        if (sockets[i].fd >= 0)
            open[open_count++] = sockets[i];
    for (int64_t left = 1; left > 0;) {
        left = deadline - clock_now();
        struct timespec timeout = to_timespec(MAX(left, 0));
        if (ppoll(open, open_count, &timeout, NULL) <= 0)
            continue;
        for (int i = 0, next = 0; i < count; i++)
            if (sockets[i].fd >= 0)
                sockets[i].revents = open[next++].revents;
            else
                sockets[i].revents = 0;
        return true;
    }
    return false;
}
