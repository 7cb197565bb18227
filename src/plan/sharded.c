/* The sharded algorithm, for all-reduce and reduce on one host: each rank reduces one shard of
 * every chunk, for all ranks. */
#include "plan/chunk.h"

/* Results overwrite inputs, which saves memory and cache. For a device they all go into one slot,
 * so that one copy fetches them. On the host each overwrites the next rank's input, so that a cache
 * line travels back the way that it came. */
static int result_holder(const struct chunk *chunk, int summing_rank) {
    const struct plan *plan = chunk->plan;
    return (int)((plan->descriptor.on_device ? chunk->number : summing_rank + 1) % plan->size);
}

static void fetch_result(const struct chunk *chunk, int summing_rank) {
    struct shard shard = shard_of(chunk, summing_rank, chunk->plan->size);
    add_copy(chunk, user(chunk, REGION_RECV, chunk->plan->rank, shard.offset),
             staged(chunk, result_holder(chunk, summing_rank), shard.offset), shard.bytes);
}

static void sharded_upload(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    size_t total = slice_of(chunk, plan->descriptor.bytes);
    struct shard kept = plan->descriptor.on_device ? (struct shard){total, 0}
                                                   : shard_of(chunk, plan->rank, plan->size);
    size_t rest = kept.offset + kept.bytes;
    add_copy(chunk, staged(chunk, plan->rank, 0), user(chunk, REGION_SEND, plan->rank, 0),
             kept.offset);
    add_copy(chunk, staged(chunk, plan->rank, rest), user(chunk, REGION_SEND, plan->rank, rest),
             total - rest);
}

static void sharded_reduce(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    struct shard shard = shard_of(chunk, plan->rank, plan->size);
    add_reduction(chunk, STEP_REDUCE, staged(chunk, result_holder(chunk, plan->rank), shard.offset),
                  shard.offset, user(chunk, REGION_SEND, plan->rank, shard.offset), shard.bytes);
    if (!plan->descriptor.on_device && plan->blocks.from[plan->rank])
        fetch_result(chunk, plan->rank);
}

static void sharded_download(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (plan->descriptor.on_device) {
        add_copy(chunk, user(chunk, REGION_RECV, plan->rank, 0),
                 staged(chunk, result_holder(chunk, 0), 0),
                 slice_of(chunk, plan->descriptor.bytes));
        return;
    }
    for (int turn = 1; turn < plan->size; turn++)
        fetch_result(chunk, (plan->rank + turn) % plan->size);
}

static bool sharded_supports(const struct plan *plan, uint64_t longest) {
    (void)longest;
    return plan->topology->hosts == 1;
}

static void sharded_steps(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (chunk->stage == STAGE_UP) {
        await_free_slot(chunk);
        sharded_upload(chunk);
    } else if (chunk->stage == STAGE_SUM) {
        await_stage(chunk, STAGE_UP, plan->topology->everyone);
        sharded_reduce(chunk);
    } else if (slice_of(chunk, plan->blocks.from[plan->rank])) {
        await_stage(chunk, STAGE_SUM, plan->topology->everyone);
        sharded_download(chunk);
    } else {
        await_stage(chunk, STAGE_SUM, only_rank(plan->rank));
    }
    end_chunk(chunk);
}

const struct algorithm sharded_algorithm = {KIND_BIT(KIND_ALL_REDUCE) | KIND_BIT(KIND_REDUCE),
                                            sharded_supports, cut_collective, open_collective,
                                            sharded_steps};
