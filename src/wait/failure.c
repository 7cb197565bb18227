#include "wait/failure.h"

#include "diag/blame.h"
#include "diag/status_page.h"
#include "shm/doorbell.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The message is complete before this rank claims to be first, so a rank that dies here leaves
 * nothing half written. Returns whether it was first. */
static bool publish(struct arena *arena, ferry_result result, const char *message) {
    struct rank_block *own = arena_own_block(arena);
    atomic_store(&own->failure, result);
    snprintf(own->failure_message, sizeof own->failure_message, "%s", message);
    uint32_t first = 0, own_number = (uint32_t)arena->rank + 1;
    bool is_first =
        atomic_compare_exchange_strong(&arena->globals->first_to_fail, &first, own_number);
    arena_note_failure(arena, is_first ? own_number : first);
    arena_ring_all(arena);
    return is_first;
}

/* Only a host's first rank to fail prints. It lists the ranks' calls before they see the failure.
 */
static void publish_and_print(struct arena *arena, ferry_result result, const char *message) {
    bool prints = result != FERRY_ABORTED;
    char *listing = prints ? blame_list_calls(arena) : NULL;
    if (publish(arena, result, message) && prints)
        fprintf(stderr, "ferry: %s\n%s", message, listing ? listing : "");
    free(listing);
}

static bool is_first_to_fail(struct arena *arena) {
    return !arena_has_failed(arena) && !atomic_exchange(&arena->is_failing, true);
}

static void fail_first(struct arena *arena, ferry_result result) {
    struct text message = {0};
    text_add(&message, "%s", ferry_last_error());
    text_add_subgroup(&message, arena->rank_map);
    /* Tell other hosts first. A rank that sees the failure here may end at once, and they would
     * blame that rank. */
    if (arena->tell_hosts)
        arena->tell_hosts(arena->tell_context, result, message.string);
    publish_and_print(arena, result, message.string);
}

void arena_fail(struct arena *arena, ferry_result result) {
    if (is_first_to_fail(arena))
        fail_first(arena, result);
    /* Another of this rank's threads may be publishing its own failure. */
    while (!arena_has_failed(arena))
        sched_yield();
}

void arena_adopt_failure(struct arena *arena, ferry_result result, const char *message) {
    if (is_first_to_fail(arena))
        publish_and_print(arena, result, message);
}

ferry_result arena_fail_here(struct arena *arena, ferry_result result) {
    arena_fail(arena, fail(result, "on rank %d, %s", arena_global_rank(arena), ferry_last_error()));
    return arena_failure(arena);
}

static const struct rank_block *block_of_first(const struct arena *arena) {
    return &arena->blocks[MIN(atomic_load(&arena->first_to_fail), (uint32_t)arena->size) - 1];
}

void arena_note_failure(struct arena *arena, uint32_t first_to_fail) {
    uint32_t nobody = 0;
    if (!atomic_compare_exchange_strong(&arena->first_to_fail, &nobody, first_to_fail))
        return;
    memcpy(arena->status_entry->failure, block_of_first(arena)->failure_message, MESSAGE_BYTES - 1);
    atomic_store(&arena->status_entry->state, STATUS_FAILED);
}

ferry_result arena_failure(struct arena *arena) {
    if (!arena_has_failed(arena))
        return FERRY_OK;
    const struct rank_block *block = block_of_first(arena);
    int32_t result = atomic_load(&block->failure);
    if (!is_failure(result))
        return fail(FERRY_CORRUPTED, "something has overwritten the arena's record of failures");
    return fail(result, "%.*s", MESSAGE_BYTES - 1, block->failure_message);
}
