/* A chunk crosses the network in two stages, `out` and `sum`, and lands in the receive buffers.
 *
 * In a reduction each rank owns a share. At `out`, its relay rank on every other host sums that
 * host's inputs and sends it the partial. At `sum`, the owner finishes the share and sends the
 * result to each host that needs it. A broadcast's root sends each host a share at `out`, which
 * that host passes to the others at `sum`. The other calls send what they have at `out`.
 *
 * Every rank waits for everyone's `sum`, even if it gets nothing: an relay rank that finished
 * sooner could leave before it has received what its neighbours need. */
#include "plan/across.h"

/* Of inputs, before their results. With more, results would queue behind all the inputs that fit
 * the receive buffers, and the wire would run dry after them. */
enum { MOST_ROUNDS_AHEAD = 2 };

/* ---- Room in the receive buffers ---- */

static size_t outsiders(const struct topology *topology, int host) {
    return (size_t)(topology->size - topology_host_size(topology, host));
}

/* Numbers the ranks that are not on that host. */
static size_t outsider(const struct topology *topology, int host, int rank) {
    int before = topology->host_of[rank] > host ? topology_host_size(topology, host) : 0;
    return (size_t)(topology_position(topology, rank) - before);
}

static size_t arrivals_at(const struct topology *topology, int host) {
    return (size_t)topology_host_size(topology, host) * (size_t)(topology->hosts - 1);
}

/* A reduction's receive buffer holds the results, the partials that arrive, and those that leave.
 * Otherwise it has a cell for each sender, or for each sender and receiver. */
static size_t cells_of(const struct topology *topology, enum kind kind, size_t width) {
    size_t most = 1;
    for (int host = 0; host < topology->hosts; host++) {
        size_t senders = kind_starts_at_root(kind) ? 1 : outsiders(topology, host);
        size_t cells =
            kind_reduces(kind)
                ? (size_t)topology->size + width * (arrivals_at(topology, host) + senders)
                : senders * (size_t)(kind_splits(kind) ? topology_host_size(topology, host) : 1);
        most = MAX(most, cells);
    }
    return most;
}

size_t across_most_cells(const struct topology *topology) {
    return MAX(cells_of(topology, KIND_ALL_REDUCE, WIDEST_PARTIAL),
               cells_of(topology, KIND_ALL_TO_ALL, 1));
}

/* Twice a slot is what an fp32 all-reduce on two hosts needs for whole slots. */
size_t plan_recv_buffer_bytes(const struct topology *topology, size_t slot_bytes) {
    return topology->hosts > 1 ? MAX(2 * slot_bytes, across_most_cells(topology) * CACHE_LINE) : 0;
}

static size_t width_of(const struct plan *plan) {
    return partial_width(plan->descriptor.dtype, plan->descriptor.op);
}

size_t across_most_slice_bytes(const struct plan *plan) {
    enum kind kind = plan->descriptor.kind;
    size_t cells = cells_of(plan->topology, kind, width_of(plan));
    size_t cell = round_down(plan->limits->recv_buffer_bytes / cells, CACHE_LINE);
    return kind_reduces(kind) && !kind_splits(kind) ? cell * (size_t)plan->size : cell;
}

static struct place in_recv_buffer(const struct chunk *chunk, int host, size_t offset) {
    const struct limits *limits = chunk->plan->limits;
    size_t recv_buffer = (size_t)chunk->round % limits->slot_count;
    return (struct place){REGION_RECV_BUFFERS, host,
                          recv_buffer * limits->recv_buffer_bytes + offset};
}

static void add_send(const struct chunk *chunk, struct place to, struct place from, size_t bytes) {
    add_move(chunk->steps, STEP_SEND, to, from, bytes);
}

/* Hosts start with different others, so that no one link is asked for by all at once. */
static int host_at_turn(const struct plan *plan, int turn) {
    return (plan->topology->host + turn) % plan->topology->hosts;
}

