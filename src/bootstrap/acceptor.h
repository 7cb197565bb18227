/* A server's sockets: a Unix listener, a TCP listener, numbered clients, and connections that have
 * not yet shown the token. Anyone may connect, so the last are limited, and the oldest one makes
 * room for a new one. */
#pragma once

#include "bootstrap/message.h"
#include "net/socket.h"

#include <poll.h>

/* A zeroed acceptor counts as closed. */
struct acceptor {
    struct pollfd sockets[MAX_POLLED_SOCKETS]; /* in the order above; -1 where there is none */
    int socket_count;
    int client_count;
    unsigned accepted; /* connections so far */
};

/* The acceptor takes the listeners over. `tcp_listener` may be -1. */
void acceptor_open(struct acceptor *acceptor, int client_count, int unix_listener,
                   int tcp_listener);
void acceptor_add_tcp_listener(struct acceptor *acceptor, int listener);
bool acceptor_is_listening(const struct acceptor *acceptor);
/* Returns the place of a client's socket, which holds -1 until the owner puts a connection
 * there. */
int *acceptor_client(struct acceptor *acceptor, int client);

struct acceptor_handlers {
    /* Gets a connection whose first message has the token, and must keep or close its socket. */
    void (*on_new_client)(void *context, int socket, const struct bootstrap_message *message);
    void (*on_readable)(void *context, int client);
    void *context;
};

/* Waits until `deadline` for any socket, and serves those that are ready. Fails if the process has
 * no descriptor left for a new connection. */
ferry_result acceptor_poll(struct acceptor *acceptor, const char token[TOKEN_BYTES],
                           int64_t deadline, struct acceptor_handlers handlers);

/* Tells a connection to try again, and closes it. */
void acceptor_ask_to_retry(int socket);
/* Closes all sockets except the clients'. */
void acceptor_stop_listening(struct acceptor *acceptor);
void acceptor_close(struct acceptor *acceptor);
