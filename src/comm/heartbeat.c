#include "comm/heartbeat.h"

#include "base/thread.h"
#include "sched/notes.h"

#define INTERVAL (100 * MILLISECOND)

static atomic_bool has_started;

static void beat(struct notes *notes, void *now) {
    atomic_store(&arena_own_block(notes->context->arena)->heard_at, *(const int64_t *)now);
}

static void run_thread(void) {
    for (;; sleep_for(INTERVAL))
        notes_visit(beat, &(int64_t){clock_now()});
}

/* Without the thread, only the wording of a timeout suffers. */
void heartbeat_start_if_needed(const struct arena *arena) {
    FOR_EACH_RANK (rank, arena->topology.here)
        if (arena->blocks[rank].pid_namespace != arena_own_block(arena)->pid_namespace &&
            !atomic_exchange(&has_started, true))
            atomic_store(&has_started, thread_start("ferry-heartbeat", run_thread) == FERRY_OK);
}

void heartbeat_forget_after_fork(void) {
    atomic_store(&has_started, false);
}
