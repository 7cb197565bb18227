/* The creation of a communicator, on the caller's thread or on one of its own. All ways to create
 * one come here, and differ only in their rendezvous. */
#pragma once

#include "comm/comm.h"

enum { STORE_HOST_BYTES = 256 };

struct creation {
    ferry_comm *comm;
    ferry_config config; /* what it points to is copied, and not to be read */
    struct rank_map rank_map;
    char store_host[STORE_HOST_BYTES], interface_variable[64];
    struct bootstrap bootstrap;
    /* For a split, which learns its members only from a collective of the parent. The function
     * waits for that, and calls creation_set_members. */
    ferry_result (*wait_for_members)(struct creation *creation);
    bool has_told_of_long_wait;
};

/* Takes the rendezvous over, also if it fails. */
ferry_result creation_allocate(struct rendezvous *rendezvous, const ferry_config *config,
                               struct creation **creation);
/* `global_ranks` may be NULL. This also reads the settings, and starts the timeout. */
void creation_set_members(struct creation *creation, int rank, int size, const int *global_ranks);
/* Gives a failure if the creation has been aborted, or if this rank cannot start. */
ferry_result creation_check(const struct creation *creation);

/* These three free the creation. */
ferry_result creation_run(struct creation *creation, ferry_comm **comm);
/* Gives the handle at once. */
ferry_result creation_start(struct creation *creation, ferry_comm **comm);
/* For one that has not been given members. */
void creation_cancel(struct creation *creation);
