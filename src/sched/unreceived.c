#include "sched/unreceived.h"

#include "wait/failure.h"

#include <inttypes.h>

static void report_pair(const struct arena *arena, int sender, int receiver) {
    struct pair *pair = arena_pair(arena, sender, receiver, CHANNEL_PLAIN);
    uint32_t received = atomic_load(&pair->received);
    if (atomic_load(&pair->sent) == received)
        return;
    struct message_header header = pair->headers[received % PAIR_SLOT_COUNT];
    struct text text = {0};
    text_add(&text, "rank %d left without receiving all that rank %d sent",
             global_rank(arena->rank_map, receiver), global_rank(arena->rank_map, sender));
    if (arena->rank_map->is_part) {
        text_add(&text, " in ");
        text_add_comm(&text, arena->rank_map);
    }
    if (header.dtype < DTYPE_COUNT)
        text_add(&text, "; the first such message has %" PRIu64 " %s",
                 header.bytes / dtype_size(header.dtype), dtype_name(header.dtype));
    log_line("warning: %s", text.string);
}

/* A rank that died on another host may have received more than this one has heard of. */
static bool receives_no_more(const struct arena *arena, int rank) {
    return arena_has_departed(arena, rank) && (topology_is_here(&arena->topology, rank) ||
                                               arena_rank_state(arena, rank) != RANK_ACTIVE);
}

void report_unreceived(struct arena *arena) {
    if (arena_has_failed(arena))
        return;
    for (int peer = 0; peer < arena->size; peer++) {
        report_pair(arena, peer, arena->rank);
        if (peer != arena->rank && receives_no_more(arena, peer))
            report_pair(arena, arena->rank, peer);
    }
}
