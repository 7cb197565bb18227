/* Puts each of a communicator's remotes on a link. Of two ranks, the higher one asks to attach, on
 * a link that their processes have already, or else on a new one. */
#pragma once

#include "net/state.h"

/* The caller must not hold the network's lock. */
ferry_result connect_remotes(struct net *net, const struct net_peers *peers);
