#include "arena/socket.h"

#include "base/numbers.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int open_socket(const char *name, struct sockaddr_un *address, socklen_t *length) {
    size_t name_length = strnlen(name, SOCKET_NAME_BYTES);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, name_length);
    *length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + name_length);
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static int close_with(int socket, int error) {
    close(socket);
    errno = error;
    return -1;
}

static int only_own_user(int socket) {
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != geteuid())
        return close_with(socket, EACCES);
    return socket;
}

ferry_result socket_listen(const char *name, int *listener) {
    struct sockaddr_un address;
    socklen_t length;
    *listener = open_socket(name, &address, &length);
    if (*listener >= 0 && (bind(*listener, (struct sockaddr *)&address, length) != 0 ||
                           listen(*listener, 2 * FERRY_MAX_RANKS) != 0))
        *listener = close_with(*listener, errno);
    if (*listener >= 0)
        return FERRY_OK;
    if (errno == EADDRINUSE)
        return fail(FERRY_SYSTEM_ERROR, "another job is starting with the same MASTER_PORT");
    return fail_system("cannot listen for the other ranks");
}

int socket_accept(int listener) {
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    return socket < 0 ? -1 : only_own_user(socket);
}

int socket_connect(const char *name) {
    struct sockaddr_un address;
    socklen_t length;
    int socket = open_socket(name, &address, &length);
    if (socket < 0)
        return -1;
    if (connect(socket, (struct sockaddr *)&address, length) != 0)
        return close_with(socket, errno);
    return only_own_user(socket);
}

union room_for_fd {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

bool socket_send(int socket, const void *message, size_t bytes, int fd) {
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
    return sendmsg(socket, &packet, MSG_NOSIGNAL) == (ssize_t)bytes;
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
    ssize_t received = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    /* A peer that closed without reading is reported once, ahead of what it sent. */
    if (received < 0 && errno == ECONNRESET)
        received = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    if (fd && received >= 0 && control.header.cmsg_type == SCM_RIGHTS &&
        control.header.cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    return received == (ssize_t)bytes && !(packet.msg_flags & MSG_TRUNC);
}

bool socket_wait(struct pollfd *sockets, int count, int64_t deadline) {
    for (int64_t left; (left = deadline - clock_now()) > 0;) {
        struct timespec timeout = to_timespec(left);
        if (ppoll(sockets, (nfds_t)count, &timeout, NULL) > 0)
            return true;
    }
    return false;
}
