/* A connection of the bootstrap's: a Unix socket, or TLS over TCP. Both carry whole messages. */
#pragma once

#include "bootstrap/message.h"
#include "net/tls.h"

struct conn {
    int socket;           /* -1 if there is none */
    bool awaits_greeting; /* over TCP, before TLS has begun */
    struct tls *tls;
};

#define NO_CONN ((struct conn){.socket = -1})

/* Starts TLS on a TCP socket, which it takes over, also if it fails. */
ferry_result conn_secure(struct conn *conn, int socket, bool is_client, const struct tls_key *key);
/* Safe to repeat. */
void conn_close(struct conn *conn);

/* Sends the message, and on a Unix socket `fd` with it unless that is -1. Returns false only if the
 * peer has taken nothing by `deadline`. If the peer has gone, the next receive says so. */
bool conn_send(struct conn conn, const struct bootstrap_message *message, int fd, int64_t deadline);
/* Returns true if a whole message came with the token. Otherwise errno is EAGAIN if the rest is yet
 * to come, 0 after a close or a wrong token, or as in tls.h. */
bool conn_receive(struct conn conn, const char token[TOKEN_BYTES],
                  struct bootstrap_message *message, int *fd);
