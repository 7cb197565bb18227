/* Unix sockets in the abstract namespace, which leave no file behind, and messages of a fixed
 * length over those or over TCP. */
#pragma once

#include "base/error.h"

#include <stdio.h>

enum { SOCKET_NAME_BYTES = 96 };
/* The bootstrap's root polls its clients, two listeners, and connections that have not yet shown
 * the token. */
enum { MAX_UNAUTHENTICATED = 64, MAX_POLLED_SOCKETS = FERRY_MAX_RANKS + 2 + MAX_UNAUTHENTICATED };

/* Leaves errno set if it fails. */
ferry_result socket_listen(const char *name, int *listener);
/* These give -1 with errno set: EACCES if the other end belongs to another user, EAGAIN if it is
 * too busy. */
int socket_accept(int listener);
int socket_connect(const char *name, bool may_queue);

/* Of the process that connected. 0 if that is outside this PID namespace. */
int socket_peer_pid(int socket);

/* The names of all listening sockets, where /proc has them. */
FILE *socket_list_open(void);
bool socket_list_next(FILE *list, const char *prefix, char name[SOCKET_NAME_BYTES]);

/* `fd` travels along unless it is -1. Waits for room until `deadline`, which may be 0. */
bool socket_send(int socket, const void *message, size_t bytes, int fd, int64_t deadline);
/* Whether a message of just that length came; if not, errno is 0 or the cause. If `fd` is given, it
 * gets what came along, or -1. */
bool socket_receive(int socket, void *message, size_t bytes, int *fd);

/* Sets errno, and gives -1. */
int socket_close_with(int socket, int error);
/* Closes it unless it is -1, which it then is. */
void socket_close(int *socket);
/* The same for a listener. A new child that has not yet closed its copy stops listening too. */
void socket_close_listener(int *listener);

/* Whether there is something to read now, or an error. */
bool socket_is_readable(int socket);
/* poll() that goes on after a signal, for up to MAX_POLLED_SOCKETS. False at the deadline, before
 * which it looks at least once. */
struct pollfd;
bool socket_wait(struct pollfd *sockets, int count, int64_t deadline);
