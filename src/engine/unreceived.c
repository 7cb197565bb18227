/* A small send finishes before its receive is posted, so no error tells of one that never is. */
#include "base/types.h"
#include "engine/endpoint.h"

#include <inttypes.h>

static void report_pair(const struct arena *arena, int sender, int receiver) {
    struct pair *pair = arena_pair(arena, sender, receiver, CHANNEL_PLAIN);
    uint32_t taken = atomic_load(&pair->taken);
    if (atomic_load(&pair->sent) == taken)
        return;
    struct message_header head = pair->headers[taken % PAIR_SLOT_COUNT];
    struct text text = {0};
    text_add(&text, "rank %d left without receiving all that rank %d sent",
             global_rank(arena->rank_map, receiver), global_rank(arena->rank_map, sender));
    if (arena->rank_map->is_part) {
        text_add(&text, " in ");
        text_add_comm(&text, arena->rank_map);
    }
    if (head.dtype < DTYPE_COUNT)
        text_add(&text, "; the first such message has %" PRIu64 " %s",
                 head.bytes / dtype_size(head.dtype), dtype_name(head.dtype));
    log_line("warning: %s", text.string);
}

/* A rank that died on another host may have taken more than this one has heard of. */
static bool takes_no_more(const struct arena *arena, int rank) {
    return arena_has_departed(arena, rank) && (topology_is_here(&arena->topology, rank) ||
                                               arena_rank_state(arena, rank) != RANK_ACTIVE);
}

void transfers_report_unreceived(struct endpoint *endpoint) {
    struct arena *arena = &endpoint->arena;
    if (arena_has_failed(arena))
        return;
    for (int peer = 0; peer < arena->size; peer++) {
        report_pair(arena, peer, arena->rank);
        if (peer != arena->rank && takes_no_more(arena, peer))
            report_pair(arena, arena->rank, peer);
    }
}
