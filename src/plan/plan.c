#include "plan/plan.h"

#include "plan/across.h"

/* Up to here, one hand-over fewer to a device is worth every rank reading all the inputs. */
#define DIRECT_REDUCE_BYTES (64 * KIB)
/* Every host gets every header, so above this, chunks send less than they cost in hops. */
#define MOST_INLINE_BYTES (64 * KIB)
/* Below this, a chunk costs more in flags and driver calls than overlap gains. */
#define LEAST_DEVICE_CHUNK MIB
enum { WANTED_DEVICE_CHUNKS = 4, WANTED_HOST_CHUNKS = 8 };
/* How many chunks a device's uploads may be ahead of the slowest rank's. Where cards share a link,
 * one would otherwise fill its ring while the downloads wait for another's first chunk. */
enum { UPLOAD_LEAD = 2 };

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
        /* A block is its receiver's in a call that splits, and else its sender's. */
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

/* A block that a rank keeps needs a cell only if the CPU is to sum it. */
size_t plan_slices(enum kind kind, int size) {
    return kind_splits(kind) ? (size_t)MAX(size - !kind_reduces(kind), 1) : 1;
}

size_t plan_most_block_bytes(const struct limits *limits, const struct topology *topology) {
    size_t least_slice = limits->host_chunk_bytes / (size_t)topology->size;
    if (topology->hosts > 1)
        least_slice = MIN(least_slice, limits->recv_buffer_bytes / across_most_cells(topology));
    return least_slice << 29;
}

static bool fits_headers(const struct plan *plan, size_t total) {
    return !plan->descriptor.has_blocks && total <= plan->limits->inline_bytes &&
           (plan->topology->hosts == 1 || total * (size_t)plan->size <= MOST_INLINE_BYTES);
}

void plan_cut(struct plan *plan, uint64_t longest) {
    const struct descriptor *call = &plan->descriptor;
    const struct limits *limits = plan->limits;
    size_t cells = plan_slices(call->kind, plan->size);
    size_t total = longest * cells;
    if (!call->on_device && (!total || fits_headers(plan, total))) {
        plan->shape = SHAPE_INLINE;
        plan->slice_bytes = longest;
        plan->chunks = 0;
        return;
    }

    /* Ranks that reduce on one host all work at every stage, so small chunks overlap nothing. */
    bool overlaps = !kind_reduces(call->kind) || plan->topology->hosts > 1;
    size_t least_on_host = limits->host_chunk_bytes / (overlaps ? 4 : 1);
    size_t least = call->on_device ? LEAST_DEVICE_CHUNK : least_on_host;
    size_t most = call->on_device ? limits->slot_bytes : limits->host_chunk_bytes;
    size_t wanted = call->on_device ? WANTED_DEVICE_CHUNKS : WANTED_HOST_CHUNKS;
    size_t chunk_bytes = MIN(round_up(MAX(total / wanted, least), least), most);
    plan->slice_bytes = MAX(round_down(chunk_bytes / cells, CACHE_LINE), CACHE_LINE);
    if (plan->topology->hosts > 1)
        plan->slice_bytes = MIN(plan->slice_bytes, across_most_slice_bytes(plan));
    /* Even an empty call has a chunk: its posts show that the caller's stream has got this far. */
    plan->chunks = (int64_t)MAX(divide_up(longest, plan->slice_bytes), 1);

    /* A direct result for a device goes into the slot's second half. */
    bool small = call->on_device && longest * (size_t)plan->size <= DIRECT_REDUCE_BYTES &&
                 round_up(longest, CACHE_LINE) <= limits->slot_bytes / 2;
    bool shared = kind_reduces(call->kind) && !kind_splits(call->kind) && !small;
    plan->shape = shared ? SHAPE_SHARED : SHAPE_DIRECT;
}

/* ---- SHAPE_DIRECT and SHAPE_INLINE ---- */

static struct place direct_result(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (!plan->descriptor.on_device)
        return user(chunk, REGION_RECV, plan->rank, 0);
    /* Nobody else reads a rank's own cell, but everybody reads an input that is not split. */
    bool splits = kind_splits(plan->descriptor.kind);
    return staged(chunk, plan->rank,
                  splits ? slice_offset(plan, plan->rank, plan->rank)
                         : round_down(plan->limits->slot_bytes / 2, CACHE_LINE));
}

