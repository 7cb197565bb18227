/* TLS 1.3 on a TCP socket. There are no certificates: both ends prove a pre-shared key, and agree
 * on fresh keys by Diffie-Hellman. Each message is one record. No call blocks. */
#pragma once

#include "base/random.h"

struct tls;

/* The pre-shared key. Both tokens are padded with zeros, and the second may be empty. */
struct tls_key {
    char token[TOKEN_BYTES], second_token[TOKEN_BYTES];
};

/* The socket stays the caller's. */
ferry_result tls_open(int socket, bool is_client, const struct tls_key *key, struct tls **tls);
/* Frees the session unless it is NULL, and sets it to NULL. */
void tls_close(struct tls **tls);

/* Where these four return false, errno is:
 *   EAGAIN        if they must be called again,
 *   0             if the peer has closed the connection,
 *   EKEYREJECTED  if the handshake has failed, as it does for another key,
 *   EBADMSG       if a record was changed on its way, or has another length,
 * or else the socket's error. */
bool tls_handshake(struct tls *tls);
/* Goes on with the handshake first, if need be. */
bool tls_receive(struct tls *tls, void *message, size_t bytes);
/* Comes after the handshake. What the socket does not take stays in a queue, for tls_flush. */
bool tls_send(struct tls *tls, const void *message, size_t bytes);
bool tls_flush(struct tls *tls);

/* Returns true once a server has answered the client's first message, which only the key's holder
 * can have made. It could be a copy of an earlier one, so this serves only to sort out a flood. */
bool tls_has_answered(const struct tls *tls);

/* Derives a secret that only the session's two ends have, and that differs by label and number. */
bool tls_export(struct tls *tls, const char *label, uint64_t number, void *secret, size_t bytes);
