/* Unix sockets in the abstract namespace, which leave no file behind, and messages of a fixed
 * length over those or over TCP. */
#pragma once

#include "base/error.h"

#include <stdio.h>

enum { SOCKET_NAME_BYTES = 96 };
/* The bootstrap's root polls its clients, two listeners, and connections that have not yet shown
 * the token. */
enum { MAX_UNAUTHENTICATED = 64, MAX_POLLED_SOCKETS = FERRY_MAX_RANKS + 2 + MAX_UNAUTHENTICATED };

/* Listens under `name`. A failure leaves errno set. */
ferry_result socket_listen(const char *name, int *listener);
/* These two return a socket, or -1 with errno set: EACCES if the other end belongs to another user,
 * EAGAIN if it is too busy. With `may_queue`, a connect waits briefly for room in the backlog. */
int socket_accept(int listener);
int socket_connect(const char *name, bool may_queue);

/* Returns the pid of the process at the other end, or 0 if it is outside this PID namespace. */
int socket_peer_pid(int socket);

/* These two list the listening sockets whose names start with `prefix`. The list is NULL if /proc
 * lacks it, and is closed with fclose(). */
FILE *socket_list_open(void);
bool socket_list_next(FILE *list, const char *prefix, char name[SOCKET_NAME_BYTES]);

/* Sends a message, and with it `fd` unless that is -1. Waits for room until `deadline`, which may
 * be 0. */
bool socket_send(int socket, const void *message, size_t bytes, int fd, int64_t deadline);
/* Returns true if a message of exactly `bytes` has arrived. Otherwise errno is 0 or the cause. If
 * `fd` is not NULL, it gets the descriptor that came with the message, or -1. */
bool socket_receive(int socket, void *message, size_t bytes, int *fd);

/* Closes the socket, sets errno to `error`, and returns -1. */
int socket_close_with(int socket, int error);
/* Closes the socket unless it is -1, and sets it to -1. */
void socket_close(int *socket);
/* Works like socket_close, and also stops the copy that a newly forked child may still have. */
void socket_close_listener(int *listener);

/* Returns true if the socket has data to read, or an error. */
bool socket_is_readable(int socket);
/* Works like poll() on up to MAX_POLLED_SOCKETS, but goes on after a signal. Polls at least once,
 * and returns false at the deadline. */
struct pollfd;
bool socket_wait(struct pollfd *sockets, int count, int64_t deadline);
