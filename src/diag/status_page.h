/* Where a process shows its communicators to `ferry status`: one memfd, which only its user can
 * open, through /proc. It holds no tensor data and no token, and is there during start-up too. */
#pragma once

#include "diag/recorder.h"

#include <stdatomic.h>

/* The memfd's name is this and the build id, as only that build knows its layout. */
#define STATUS_PAGE_PREFIX "ferry-board-"
enum { STATUS_ENTRIES = 1024 };

enum status_entry_state { STATUS_FREE, STATUS_STARTING, STATUS_OPEN, STATUS_FAILED };

struct status_entry {
    _Alignas(128) _Atomic uint32_t state; /* set after what goes with it */
    int32_t rank;
    uint64_t
        group_id; /* the same on all its ranks on this host; 0 while rank 0 has not been found */
    struct rank_map rank_map;
    struct ranks elsewhere; /* on other hosts */
    struct flight_record flight_record;
    char failure[MESSAGE_BYTES];
};

struct status_page {
    _Atomic uint32_t entries_ever_used;
    struct status_entry entries[STATUS_ENTRIES];
};

/* Once the status page is full, the status entry lies in private memory. */
ferry_result status_entry_add(const struct rank_map *rank_map, int rank,
                              struct status_entry **status_entry);
void status_entry_remove(struct status_entry *status_entry);

void status_page_forget_after_fork(void);
