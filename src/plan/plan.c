#include "plan/plan.h"

#include "plan/multi_host.h"

/* An op takes the first algorithm that supports it. */
static const struct algorithm *const algorithms[] = {
    &send_algorithm,    &recv_algorithm,       &inline_algorithm,
    &kernel_algorithm,  &direct_algorithm,     &sharded_algorithm,
    &multi_host_reduce, &multi_host_broadcast, &multi_host_exchange,
};

void plan_set_lengths(struct plan *plan, const uint64_t *lengths) {
    struct descriptor *call = &plan->descriptor;
    enum kind kind = call->kind;
    bool gives = !kind_starts_at_root(kind) || plan->rank == call->root;
    bool gets = !kind_ends_at_root(kind) || plan->rank == call->root;
    bool uneven = false;
    call->bytes = 0;
    for (int peer = 0; peer < plan->size; peer++) {
        bool peer_gives = !kind_starts_at_root(kind) || peer == call->root;
        bool peer_gets = !kind_ends_at_root(kind) || peer == call->root;
        /* A block has its receiver's length in a collective that splits, else its sender's. */
        uint64_t given = lengths[kind_splits(kind) ? peer : plan->rank];
        uint64_t got = lengths[kind_splits(kind) ? plan->rank : peer];
        plan->blocks.to[peer] = gives && peer_gets ? given : 0;
        plan->blocks.from[peer] = gets && peer_gives ? got : 0;
        call->bytes = MAX(call->bytes, lengths[peer]);
        uneven |= lengths[peer] != lengths[0];
    }
    /* An even all-to-all may meet ranks that spell the same lengths out. */
    call->has_blocks = uneven || kind == KIND_ALL_TO_ALL;
}

void plan_leave_open(struct plan *plan) {
    struct descriptor *call = &plan->descriptor;
    call->has_blocks = call->open_ended = true;
    call->bytes = 0;
    for (int peer = 0; peer < plan->size; peer++)
        call->bytes = MAX(call->bytes, MAX(plan->blocks.to[peer], plan->blocks.from[peer]));
}

void plan_cut(struct plan *plan, uint64_t longest) {
    const struct algorithm *const *algorithm = algorithms;
    while (!algorithm_supports(*algorithm, plan, longest))
        algorithm++;
    plan->algorithm = *algorithm;
    plan->slice_bytes = longest;
    plan->chunks = 0;
    if (!plan->algorithm->cut)
        return;
    plan->slice_bytes = plan->algorithm->cut(plan, longest);
    /* Even an empty op has a chunk, whose signals show that the caller's stream has got this far.
     */
    plan->chunks =
        longest <= plan->slice_bytes ? 1 : (int64_t)divide_up(longest, plan->slice_bytes);
}

unsigned plan_stages(const struct plan *plan) {
    enum kind kind = plan->descriptor.kind;
    if (!kind_is_collective(kind))
        return STAGE_BIT(kind == KIND_SEND ? STAGE_UP : STAGE_DOWN) |
               (topology_is_here(plan->topology, plan->peer) ? 0 : STAGE_BIT(STAGE_OUT));
    unsigned stages = STAGE_BIT(STAGE_UP) | STAGE_BIT(STAGE_SUM);
    if (plan->descriptor.open_ended || plan->chunks)
        stages |= STAGE_BIT(STAGE_DOWN) | (plan->topology->hosts > 1 ? STAGE_BIT(STAGE_OUT) : 0);
    return stages;
}

void plan_steps(const struct plan *plan, int64_t first_chunk, struct steps *steps) {
    steps->count = 0;
    steps->number = first_chunk + MAX(steps->index, 0);
    struct chunk chunk = {plan, steps, steps->stage, steps->number, 0};
    if (steps->index == OPENING) {
        (plan->descriptor.open_ended ? open_collective : plan->algorithm->open)(&chunk);
        return;
    }
    chunk.offset = (size_t)steps->index * plan->slice_bytes;
    plan->algorithm->steps(&chunk);
}

int plan_inputs(const struct plan *plan, const struct step *step, struct input *inputs) {
    const struct topology *topology = plan->topology;
    int count = 0;
    for (int host = 0; host < topology->hosts; host++) {
        bool is_in_reach = host == topology->host || !plan->chunks;
        for (int local_rank = 0; is_in_reach && local_rank < topology_host_size(topology, host);
             local_rank++) {
            int rank = topology_member(topology, host, local_rank);
            struct place place = {step->from.region, rank, step->from.offset};
            inputs[count++] = (struct input){rank == plan->rank ? step->own : place, rank,
                                             local_rank ? ROLE_NEXT_OF_HOST : ROLE_FIRST_OF_HOST};
        }
        if (!is_in_reach && step->kind == STEP_REDUCE)
            inputs[count++] = multi_host_arrival(plan, step, host);
    }
    return count;
}

size_t plan_inline_bytes(const struct plan *plan) {
    if (plan->descriptor.has_blocks)
        return 2 * (size_t)plan->size * sizeof *plan->blocks.to;
    enum kind kind = plan->descriptor.kind;
    bool is_root = plan->rank == plan->descriptor.root;
    bool gives = is_root ? !kind_ends_at_root(kind) : !kind_starts_at_root(kind);
    return !plan->chunks && gives ? plan->slice_bytes * slices_in_slot(kind, plan->size) : 0;
}

/* Uploads lead by half the ring: far enough to keep the reductions busy, and not so far that an
 * upload waits for the download just before it. */
enum stage plan_serial_turn(const struct plan *plan, int64_t turn, int64_t *index) {
    int64_t lead = MIN((int64_t)divide_up(plan->limits->slot_count, 2), plan->chunks);
    if (turn < lead) {
        *index = turn;
        return STAGE_UP;
    }
    if (turn >= 2 * plan->chunks - lead) {
        *index = turn - plan->chunks;
        return STAGE_DOWN;
    }
    bool up = (turn - lead) % 2;
    *index = (turn - lead) / 2 + (up ? lead : 0);
    return up ? STAGE_UP : STAGE_DOWN;
}

size_t plan_max_block_bytes(const struct limits *limits, const struct topology *topology) {
    size_t least_slice = limits->host_chunk_bytes / (size_t)topology->size;
    if (topology->hosts > 1)
        least_slice = MIN(least_slice, limits->recv_buffer_bytes / multi_host_max_slices(topology));
    return least_slice << 29;
}
