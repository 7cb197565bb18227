/* TCP connections, for start-up and for lifelines. No call blocks. */
#pragma once

#include "net/ip.h"

/* After so long with no answer from the other kernel, a connection fails with ETIMEDOUT or the
 * like. A process that is merely stopped still has its kernel answer. */
enum { TCP_SILENCE_SECONDS = 8 };

/* On all interfaces if `ip` has only a port. Port 0 is replaced by the one that was chosen.
 * Connections are held back until they send something. */
ferry_result tcp_listen(union ip *ip, int *listener);

/* Binds a socket to a free port of `ip`, and stores that port in `ip`. The socket accepts nothing,
 * and keeps the port from other users until it is closed. */
ferry_result tcp_reserve_port(union ip *ip, int *reservation);
ferry_result tcp_listen_at_reserved_port(union ip ip, int *listener);

/* For a listener that a library has opened at that address, if there is one: holds connections back
 * in the same way, and cuts reads from them short, so that a silent client cannot block the
 * library. */
void tcp_guard_listener(const union ip *ip);

/* These give -1 with errno set. The socket polls as readable once `message_bytes` have come. */
int tcp_accept(int listener, size_t message_bytes);
/* It polls as writable once the attempt is over. */
int tcp_connect(const union ip *ip, size_t message_bytes);

/* The errno of an attempt that is over. */
int tcp_outcome(int socket);
/* Whether the other kernel has all that was sent, or never will. */
bool tcp_is_flushed(int socket);
/* Lets the other end see that at once. */
void tcp_acknowledge(int socket);
