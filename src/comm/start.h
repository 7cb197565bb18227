/* What the ways of making a communicator share. They differ in how ranks learn the address. */
#pragma once

#include "arena/meeting.h"
#include "comm/comm.h"

struct start {
    struct meeting meeting;
    struct group group;
    ferry_config config;
    bool fails_with_parent;
    struct endpoint *endpoint; /* NULL if `meeting.failure` is set */
    char failure_message[MESSAGE_BYTES];
    int absence; /* why start_join last gave FERRY_PENDING: see meeting_join */
};

/* If this rank cannot start, it still goes to the meeting, briefly, to tell the others. */
void start_begin(struct start *start, int rank, int size, const ferry_config *config);

ferry_result start_host(struct start *start, int listener);
/* FERRY_PENDING if rank 0 is not there. */
ferry_result start_join(struct start *start);
/* A pause before looking for rank 0 again, or the error if that would be in vain. */
ferry_result start_pause(const struct start *start);
/* The error for when rank 0 has stopped listening. */
ferry_result start_fail_without_host(const struct start *start);

/* Gives the communicator, or cleans up. */
ferry_result start_end(struct start *start, ferry_result result, ferry_comm **comm);