static void direct_reduce(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    add_reduction(
        chunk, STEP_REDUCE, direct_result(chunk), slice_offset(plan, plan->rank, plan->rank),
        user(chunk, REGION_SEND, plan->rank, 0), slice_of(chunk, plan->blocks.from[plan->rank]));
}

static void direct_download(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    keep_own_block(chunk);
    for (int turn = 1; turn < plan->size; turn++) {
        int sender = (plan->rank + turn) % plan->size;
        add_output(chunk, sender, staged(chunk, sender, slice_offset(plan, sender, plan->rank)),
                   slice_of(chunk, plan->blocks.from[sender]));
    }
}

static struct ranks senders_and_self(const struct chunk *chunk) {
    struct ranks ranks = only_rank(chunk->plan->rank);
    for (int sender = 0; sender < chunk->plan->size; sender++)
        if (slice_of(chunk, chunk->plan->blocks.from[sender]))
            add_rank(&ranks, sender);
    return ranks;
}

/* ---- SHAPE_SHARED ---- */

/* Results overwrite inputs, which saves memory and cache. For a device they all go into one slot,
 * so that one copy fetches them. On the host each goes over the next rank's input, so that a line
 * travels back the way that it came. */
static int result_holder(const struct chunk *chunk, int summing_rank) {
    const struct plan *plan = chunk->plan;
    return (int)((plan->descriptor.on_device ? chunk->round : summing_rank + 1) % plan->size);
}

static void fetch_result(const struct chunk *chunk, int summing_rank) {
    struct shard shard = shard_of(chunk, summing_rank, chunk->plan->size);
    add_copy(chunk->steps, user(chunk, REGION_RECV, chunk->plan->rank, shard.offset),
             staged(chunk, result_holder(chunk, summing_rank), shard.offset), shard.bytes);
}

static void shared_upload(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    size_t total = slice_of(chunk, plan->descriptor.bytes);
    struct shard kept = plan->descriptor.on_device ? (struct shard){total, 0}
                                                   : shard_of(chunk, plan->rank, plan->size);
    size_t rest = kept.offset + kept.bytes;
    add_copy(chunk->steps, staged(chunk, plan->rank, 0), user(chunk, REGION_SEND, plan->rank, 0),
             kept.offset);
    add_copy(chunk->steps, staged(chunk, plan->rank, rest),
             user(chunk, REGION_SEND, plan->rank, rest), total - rest);
}

static void shared_reduce(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    struct shard shard = shard_of(chunk, plan->rank, plan->size);
    add_reduction(chunk, STEP_REDUCE, staged(chunk, result_holder(chunk, plan->rank), shard.offset),
                  shard.offset, user(chunk, REGION_SEND, plan->rank, shard.offset), shard.bytes);
    if (!plan->descriptor.on_device && plan->blocks.from[plan->rank])
        fetch_result(chunk, plan->rank);
}

static void shared_download(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (plan->descriptor.on_device) {
        add_copy(chunk->steps, user(chunk, REGION_RECV, plan->rank, 0),
                 staged(chunk, result_holder(chunk, 0), 0),
                 slice_of(chunk, plan->descriptor.bytes));
        return;
    }
    for (int turn = 1; turn < plan->size; turn++)
        fetch_result(chunk, (plan->rank + turn) % plan->size);
}

/* ---- The stages ---- */

static void up_chunk(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    add_wait(chunk->steps, COUNTER_DOWN, plan->topology->everyone,
             chunk->round + 1 - (int64_t)plan->limits->slot_count);
    if (plan->descriptor.on_device && !kind_starts_at_root(plan->descriptor.kind))
        add_wait(chunk->steps, COUNTER_UP, without_rank(plan->topology->here, plan->rank),
                 chunk->round + 1 - UPLOAD_LEAD);
    if (plan->topology->hosts > 1)
        across_upload(chunk);
    else if (plan->shape == SHAPE_SHARED)
        shared_upload(chunk);
    else
        direct_upload(chunk);
}

static void sum_chunk(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (!kind_reduces(plan->descriptor.kind))
        return;
    add_wait(chunk->steps, COUNTER_UP, plan->topology->everyone, chunk->round + 1);
    if (plan->shape == SHAPE_SHARED)
        shared_reduce(chunk);
    else
        direct_reduce(chunk);
}

