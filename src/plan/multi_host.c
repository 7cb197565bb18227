/* The algorithms for several hosts. A chunk crosses the network in the stages `out` and `sum`, and
 * arrives in the other host's ring of receive buffers.
 *
 * In a reduction each rank owns a shard. At `out`, its relay rank on every other host reduces that
 * host's inputs and sends it the partial result. At `sum`, the owner finishes the shard and sends
 * it to each host that needs it. A broadcast's root sends each host a shard at `out`, which that
 * host passes to the others at `sum`. The other collectives send their blocks at `out`.
 *
 * Every rank waits for everyone's `sum`, even if it gets nothing. A relay rank that finished sooner
 * could leave before it has received what the other ranks of its host need. */
#include "plan/multi_host.h"

/* How many chunks of input a rank sends ahead of their results. With more, results would queue
 * behind all the inputs that fit the receive buffers, and the network would idle after them. */
enum { MAX_CHUNKS_AHEAD = 2 };

/* ---- Room in the receive buffers ---- */

static size_t remote_count(const struct topology *topology, int host) {
    return (size_t)(topology->size - topology_host_size(topology, host));
}

/* Returns the rank's index among the ranks that are not on that host. */
static size_t remote_index(const struct topology *topology, int host, int rank) {
    int before = topology->host_of[rank] > host ? topology_host_size(topology, host) : 0;
    return (size_t)(topology_position(topology, rank) - before);
}

static size_t arrivals_at(const struct topology *topology, int host) {
    return (size_t)topology_host_size(topology, host) * (size_t)(topology->hosts - 1);
}

/* A reduction's receive buffer holds the results, the partials that arrive, and those that leave.
 * Otherwise it has a slice for each sender, or for each sender and receiver. */
static size_t slices_of(const struct topology *topology, enum kind kind, size_t width) {
    size_t most = 1;
    for (int host = 0; host < topology->hosts; host++) {
        size_t senders = kind_starts_at_root(kind) ? 1 : remote_count(topology, host);
        size_t slices =
            kind_reduces(kind)
                ? (size_t)topology->size + width * (arrivals_at(topology, host) + senders)
                : senders * (size_t)(kind_splits(kind) ? topology_host_size(topology, host) : 1);
        most = MAX(most, slices);
    }
    return most;
}

size_t multi_host_max_slices(const struct topology *topology) {
    return MAX(slices_of(topology, KIND_ALL_REDUCE, WIDEST_PARTIAL),
               slices_of(topology, KIND_ALL_TO_ALL, 1));
}

/* An fp32 all-reduce on two hosts needs twice a slot's bytes to fill whole slots. */
size_t plan_recv_buffer_bytes(const struct topology *topology, size_t slot_bytes) {
    return topology->hosts > 1 ? MAX(2 * slot_bytes, multi_host_max_slices(topology) * CACHE_LINE)
                               : 0;
}

static size_t width_of(const struct plan *plan) {
    return partial_width(plan->descriptor.dtype, plan->descriptor.op);
}

static size_t multi_host_cut(const struct plan *plan, uint64_t longest) {
    enum kind kind = plan->descriptor.kind;
    size_t slices = slices_of(plan->topology, kind, width_of(plan));
    size_t slice = round_down(plan->limits->recv_buffer_bytes / slices, CACHE_LINE);
    size_t room = kind_reduces(kind) && !kind_splits(kind) ? slice * (size_t)plan->size : slice;
    return MIN(cut_collective(plan, longest), room);
}

static struct place in_recv_buffer(const struct chunk *chunk, int host, size_t offset) {
    const struct limits *limits = chunk->plan->limits;
    size_t recv_buffer = (size_t)chunk->number % limits->slot_count;
    return (struct place){REGION_RECV_BUFFERS, host,
                          recv_buffer * limits->recv_buffer_bytes + offset};
}

/* Sends to a receive buffer, by way of this rank's relay rank on that host. */
static void send_to_host(const struct chunk *chunk, struct place to, struct place from,
                         size_t bytes) {
    const struct plan *plan = chunk->plan;
    add_send(chunk, topology_relay(plan->topology, to.rank, plan->rank), to, from, bytes);
}

