/* What the ways of making a communicator share. They differ in how ranks learn the address. */
#pragma once

#include "api/call.h"
#include "bootstrap/bootstrap.h"

struct start {
    struct meeting meeting;
    struct group group;
    ferry_config config;
    bool fails_with_parent;
    /* If given, every rank calls it before the last exchange, and a failure reaches them all. */
    ferry_result (*last_check)(struct start *start);
    struct endpoint *endpoint; /* NULL after a `failure` */
    ferry_result failure;
    char failure_message[MESSAGE_BYTES];
};

/* If this rank cannot start, it still goes to the meeting, briefly, to tell the others. */
void start_begin(struct start *start, int rank, int size, const ferry_config *config);

/* The same for processes that share cores, and for those that can share an arena. */
uint64_t start_machine_id(void);
uint64_t start_host_id(void);
/* This rank's address for other hosts. `peer` is where one of them is, and may be NULL. */
ferry_result start_choose_ip(const struct start *start, const union ip *peer, union ip *own);
/* The meeting's `look_around`, unless a caller has more to look at. */
ferry_result start_look_around(struct meeting *meeting, struct ranks missing, struct ranks *gone);

/* For rank 0. Closes the listener, and the door, which may be -1. */
ferry_result start_chair(struct start *start, int listener, int door);
/* For the others: see meeting_knock. */
ferry_result start_join(struct start *start, const union ip *door);
/* A pause before looking for rank 0 again, or the error if that would be in vain. */
ferry_result start_pause(const struct start *start);
/* The error for when rank 0 has stopped listening, or its door is out of reach. */
ferry_result start_fail_without_chair(const struct start *start);

/* Gives the communicator, or cleans up. */
ferry_result start_end(struct start *start, ferry_result result, ferry_comm **comm);
