/* The thread behind a unique id. It is a small key-value store, through which the ranks find their
 * root, so the process that made the id need not be a rank. */
#pragma once

#include "bootstrap/address.h"

#define MIXED_ADVICE "one communicator cannot mix the two, so start all ranks under `ferry run`"

/* What a client that has the id sends first over TCP, in the clear. Both are random, so a stranger
 * can neither pass for NCCL nor make the server load OpenSSL. */
struct id_greetings {
    uint64_t from_nccl;  /* from NVIDIA's library, which makes the server fail every rank */
    uint32_t from_ferry; /* TLS follows */
};

/* Starts a server that ends at STORE_CLOSE, or once it has had no client for `idle_timeout`. It
 * takes the listeners over, also if it fails. `tcp_listener` may be -1. */
ferry_result id_server_start(const char token[TOKEN_BYTES], struct id_greetings greetings,
                             int unix_listener, int tcp_listener, int64_t idle_timeout);
