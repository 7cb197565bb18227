/* TCP connections, for the bootstrap and for control channels. No call blocks. */
#pragma once

#include "net/ip.h"

/* A connection fails, with ETIMEDOUT or the like, once the other kernel has been silent this long.
 * The kernel of a stopped process still answers. */
enum { TCP_SILENCE_SECONDS = 8 };

/* Listens at `ip`, or on all interfaces if `ip` has only a port. Port 0 is replaced by the port
 * that the kernel chose. A connection can be accepted only once it has sent something. */
ferry_result tcp_listen(union ip *ip, int *listener);

/* Binds a socket to a free port of `ip`, and stores that port in `ip`. The socket accepts nothing,
 * and keeps the port from other users until it is closed. */
ferry_result tcp_reserve_port(union ip *ip, int *reservation);
ferry_result tcp_listen_at_reserved_port(union ip ip, int *listener);

/* Keeps silent clients from blocking a library that listens at `ip`. Finds the library's listener,
 * defers its connections as tcp_listen does, and makes reads from them time out at once. */
void tcp_guard_listener(const union ip *ip);

/* tcp_accept and tcp_connect return a socket, or -1 with errno set. The socket polls as readable
 * once `message_bytes` have arrived. */
int tcp_accept(int listener, size_t message_bytes);
/* Starts to connect. The socket polls as writable once the attempt has ended. */
int tcp_connect(const union ip *ip, size_t message_bytes);

/* Returns the errno of a connection attempt that has ended, or 0 if it succeeded. */
int tcp_outcome(int socket);
/* Returns true if the other kernel has acknowledged all that was sent, or never will. */
bool tcp_is_flushed(int socket);
/* Sends a delayed ACK now, so that the peer's tcp_is_flushed turns true sooner. */
void tcp_acknowledge(int socket);