/* Each host starts with a different peer, so that they do not all use one link at once. */
static int host_at_turn(const struct plan *plan, int turn) {
    return (plan->topology->host + turn) % plan->topology->hosts;
}

/* ---- Reductions ---- */

static size_t room_of(const struct plan *plan) {
    return kind_splits(plan->descriptor.kind) ? plan->slice_bytes
                                              : shard_room(plan->slice_bytes, plan->size);
}

/* A shard has the same offset in the slots and among the results. */
static struct shard owned_by(const struct chunk *chunk, int owner) {
    const struct plan *plan = chunk->plan;
    if (!kind_splits(plan->descriptor.kind))
        return shard_of(chunk, topology_position(plan->topology, owner), plan->size);
    return (struct shard){slice_offset(plan, plan->rank, owner),
                          slice_of(chunk, plan->blocks.to[owner])};
}

/* Returns where a shard lies in the caller's buffers. */
static struct place shard_in(const struct chunk *chunk, enum region_id region, int owner) {
    const struct plan *plan = chunk->plan;
    return kind_splits(plan->descriptor.kind)
               ? user(chunk, region, owner, 0)
               : user(chunk, region, plan->rank, owned_by(chunk, owner).offset);
}

static struct place partial_slice(const struct chunk *chunk, int host, size_t slice) {
    const struct plan *plan = chunk->plan;
    return in_recv_buffer(chunk, host,
                          room_of(plan) * ((size_t)plan->size + slice * width_of(plan)));
}

/* The owner has a slice for each other host's partial. Returns the index of the first. */
static size_t first_arrival(const struct topology *topology, int owner) {
    return (size_t)topology->local_rank_of[owner] * (size_t)(topology->hosts - 1);
}

struct input multi_host_arrival(const struct plan *plan, const struct step *step, int host) {
    const struct topology *topology = plan->topology;
    struct place place = step->arrivals;
    place.offset += (size_t)(host - (host > topology->host)) * room_of(plan) * width_of(plan);
    return (struct input){place, topology_member(topology, host, 0),
                          topology_host_size(topology, host) > 1 ? ROLE_PARTIAL
                                                                 : ROLE_FIRST_OF_HOST};
}

static bool is_relay_of(const struct plan *plan, int rank) {
    return topology_relay(plan->topology, plan->topology->host, rank) == plan->rank;
}

/* A rank that is alone on its host has nothing to reduce there, and sends its data as it is. */
static bool is_alone(const struct plan *plan) {
    return topology_host_size(plan->topology, plan->topology->host) == 1;
}

static void reduction_upload(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    for (int owner = 0; owner < plan->size; owner++) {
        struct shard shard = owned_by(chunk, owner);
        if (is_alone(plan) ? owner != plan->rank : !is_relay_of(plan, owner))
            add_copy(chunk, staged(chunk, plan->rank, shard.offset),
                     shard_in(chunk, REGION_SEND, owner), shard.bytes);
    }
}

static void send_partial(const struct chunk *chunk, int owner) {
    const struct plan *plan = chunk->plan;
    const struct topology *topology = plan->topology;
    int here = topology->host, there = topology->host_of[owner];
    struct shard shard = owned_by(chunk, owner);
    struct place to = partial_slice(
        chunk, there, first_arrival(topology, owner) + (size_t)(here - (here > there)));
    if (is_alone(plan)) {
        send_to_host(chunk, to, staged(chunk, plan->rank, shard.offset), shard.bytes);
        return;
    }
    struct place made = partial_slice(
        chunk, here, arrivals_at(topology, here) + remote_index(topology, here, owner));
    add_reduction(chunk, STEP_PARTIAL, made, shard.offset, shard_in(chunk, REGION_SEND, owner),
                  shard.bytes);
    send_to_host(chunk, to, made, shard.bytes * width_of(plan));
}

static void reduction_out(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    const struct topology *topology = plan->topology;
    for (int turn = 1; turn < topology->hosts; turn++) {
        int host = host_at_turn(plan, turn);
        for (int local_rank = 0; local_rank < topology_host_size(topology, host); local_rank++)
            if (is_relay_of(plan, topology_member(topology, host, local_rank)))
                send_partial(chunk, topology_member(topology, host, local_rank));
    }
}

