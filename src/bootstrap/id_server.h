/* The thread behind a unique id. It is a small key-value store, through which the ranks find their
 * root, so the process that made the id need not be a rank. */
#pragma once

#include "bootstrap/address.h"

/* Starts a server that ends at STORE_CLOSE, or once it has had no client for `idle_timeout`. It
 * takes the listeners over, also if it fails. `tcp_listener` may be -1. */
ferry_result id_server_start(const char token[TOKEN_BYTES], int unix_listener, int tcp_listener,
                             int64_t idle_timeout);