/* ---- Reductions ---- */

static size_t room_of(const struct plan *plan) {
    return kind_splits(plan->descriptor.kind) ? plan->slice_bytes
                                              : shard_room(plan->slice_bytes, plan->size);
}

/* Its offset holds in the slots, and among the results. */
static struct shard owned_by(const struct chunk *chunk, int owner) {
    const struct plan *plan = chunk->plan;
    if (!kind_splits(plan->descriptor.kind))
        return shard_of(chunk, topology_position(plan->topology, owner), plan->size);
    return (struct shard){slice_offset(plan, plan->rank, owner),
                          slice_of(chunk, plan->blocks.to[owner])};
}

/* Where a share lies in the caller's buffers. */
static struct place shard_in(const struct chunk *chunk, enum region region, int owner) {
    const struct plan *plan = chunk->plan;
    return kind_splits(plan->descriptor.kind)
               ? user(chunk, region, owner, 0)
               : user(chunk, region, plan->rank, owned_by(chunk, owner).offset);
}

static struct place partial_cell(const struct chunk *chunk, int host, size_t cell) {
    const struct plan *plan = chunk->plan;
    return in_recv_buffer(chunk, host,
                          room_of(plan) * ((size_t)plan->size + cell * width_of(plan)));
}

/* The first of the owner's cells, of which it has one for each other host. */
static size_t first_arrival(const struct topology *topology, int owner) {
    return (size_t)topology->local_rank_of[owner] * (size_t)(topology->hosts - 1);
}

