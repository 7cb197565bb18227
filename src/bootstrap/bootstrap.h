/* Start-up: ranks meet at the socket of the lowest, the chair, and talk in rounds. In a round, each
 * guest sends the chair a note, and the chair answers once it has them all. Any note may carry a
 * failure instead, which the chair passes on to everyone, and which ends the meeting. */
#pragma once

#include "base/group.h"
#include "base/numbers.h"
#include "base/random.h"
#include "net/ip.h"
#include "net/socket.h"

#include <poll.h>

/* How long a rank that cannot start stays, to tell those who come a little later. */
#define FAILED_START_LINGER SECOND

struct address {
    char name[SOCKET_NAME_BYTES];
    char token[TOKEN_BYTES];
};

ferry_result address_make_random(struct address *address);

/* The chair's part of a meeting. */
struct hall {
    /* The ranks by number, with the listener in the chair's place; the door; and the strangers. */
    struct pollfd sockets[MOST_SOCKETS];
    int socket_count;
    unsigned accepted;
    int64_t next_look;
    struct ranks missing; /* in this round */
};

struct meeting {
    int rank, size;
    const struct group *group;
    struct ranks members;
    struct address address;
    const char *token_advice;   /* for a guest that may have been refused; may be NULL */
    const char *absence_advice; /* for ranks that never come; may be NULL */
    bool address_is_a_guess;    /* so not worth queuing at */
    int64_t timeout;
    int64_t deadline;
    /* Called at intervals while this rank waits for `missing`. A failure ends the wait, and `gone`
     * then has the ranks that will never come. */
    ferry_result (*look_around)(struct meeting *meeting, struct ranks missing, struct ranks *gone);
    /* The chair calls it, if given, when all have come and before any can leave. */
    ferry_result (*all_came)(struct meeting *meeting);
    /* Instead, if it fails first. For ranks that come when it has left. */
    void (*gave_up)(struct meeting *meeting, const char *message);
    void *context; /* for `look_around` */

    int rounds;
    ferry_result result; /* the first failure */
    char message[MESSAGE_BYTES];
    struct hall hall;
    int socket;    /* a guest's */
    union ip door; /* that it came in by, if over the network */
    /* Why it last got FERRY_PENDING: ECONNREFUSED if nobody listens, EACCES if another user does,
     * EAGAIN if the chair is too busy just now, or what else kept it from a door. */
    int absence;
};

static inline int meeting_chair(const struct meeting *meeting) {
    return lowest_rank(meeting->members);
}

/* For the chair. The meeting takes the sockets over; a door is a TCP listener. */
void meeting_open(struct meeting *meeting, int listener);
void meeting_add_door(struct meeting *meeting, int door);
/* For a guest: at `door`, or with NULL at the address. FERRY_PENDING if the chair is not there. */
ferry_result meeting_knock(struct meeting *meeting, const union ip *door);
/* After those have succeeded. */
void meeting_close(struct meeting *meeting);

/* What a round spreads. Either part may be left out. */
struct agenda {
    /* Each rank gives its own entry, and gets everyone's, which may hold anything. */
    void *entries;
    size_t entry_bytes;
    /* The chair's goes to guests on its host, who get -1 if they have no room for it. */
    int *fd;
};

/* With a failure of its `own`, a rank passes on its latest error. A guest's first round gives
 * FERRY_PENDING if it must knock again. */
ferry_result meeting_round(struct meeting *meeting, ferry_result own, struct agenda agenda);
/* Whether another rank has failed, without waiting. The next round must have no entries. */
ferry_result meeting_look(struct meeting *meeting);

/* Says in the latest error, if `result` is one, that it is this rank's. */
ferry_result meeting_blame_self(const struct meeting *meeting, ferry_result result);
ferry_result meeting_fail_late(const struct meeting *meeting, struct ranks missing);
