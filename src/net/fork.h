/* Sockets that a forked child closes. The child's copy would keep a connection open, or take
 * connections that nobody serves, and so hide the parent's death. Linux has no O_CLOFORK. */
#pragma once

/* These work like socket() and accept4(), with SOCK_CLOEXEC. A plain close() ends the socket. */
int open_private_socket(int domain, int type);
/* The listener must be nonblocking, and the new socket is too. */
int accept_private_socket(int listener);
