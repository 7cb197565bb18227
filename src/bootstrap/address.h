/* Where a bootstrap's root listens, and which host a process is on. */
#pragma once

#include "base/random.h"
#include "net/ip.h"
#include "net/socket.h"

struct bootstrap_address {
    char name[SOCKET_NAME_BYTES]; /* of the root's Unix socket */
    char token[TOKEN_BYTES];      /* every message carries it */
};

/* Makes up a name and a token, and listens under that name. */
ferry_result listen_at_random_address(struct bootstrap_address *address, int *listener);

/* Returns an id that is equal for processes on one machine, which share its cores. */
uint64_t own_machine_id(void);
/* Returns an id that is equal for processes that can share an arena: those of one machine, network
 * namespace and user. */
uint64_t own_host_id(void);
