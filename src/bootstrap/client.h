/* A client's side of a bootstrap. */
#pragma once

#include "bootstrap/bootstrap.h"

/* Connects to `root_ip`, or with NULL to the Unix socket in bootstrap->address. Returns
 * FERRY_PENDING if the root is not there, with the reason in bootstrap->client.error. */
ferry_result client_connect(struct bootstrap *bootstrap, const union ip *root_ip);
ferry_result client_exchange(struct bootstrap *bootstrap, ferry_result own, struct payload payload);
ferry_result client_check(struct bootstrap *bootstrap);
/* Closes the connection to the root, if there is one. */
void client_close(struct bootstrap *bootstrap);