static void reduction_sum(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    const struct topology *topology = plan->topology;
    const struct descriptor *call = &plan->descriptor;
    struct shard shard = owned_by(chunk, plan->rank);
    struct place result = in_recv_buffer(chunk, topology->host, shard.offset);
    struct place output = shard_in(chunk, REGION_RECV, plan->rank);
    bool is_direct = kind_splits(call->kind) && !call->on_device;
    struct step *step = add_reduction(chunk, STEP_REDUCE, is_direct ? output : result, shard.offset,
                                      shard_in(chunk, REGION_SEND, plan->rank), shard.bytes);
    if (step)
        step->arrivals = partial_slice(chunk, topology->host, first_arrival(topology, plan->rank));
    if (kind_splits(call->kind))
        return;
    if (!call->on_device && plan->blocks.from[plan->rank])
        add_copy(chunk, output, result, shard.bytes);
    for (int turn = 1; turn < topology->hosts; turn++) {
        int host = host_at_turn(plan, turn);
        if (!kind_ends_at_root(call->kind) || host == topology->host_of[call->root])
            send_to_host(chunk, in_recv_buffer(chunk, host, shard.offset), result, shard.bytes);
    }
}

static void fetch_results(const struct chunk *chunk, size_t begin, size_t end) {
    const struct plan *plan = chunk->plan;
    add_copy(chunk, user(chunk, REGION_RECV, plan->rank, begin),
             in_recv_buffer(chunk, plan->topology->host, begin), end - begin);
}

static void reduction_down(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    bool on_device = plan->descriptor.on_device;
    struct shard own = owned_by(chunk, plan->rank);
    size_t total = slice_of(chunk, plan->blocks.from[plan->rank]);
    if (kind_splits(plan->descriptor.kind)) {
        add_copy(chunk, shard_in(chunk, REGION_RECV, plan->rank),
                 in_recv_buffer(chunk, plan->topology->host, own.offset),
                 on_device ? own.bytes : 0);
    } else if (on_device || !total) {
        fetch_results(chunk, 0, total);
    } else {
        fetch_results(chunk, 0, own.offset);
        fetch_results(chunk, own.offset + own.bytes, total);
    }
}

/* ---- Broadcast ---- */

static int root_host(const struct plan *plan) {
    return plan->topology->host_of[plan->descriptor.root];
}

static struct shard passed_on_by(const struct chunk *chunk, int host) {
    return shard_of(chunk, host - (host > root_host(chunk->plan)),
                    chunk->plan->topology->hosts - 1);
}

static void broadcast_out(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    for (int turn = 1; turn < plan->topology->hosts && plan->rank == plan->descriptor.root;
         turn++) {
        int host = host_at_turn(plan, turn);
        struct shard shard = passed_on_by(chunk, host);
        send_to_host(chunk, in_recv_buffer(chunk, host, shard.offset),
                     staged(chunk, plan->rank, shard.offset), shard.bytes);
    }
}

static void broadcast_sum(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    int here = plan->topology->host;
    if (here == root_host(plan) || !is_relay_of(plan, plan->descriptor.root))
        return;
    struct shard shard = passed_on_by(chunk, here);
    for (int turn = 1; turn < plan->topology->hosts; turn++)
        if (host_at_turn(plan, turn) != root_host(plan))
            send_to_host(chunk, in_recv_buffer(chunk, host_at_turn(plan, turn), shard.offset),
                         in_recv_buffer(chunk, here, shard.offset), shard.bytes);
}

/* ---- Exchanges of blocks ---- */

static struct place destination(const struct chunk *chunk, int sender, int receiver) {
    const struct plan *plan = chunk->plan;
    const struct topology *topology = plan->topology;
    int host = topology->host_of[receiver];
    size_t slice =
        kind_starts_at_root(plan->descriptor.kind) ? 0 : remote_index(topology, host, sender);
    if (kind_splits(plan->descriptor.kind))
        slice =
            slice * (size_t)topology_host_size(topology, host) + topology->local_rank_of[receiver];
    return in_recv_buffer(chunk, host, slice * plan->slice_bytes);
}

