/* The rendezvous through a unique id, which holds the address and the token of an id_server. */
#pragma once

#include "bootstrap/bootstrap.h"

/* `interface_variable` is as in ferry_config. */
ferry_result unique_id_create(ferry_unique_id *id, const char *interface_variable);
ferry_result rendezvous_from_id(const ferry_unique_id *id, struct rendezvous **rendezvous);
