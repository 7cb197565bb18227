/* Connects a new communicator's hosts. If a provider that Ferry has chosen by itself cannot open or
 * connect on any rank, all ranks try again on tcp. */
#pragma once

#include "comm/comm.h"
#include "net/net.h"

/* What each rank tells the others about an attempt. */
struct net_entry {
    struct net_address address;
    char failure[300];
};

struct net_setup {
    ferry_comm *comm;
    struct bootstrap *bootstrap;
    struct net_plan plan;
    bool is_chosen_by_user; /* the provider, on any rank */
    /* Both have room for every rank. */
    struct net_entry *entries;
    struct net_address *addresses;
};

/* The first comes before the arena is open, and the second after. */
ferry_result net_setup_listen(struct net_setup *setup);
ferry_result net_setup_connect(struct net_setup *setup);