struct input across_arrival(const struct plan *plan, const struct step *step, int host) {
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

/* A rank that has its host to itself has nothing to sum there, and sends its data as it is. */
static bool is_alone(const struct plan *plan) {
    return topology_host_size(plan->topology, plan->topology->host) == 1;
}

static void reduction_upload(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    for (int owner = 0; owner < plan->size; owner++) {
        struct shard shard = owned_by(chunk, owner);
        if (is_alone(plan) ? owner != plan->rank : !is_relay_of(plan, owner))
            add_copy(chunk->steps, staged(chunk, plan->rank, shard.offset),
                     shard_in(chunk, REGION_SEND, owner), shard.bytes);
    }
}

static void send_partial(const struct chunk *chunk, int owner) {
    const struct plan *plan = chunk->plan;
    const struct topology *topology = plan->topology;
    int here = topology->host, there = topology->host_of[owner];
    struct shard shard = owned_by(chunk, owner);
    struct place to = partial_cell(
        chunk, there, first_arrival(topology, owner) + (size_t)(here - (here > there)));
    if (is_alone(plan)) {
        add_send(chunk, to, staged(chunk, plan->rank, shard.offset), shard.bytes);
        return;
    }
    struct place made =
        partial_cell(chunk, here, arrivals_at(topology, here) + outsider(topology, here, owner));
    add_reduction(chunk, STEP_PARTIAL, made, shard.offset, shard_in(chunk, REGION_SEND, owner),
                  shard.bytes);
    add_send(chunk, to, made, shard.bytes * width_of(plan));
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
        step->arrivals = partial_cell(chunk, topology->host, first_arrival(topology, plan->rank));
    if (kind_splits(call->kind))
        return;
    if (!call->on_device && plan->blocks.from[plan->rank])
        add_copy(chunk->steps, output, result, shard.bytes);
    for (int turn = 1; turn < topology->hosts; turn++) {
        int host = host_at_turn(plan, turn);
        if (!kind_ends_at_root(call->kind) || host == topology->host_of[call->root])
            add_send(chunk, in_recv_buffer(chunk, host, shard.offset), result, shard.bytes);
    }
}

static void fetch_results(const struct chunk *chunk, size_t begin, size_t end) {
    const struct plan *plan = chunk->plan;
    add_copy(chunk->steps, user(chunk, REGION_RECV, plan->rank, begin),
             in_recv_buffer(chunk, plan->topology->host, begin), end - begin);
}

static void reduction_down(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    bool on_device = plan->descriptor.on_device;
    struct shard own = owned_by(chunk, plan->rank);
    size_t total = slice_of(chunk, plan->blocks.from[plan->rank]);
    if (kind_splits(plan->descriptor.kind)) {
        add_copy(chunk->steps, shard_in(chunk, REGION_RECV, plan->rank),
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
        add_send(chunk, in_recv_buffer(chunk, host, shard.offset),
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
            add_send(chunk, in_recv_buffer(chunk, host_at_turn(plan, turn), shard.offset),
                     in_recv_buffer(chunk, here, shard.offset), shard.bytes);
}

/* ---- Blocks that go as they are ---- */

static struct place landing(const struct chunk *chunk, int sender, int receiver) {
    const struct plan *plan = chunk->plan;
    const struct topology *topology = plan->topology;
    int host = topology->host_of[receiver];
    size_t cell = kind_starts_at_root(plan->descriptor.kind) ? 0 : outsider(topology, host, sender);
    if (kind_splits(plan->descriptor.kind))
        cell =
            cell * (size_t)topology_host_size(topology, host) + topology->local_rank_of[receiver];
    return in_recv_buffer(chunk, host, cell * plan->slice_bytes);
}

static void send_blocks_to(const struct chunk *chunk, int host) {
    const struct plan *plan = chunk->plan;
    for (int local_rank = 0; local_rank < topology_host_size(plan->topology, host); local_rank++) {
        int receiver = topology_member(plan->topology, host, local_rank);
        size_t bytes = slice_of(chunk, plan->blocks.to[receiver]);
        add_send(chunk, landing(chunk, plan->rank, receiver),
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
                       : landing(chunk, sender, plan->rank),
                   slice_of(chunk, plan->blocks.from[sender]));
    }
}

/* ---- The stages ---- */

void across_upload(const struct chunk *chunk) {
    const struct descriptor *call = &chunk->plan->descriptor;
    if (kind_reduces(call->kind) && !call->on_device)
        reduction_upload(chunk);
    else
        direct_upload(chunk);
}

static void out_chunk(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    enum kind kind = plan->descriptor.kind;
    add_wait(chunk->steps, COUNTER_UP,
             kind_reduces(kind) ? plan->topology->here : only_rank(plan->rank), chunk->round + 1);
    if (kind_reduces(kind)) {
        add_wait(chunk->steps, COUNTER_SUM, only_rank(plan->rank),
                 chunk->round + 1 - MOST_ROUNDS_AHEAD);
        reduction_out(chunk);
    } else if (kind == KIND_BROADCAST) {
        broadcast_out(chunk);
    } else {
        for (int turn = 1; turn < plan->topology->hosts; turn++)
            send_blocks_to(chunk, host_at_turn(plan, turn));
    }
}

static void sum_chunk(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    enum kind kind = plan->descriptor.kind;
    struct ranks senders = kind_reduces(kind) ? plan->topology->everyone : only_rank(plan->rank);
    if (kind == KIND_BROADCAST)
        add_rank(&senders, plan->descriptor.root);
    add_wait(chunk->steps, COUNTER_OUT, senders, chunk->round + 1);
    if (kind_reduces(kind))
        reduction_sum(chunk);
    else if (kind == KIND_BROADCAST)
        broadcast_sum(chunk);
}

static void down_chunk(const struct chunk *chunk) {
    add_wait(chunk->steps, COUNTER_SUM, chunk->plan->topology->everyone, chunk->round + 1);
    if (kind_reduces(chunk->plan->descriptor.kind))
        reduction_down(chunk);
    else
        blocks_down(chunk);
}

void across_chunk(const struct chunk *chunk, enum stage stage) {
    if (stage == STAGE_OUT)
        out_chunk(chunk);
    else if (stage == STAGE_SUM)
        sum_chunk(chunk);
    else
        down_chunk(chunk);
}
