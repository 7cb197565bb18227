/* Joining at an address that all ranks work out for themselves, as they do from the environment and
 * in a shrink. Another user may have taken such a socket name first. The root then adds a random
 * suffix to the name, and its clients search for that. */
#pragma once

#include "bootstrap/bootstrap.h"

/* Listens under `name`, or a suffixed one. Returns FERRY_PENDING if a process of this user already
 * listens under `name`. */
ferry_result listen_at_known_name(const char *name, int *listener);
/* Joins as a client. Tries bootstrap->address and, if it is set, `root_ip`, until the root is
 * there. */
ferry_result join_at_known_address(struct bootstrap *bootstrap, union ip root_ip);
