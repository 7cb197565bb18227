/* A small send finishes before its receive is posted, so no error tells of one that never is. */
#include "base/types.h"
#include "engine/endpoint.h"

#include <inttypes.h>

static void report_pipe(const struct arena *arena, int sender, int receiver) {
    struct pipe *pipe = pipe_between(arena, sender, receiver, PIPE_PLAIN);
    uint32_t taken = atomic_load(&pipe->taken);
    if (atomic_load(&pipe->sent) == taken)
        return;
    struct message_head head = pipe->heads[taken % PIPE_SLOT_COUNT];
    struct text text = {0};
    text_add(&text, "rank %d left without receiving all that rank %d sent",
             job_rank(arena->group, receiver), job_rank(arena->group, sender));
    if (arena->group->is_part) {
        text_add(&text, " in ");
        text_add_group(&text, arena->group);
    }
    if (head.dtype < DTYPE_COUNT)
        text_add(&text, "; the first such message has %" PRIu64 " %s",
                 head.bytes / dtype_size(head.dtype), dtype_name(head.dtype));
    log_line("warning: %s", text.string);
}

/* A rank that died on another host may have taken more than this one has heard of. */
static bool takes_no_more(const struct arena *arena, int rank) {
    return arena_has_departed(arena, rank) && (spread_is_here(&arena->spread, rank) ||
                                               arena_standing(arena, rank) != STANDING_PRESENT);
}

void transfers_report_unreceived(struct endpoint *endpoint) {
    struct arena *arena = &endpoint->arena;
    if (arena_has_failed(arena))
        return;
    for (int peer = 0; peer < arena->size; peer++) {
        report_pipe(arena, peer, arena->rank);
        if (peer != arena->rank && takes_no_more(arena, peer))
            report_pipe(arena, arena->rank, peer);
    }
}
