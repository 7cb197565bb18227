/* The parts from which a rendezvous builds its `join`. Joining ends with the first exchange, in
 * which the root checks its clients and all ranks get each other's peer_info. */
#pragma once

#include "bootstrap/bootstrap.h"

/* Joins as rank 0. The bootstrap takes the listeners over. `tcp_listener` may be -1. */
ferry_result join_as_root(struct bootstrap *bootstrap, int unix_listener, int tcp_listener);
/* Tries once to join as a client. The arguments and FERRY_PENDING are as in client_connect. */
ferry_result join_as_client(struct bootstrap *bootstrap, const union ip *root_ip);
/* Pauses before the next attempt, or returns the error if another would be in vain. */
ferry_result join_pause(const struct bootstrap *bootstrap);
/* Returns the error for a root that has stopped listening, or is out of reach. */
ferry_result join_fail_without_root(const struct bootstrap *bootstrap);

/* Chooses this rank's address for other hosts. `peer` is on one of them, and may be none. */
ferry_result bootstrap_choose_ip(const struct bootstrap *bootstrap, union ip peer, union ip *own);

/* Allocates a rendezvous of `bytes` that starts with `base` and is otherwise zero. Returns NULL,
 * and sets the thread's message, if that fails. */
void *rendezvous_allocate(size_t bytes, struct rendezvous base);
void rendezvous_free(struct rendezvous *rendezvous);
