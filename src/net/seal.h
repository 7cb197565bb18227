/* Protects the frames that go one way on a data connection. Each ends in a tag that covers its
 * bytes and its number, so a frame that is changed, repeated or follows a lost one does not pass.
 * With encryption that is AES-128-GCM, under keys from the TLS session beside it. Without, it is
 * CRC32C.
 */
#pragma once

#include "net/tls.h"

enum { TAG_BYTES = 16 };
/* A key serves at most 16 GiB, far below the limit that TLS sets for this cipher. */
enum { FRAMES_PER_KEY = 1 << 18 };

/* The owner sets the first three members, and zeroes the rest. */
struct seal {
    struct tls *tls; /* NULL without encryption */
    bool is_from_client;
    bool is_outgoing;
    uint64_t frames; /* so far */
    struct evp_cipher_ctx_st *cipher;
};

/* An outgoing seal encrypts the frame in place and appends its tag, and fails only if OpenSSL does.
 * An incoming one decrypts it, and returns whether it is the next that the peer has sent. `bytes`
 * leaves out the tag. */
bool seal_apply(struct seal *seal, char *frame, size_t bytes);
void seal_free(struct seal *seal);
