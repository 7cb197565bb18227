/* A process shows its communicators to `ferry status` on its status page: a memfd that only its
 * user can open, through /proc. It holds no tensor data and no token, and exists during start-up.
 */
#pragma once

#include "diag/recorder.h"

#include <stdatomic.h>

/* The memfd's name is this prefix and the build id, as only that build knows the layout. The prefix
 * never changes, so that `ferry status` can tell of jobs that run another version. */
#define STATUS_PAGE_PREFIX "ferry-board-"
enum { STATUS_ENTRIES = 1024 };

enum status_entry_state { STATUS_FREE, STATUS_STARTING, STATUS_OPEN, STATUS_FAILED };

struct status_entry {
    _Alignas(128) _Atomic uint32_t state; /* stored after the fields that it makes valid */
    int32_t rank;
    uint64_t group_id; /* the same for its ranks on this host; 0 until the root has been found */
    struct rank_map rank_map;
    struct ranks elsewhere;        /* on other hosts */
    _Atomic uint32_t capabilities; /* that all ranks had in the latest collective on devices */
    struct flight_record flight_record;
    /* Only the arena has other hosts' flight records, so the rank itself follows a long wait. */
    struct remote_fault {
        int64_t found_at;
        struct ranks at_fault;
        char text[400];
    } remote_fault;
    char failure[MESSAGE_BYTES];
};

struct status_page {
    _Atomic uint32_t entries_ever_used;
    struct status_entry entries[STATUS_ENTRIES];
};

/* If the page is full, the entry lies in private memory. */
ferry_result status_entry_add(const struct rank_map *rank_map, int rank,
                              struct status_entry **entry);
void status_entry_remove(struct status_entry *entry);

void status_page_forget_after_fork(void);
