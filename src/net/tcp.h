/* TCP connections, for the bootstrap and for control channels. No call blocks. */
#pragma once

#include "net/ip.h"

/* An attempt to connect fails, with ETIMEDOUT or the like, once the other kernel has been silent
 * this long. So does the connection, until tcp_endure. The kernel of a stopped process answers. */
enum { TCP_SILENCE_SECONDS = 8 };

/* Listens at `ip`, and replaces a port of 0 by a free one. A connection can be accepted only once
 * it has sent something. A failure leaves errno set. */
ferry_result tcp_listen(union ip *ip, int *listener);

/* Chooses a port of `ip` to listen at later, and stores it in `ip`. Several listeners of one user
 * may share it. Unless `reservation` is -1, it is a socket that keeps the port from other users. */
ferry_result tcp_reserve_port(union ip *ip, int *reservation);
ferry_result tcp_listen_at_reserved_port(union ip ip, int *listener);

/* Returns a library's socket with those addresses, or -1. A listener has IP_NONE as its peer. */
int tcp_find_socket(const union ip *own, const union ip *peer);
/* Keeps silent clients from blocking a library that listens at `ip`. Finds the library's listener,
 * defers its connections as tcp_listen does, and makes reads from them time out at once. */
void tcp_guard_listener(const union ip *ip);

/* tcp_accept and tcp_connect return a socket, or -1 with errno set. */
int tcp_accept(int listener);
/* Starts to connect. The socket polls as writable once the attempt has ended. */
int tcp_connect(const union ip *ip);

/* Returns the errno of a connection attempt that has ended, or 0 if it succeeded. */
int tcp_outcome(int socket);
/* Closes the socket with a reset, which the peer cannot take for the end of a process. */
void tcp_reset(int *socket);

/* Lets the connection survive an outage of `timeout`, or of 15 minutes if that is longer. */
void tcp_endure(int socket, int64_t timeout);
/* Returns how long ago the other kernel was last heard. On a socket from here that is at most a
 * second or two, unless the network or the other host is down. */
int64_t tcp_silence(int socket);