static void down_chunk(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (!kind_reduces(plan->descriptor.kind)) {
        /* In place, the rank's own slice must have left before others land on it. */
        add_wait(chunk->steps, COUNTER_UP, senders_and_self(chunk), chunk->round + 1);
        direct_download(chunk);
        return;
    }
    size_t bytes = slice_of(chunk, plan->blocks.from[plan->rank]);
    bool from_all = plan->shape == SHAPE_SHARED && bytes;
    add_wait(chunk->steps, COUNTER_SUM, from_all ? plan->topology->everyone : only_rank(plan->rank),
             chunk->round + 1);
    if (from_all)
        shared_download(chunk);
    else if (plan->descriptor.on_device)
        add_copy(chunk->steps, user(chunk, REGION_RECV, plan->rank, 0), direct_result(chunk),
                 bytes);
}

void plan_chunk(const struct plan *plan, enum stage stage, int64_t first_round, int64_t index,
                struct steps *steps) {
    struct chunk chunk = {plan, steps, first_round + index, (size_t)index * plan->slice_bytes};
    steps->count = 0;
    if (stage == STAGE_UP)
        up_chunk(&chunk);
    else if (plan->topology->hosts > 1)
        across_chunk(&chunk, stage);
    else if (stage == STAGE_SUM)
        sum_chunk(&chunk);
    else
        down_chunk(&chunk);
    add_signal(steps, (enum counter_name)stage, chunk.round + 1);
}

void plan_opening(const struct plan *plan, enum stage stage, struct steps *steps) {
    struct chunk chunk = {plan, steps, 0, 0};
    bool open_ended = plan->descriptor.open_ended;
    bool is_inline = !open_ended && plan->shape == SHAPE_INLINE;
    steps->count = 0;
    if (stage == STAGE_UP) {
        add_wait(steps, COUNTER_CHECKED, plan->topology->everyone,
                 plan->sequence - (int64_t)plan->limits->header_count);
        if (is_inline)
            direct_upload(&chunk);
        add_step(steps, STEP_PUBLISH);
        if (open_ended)
            add_wait(steps, COUNTER_CHECKED, only_rank(plan->rank), plan->sequence);
    } else if (stage == STAGE_SUM) {
        add_step(steps, STEP_CHECK);
        if (is_inline && kind_reduces(plan->descriptor.kind))
            direct_reduce(&chunk);
        else if (is_inline)
            direct_download(&chunk);
        add_signal(steps, COUNTER_CHECKED, plan->sequence);
    } else if (!is_inline) {
        add_wait(steps, COUNTER_CHECKED, only_rank(plan->rank), plan->sequence);
    }
}

int plan_inputs(const struct plan *plan, const struct step *step, struct input *inputs) {
    const struct topology *topology = plan->topology;
    int count = 0;
    for (int host = 0; host < topology->hosts; host++) {
        bool is_in_reach = host == topology->host || plan->shape == SHAPE_INLINE;
        for (int local_rank = 0; is_in_reach && local_rank < topology_host_size(topology, host);
             local_rank++) {
            int rank = topology_member(topology, host, local_rank);
            struct place place = {step->from.region, rank, step->from.offset};
            inputs[count++] = (struct input){rank == plan->rank ? step->own : place, rank,
                                             local_rank ? ROLE_NEXT_OF_HOST : ROLE_FIRST_OF_HOST};
        }
        if (!is_in_reach && step->kind == STEP_REDUCE)
            inputs[count++] = across_arrival(plan, step, host);
    }
    return count;
}

size_t plan_inline_bytes(const struct plan *plan) {
    if (plan->descriptor.has_blocks)
        return 2 * (size_t)plan->size * sizeof *plan->blocks.to;
    enum kind kind = plan->descriptor.kind;
    bool is_root = plan->rank == plan->descriptor.root;
    bool gives = is_root ? !kind_ends_at_root(kind) : !kind_starts_at_root(kind);
    return plan->shape == SHAPE_INLINE && gives ? plan->slice_bytes * plan_slices(kind, plan->size)
                                                : 0;
}

/* Uploads lead by half the ring: far enough to keep the sums busy, and not so far that an upload
 * waits for the download just before it. */
enum stage plan_serial_turn(const struct plan *plan, int64_t turn, int64_t *chunk) {
    int64_t lead = MIN((int64_t)divide_up(plan->limits->slot_count, 2), plan->chunks);
    if (turn < lead) {
        *chunk = turn;
        return STAGE_UP;
    }
    if (turn >= 2 * plan->chunks - lead) {
        *chunk = turn - plan->chunks;
        return STAGE_DOWN;
    }
    bool up = (turn - lead) % 2;
    *chunk = (turn - lead) / 2 + (up ? lead : 0);
    return up ? STAGE_UP : STAGE_DOWN;
}
