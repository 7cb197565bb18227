/* Start-up: the ranks meet at rank 0's socket, and leave with the same arena or the same error.
 *
 *   each rank -> rank 0   who it is, and the token
 *   rank 0 -> each rank   the arena, once all have come
 *   each rank -> rank 0   that it has mapped it
 *   rank 0 -> each rank   that all have
 *
 * Any of these may carry a failure instead, which rank 0 passes on to everyone. */
#pragma once

#include "arena/arena.h"
#include "arena/socket.h"
#include "base/random.h"

/* How long a rank that cannot start stays, to tell those who come a little later. */
#define FAILED_START_LINGER SECOND

struct address {
    char name[SOCKET_NAME_BYTES];
    char token[TOKEN_BYTES];
};

ferry_result address_make_random(struct address *address);

struct meeting {
    int rank, size;
    const struct group *group;
    struct address address;
    bool address_is_a_guess; /* so not worth queuing at */
    int64_t timeout;
    int64_t deadline;
    struct terms terms; /* this rank's wishes */
    /* A rank that has failed already still comes, to tell the others its latest error. */
    ferry_result failure;
    /* Rank 0 calls it, if given, when all have come and before any can leave. */
    ferry_result (*all_came)(void *store);
    /* Instead, if it fails first. For ranks that come when it has left. */
    void (*gave_up)(const struct meeting *meeting, const char *message);
    void *store;
    /* Called at intervals while this rank waits for `missing`. A failure ends the wait, and `gone`
     * then has the ranks that will never come. */
    ferry_result (*look_around)(const struct meeting *meeting, uint64_t missing, uint64_t *gone);
};

/* For rank 0. Closes the listener. */
ferry_result meeting_host(struct meeting *meeting, int listener, struct arena *arena);

/* For the others. With FERRY_PENDING, `absence` is ECONNREFUSED if nobody listens at the address,
 * EACCES if another user does, and EAGAIN if the listener is too busy just now. */
ferry_result meeting_join(const struct meeting *meeting, struct arena *arena, int *absence);
