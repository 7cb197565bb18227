/* Where a process shows its communicators to `ferry status`: one memfd, which only its user can
 * open, through /proc. It holds no tensor data and no token, and is there during start-up too. */
#pragma once

#include "arena/journal.h"

#include <stdatomic.h>

/* The memfd's name is this and the build id, as only that build knows its layout. */
#define BOARD_PREFIX "ferry-board-"
enum { BOARD_NOTICES = 1024 };

enum notice_state { NOTICE_FREE, NOTICE_STARTING, NOTICE_OPEN, NOTICE_FAILED };

struct notice {
    _Alignas(128) _Atomic uint32_t state; /* set after what goes with it */
    int32_t rank;
    uint64_t
        group_id; /* the same on all its ranks on this host; 0 while rank 0 has not been found */
    struct group group;
    struct ranks elsewhere; /* on other hosts */
    struct journal journal;
    char failure[MESSAGE_BYTES];
};

struct board {
    _Atomic uint32_t notices_ever_used;
    struct notice notices[BOARD_NOTICES];
};

/* Once the board is full, the notice lies in private memory. */
ferry_result board_post(const struct group *group, int rank, struct notice **notice);
void board_remove(struct notice *notice);

void board_forget_after_fork(void);
