/* A server's sockets: a Unix listener, a TCP listener, numbered clients, and connections that have
 * not yet shown the token. Anyone may connect, so the last are limited, and the oldest one makes
 * room for a new one. */
#pragma once

#include "bootstrap/conn.h"
#include "net/socket.h"

/* A zeroed acceptor counts as closed. */
struct acceptor {
    struct conn conns[MAX_POLLED_SOCKETS]; /* in the order above */
    int conn_count;
    int client_count;
    unsigned accepted; /* connections so far */
};

/* The acceptor takes the listeners over. `tcp_listener` may be -1. */
void acceptor_open(struct acceptor *acceptor, int client_count, int unix_listener,
                   int tcp_listener);
void acceptor_add_tcp_listener(struct acceptor *acceptor, int listener);
bool acceptor_is_listening(const struct acceptor *acceptor);
/* Returns the place of a client's connection, which is empty until the owner puts one there. */
struct conn *acceptor_client(struct acceptor *acceptor, int client);

struct acceptor_handlers {
    /* Gets a connection whose first message has the token, and must keep or close it. */
    void (*on_new_client)(void *context, struct conn conn, const struct bootstrap_message *message);
    /* `message` is NULL if the connection has ended, and errno then is as after conn_receive. */
    void (*on_message)(void *context, int client, const struct bootstrap_message *message);
    void *context;
    /* If not NULL, reads what a TCP client sends before TLS. Returns false to reset the client. */
    bool (*on_greeting)(void *context, int socket);
};

/* Waits until `deadline` for any socket, and serves those that are ready. Fails if the process
 * cannot take a new connection. */
ferry_result acceptor_poll(struct acceptor *acceptor, const struct tls_key *key, int64_t deadline,
                           struct acceptor_handlers handlers);

/* Tells a connection to try again, and closes it. */
void acceptor_ask_to_retry(struct conn *conn);
/* Closes all sockets except the clients'. */
void acceptor_stop_listening(struct acceptor *acceptor);
void acceptor_close(struct acceptor *acceptor);