static void send_blocks_to(const struct chunk *chunk, int host) {
    const struct plan *plan = chunk->plan;
    for (int local_rank = 0; local_rank < topology_host_size(plan->topology, host); local_rank++) {
        int receiver = topology_member(plan->topology, host, local_rank);
        size_t bytes = slice_of(chunk, plan->blocks.to[receiver]);
        send_to_host(chunk, destination(chunk, plan->rank, receiver),
                     staged(chunk, plan->rank, slice_offset(plan, plan->rank, receiver)), bytes);
        if (bytes && !kind_splits(plan->descriptor.kind))
            return;
    }
}

static void blocks_down(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    keep_own_block(chunk);
    for (int turn = 1; turn < plan->size; turn++) {
        int sender = (plan->rank + turn) % plan->size;
        add_output(chunk, sender,
                   topology_is_here(plan->topology, sender)
                       ? staged(chunk, sender, slice_offset(plan, sender, plan->rank))
                       : destination(chunk, sender, plan->rank),
                   slice_of(chunk, plan->blocks.from[sender]));
    }
}

/* ---- The algorithms. On one host, earlier rows of the table take every collective. ---- */

/* Ends a chunk. Other hosts wait for the counters of the two stages that send. */
static void end_and_notify(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    end_chunk(chunk);
    if (stage_may_use_device(chunk->stage))
        return;
    struct ranks relays = {0};
    for (int turn = 1; turn < plan->topology->hosts; turn++)
        add_rank(&relays, topology_relay(plan->topology, host_at_turn(plan, turn), plan->rank));
    add_count(chunk, STEP_NOTIFY, (enum counter_name)chunk->stage, chunk->number + 1)->ranks =
        relays;
}

static void reduce_steps(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (chunk->stage == STAGE_UP) {
        await_free_slot(chunk);
        (plan->descriptor.on_device ? upload_slices : reduction_upload)(chunk);
    } else if (chunk->stage == STAGE_OUT) {
        await_stage(chunk, STAGE_UP, plan->topology->here);
        add_wait(chunk, COUNTER_SUM, only_rank(plan->rank), chunk->number + 1 - MAX_CHUNKS_AHEAD);
        reduction_out(chunk);
    } else if (chunk->stage == STAGE_SUM) {
        await_stage(chunk, STAGE_OUT, plan->topology->everyone);
        reduction_sum(chunk);
    } else {
        await_stage(chunk, STAGE_SUM, plan->topology->everyone);
        reduction_down(chunk);
    }
    end_and_notify(chunk);
}

const struct algorithm multi_host_reduce = {REDUCTIONS, NULL, multi_host_cut, open_collective,
                                            reduce_steps};

static void exchange_steps(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (chunk->stage == STAGE_UP) {
        await_free_slot(chunk);
        upload_slices(chunk);
    } else if (chunk->stage == STAGE_OUT) {
        await_stage(chunk, STAGE_UP, only_rank(plan->rank));
        for (int turn = 1; turn < plan->topology->hosts; turn++)
            send_blocks_to(chunk, host_at_turn(plan, turn));
    } else if (chunk->stage == STAGE_SUM) {
        await_stage(chunk, STAGE_OUT, only_rank(plan->rank));
    } else {
        await_stage(chunk, STAGE_SUM, plan->topology->everyone);
        blocks_down(chunk);
    }
    end_and_notify(chunk);
}

const struct algorithm multi_host_exchange = {ALL_COLLECTIVES & ~REDUCTIONS, NULL, multi_host_cut,
                                              open_collective, exchange_steps};

/* A broadcast differs from an exchange only in how it crosses the network. */
static void broadcast_steps(const struct chunk *chunk) {
    struct ranks own = only_rank(chunk->plan->rank);
    if (stage_may_use_device(chunk->stage)) {
        exchange_steps(chunk);
        return;
    }
    if (chunk->stage == STAGE_OUT) {
        await_stage(chunk, STAGE_UP, own);
        broadcast_out(chunk);
    } else {
        await_stage(chunk, STAGE_OUT, ranks_or(own, only_rank(chunk->plan->descriptor.root)));
        broadcast_sum(chunk);
    }
    end_and_notify(chunk);
}

const struct algorithm multi_host_broadcast = {KIND_BIT(KIND_BROADCAST), NULL, multi_host_cut,
                                               open_collective, broadcast_steps};
