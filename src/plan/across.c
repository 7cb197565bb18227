/* A piece crosses the network in two stages, `out` and `sum`, and lands in the docks.
 *
 * In a reduction each rank owns a share. At `out`, its agent on every other host sums that host's
 * inputs and sends it the partial. At `sum`, the owner finishes the share and sends the result to
 * each host that needs it. A broadcast's root sends each host a share at `out`, which that host
 * passes to the others at `sum`. The other calls send what they have at `out`.
 *
 * Every rank waits for everyone's `sum`, even if it gets nothing: an agent that finished sooner
 * could leave before it has received what its neighbours need. */
#include "plan/across.h"

/* Of inputs, before their results. With more, results would queue behind all the inputs that fit
 * the docks, and the wire would run dry after them. */
enum { MOST_ROUNDS_AHEAD = 2 };

/* ---- Room in the docks ---- */

static size_t outsiders(const struct spread *spread, int host) {
    return (size_t)(spread->size - spread_seats(spread, host));
}

/* Numbers the ranks that are not on that host. */
static size_t outsider(const struct spread *spread, int host, int rank) {
    int before = spread->host_of[rank] > host ? spread_seats(spread, host) : 0;
    return (size_t)(spread_position(spread, rank) - before);
}

static size_t arrivals_at(const struct spread *spread, int host) {
    return (size_t)spread_seats(spread, host) * (size_t)(spread->hosts - 1);
}

/* A reduction's dock holds the results, the partials that arrive, and those that leave. Otherwise
 * it has a cell for each sender, or for each sender and receiver. */
static size_t cells_of(const struct spread *spread, enum kind kind, size_t width) {
    size_t most = 1;
    for (int host = 0; host < spread->hosts; host++) {
        size_t senders = kind_starts_at_root(kind) ? 1 : outsiders(spread, host);
        size_t cells = kind_reduces(kind)
                           ? (size_t)spread->size + width * (arrivals_at(spread, host) + senders)
                           : senders * (size_t)(kind_splits(kind) ? spread_seats(spread, host) : 1);
        most = MAX(most, cells);
    }
    return most;
}

size_t across_most_cells(const struct spread *spread) {
    return MAX(cells_of(spread, KIND_ALL_REDUCE, WIDEST_PARTIAL),
               cells_of(spread, KIND_ALL_TO_ALL, 1));
}

/* Twice a slot is what an fp32 all-reduce on two hosts needs for whole slots. */
size_t plan_dock_bytes(const struct spread *spread, size_t slot_bytes) {
    return spread->hosts > 1 ? MAX(2 * slot_bytes, across_most_cells(spread) * CACHE_LINE) : 0;
}

static size_t width_of(const struct plan *plan) {
    return partial_width(plan->descriptor.dtype, plan->descriptor.op);
}

size_t across_most_chunk_bytes(const struct plan *plan) {
    enum kind kind = plan->descriptor.kind;
    size_t cells = cells_of(plan->spread, kind, width_of(plan));
    size_t cell = round_down(plan->limits->dock_bytes / cells, CACHE_LINE);
    return kind_reduces(kind) && !kind_splits(kind) ? cell * (size_t)plan->size : cell;
}

static struct place docked(const struct piece *piece, int host, size_t offset) {
    const struct limits *limits = piece->plan->limits;
    size_t dock = (size_t)piece->round % limits->slot_count;
    return (struct place){SPACE_DOCKS, host, dock * limits->dock_bytes + offset};
}

static void add_send(const struct piece *piece, struct place to, struct place from, size_t bytes) {
    add_move(piece->steps, STEP_SEND, to, from, bytes);
}

/* Hosts start with different others, so that no one link is asked for by all at once. */
static int host_at_turn(const struct plan *plan, int turn) {
    return (plan->spread->host + turn) % plan->spread->hosts;
}

/* ---- Reductions ---- */

static size_t room_of(const struct plan *plan) {
    return kind_splits(plan->descriptor.kind) ? plan->chunk_bytes
                                              : share_room(plan->chunk_bytes, plan->size);
}

/* Its offset holds in the slots, and among the results. */
static struct share owned_by(const struct piece *piece, int owner) {
    const struct plan *plan = piece->plan;
    if (!kind_splits(plan->descriptor.kind))
        return share_of(piece, spread_position(plan->spread, owner), plan->size);
    return (struct share){cell_of(plan, plan->rank, owner),
                          chunk_of(piece, plan->blocks.to[owner])};
}

/* Where a share lies in the caller's buffers. */
static struct place share_in(const struct piece *piece, enum space space, int owner) {
    const struct plan *plan = piece->plan;
    return kind_splits(plan->descriptor.kind)
               ? user(piece, space, owner, 0)
               : user(piece, space, plan->rank, owned_by(piece, owner).offset);
}

static struct place partial_cell(const struct piece *piece, int host, size_t cell) {
    const struct plan *plan = piece->plan;
    return docked(piece, host, room_of(plan) * ((size_t)plan->size + cell * width_of(plan)));
}

/* The first of the owner's cells, of which it has one for each other host. */
static size_t first_arrival(const struct spread *spread, int owner) {
    return (size_t)spread->seat_of[owner] * (size_t)(spread->hosts - 1);
}

struct input across_arrival(const struct plan *plan, const struct step *step, int host) {
    const struct spread *spread = plan->spread;
    struct place place = step->arrivals;
    place.offset += (size_t)(host - (host > spread->host)) * room_of(plan) * width_of(plan);
    return (struct input){place, spread_member(spread, host, 0),
                          spread_seats(spread, host) > 1 ? ROLE_PARTIAL : ROLE_FIRST_OF_HOST};
}

static bool is_agent_of(const struct plan *plan, int rank) {
    return spread_agent(plan->spread, plan->spread->host, rank) == plan->rank;
}

/* A rank that has its host to itself has nothing to sum there, and sends its data as it is. */
static bool is_alone(const struct plan *plan) {
    return spread_seats(plan->spread, plan->spread->host) == 1;
}

static void reduction_upload(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    for (int owner = 0; owner < plan->size; owner++) {
        struct share share = owned_by(piece, owner);
        if (is_alone(plan) ? owner != plan->rank : !is_agent_of(plan, owner))
            add_copy(piece->steps, staged(piece, plan->rank, share.offset),
                     share_in(piece, SPACE_SEND, owner), share.bytes);
    }
}

static void send_partial(const struct piece *piece, int owner) {
    const struct plan *plan = piece->plan;
    const struct spread *spread = plan->spread;
    int here = spread->host, there = spread->host_of[owner];
    struct share share = owned_by(piece, owner);
    struct place to =
        partial_cell(piece, there, first_arrival(spread, owner) + (size_t)(here - (here > there)));
    if (is_alone(plan)) {
        add_send(piece, to, staged(piece, plan->rank, share.offset), share.bytes);
        return;
    }
    struct place made =
        partial_cell(piece, here, arrivals_at(spread, here) + outsider(spread, here, owner));
    add_reduction(piece, STEP_PARTIAL, made, share.offset, share_in(piece, SPACE_SEND, owner),
                  share.bytes);
    add_send(piece, to, made, share.bytes * width_of(plan));
}

static void reduction_out(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    const struct spread *spread = plan->spread;
    for (int turn = 1; turn < spread->hosts; turn++) {
        int host = host_at_turn(plan, turn);
        for (int seat = 0; seat < spread_seats(spread, host); seat++)
            if (is_agent_of(plan, spread_member(spread, host, seat)))
                send_partial(piece, spread_member(spread, host, seat));
    }
}

static void reduction_sum(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    const struct spread *spread = plan->spread;
    const struct descriptor *call = &plan->descriptor;
    struct share share = owned_by(piece, plan->rank);
    struct place result = docked(piece, spread->host, share.offset);
    struct place output = share_in(piece, SPACE_RECV, plan->rank);
    bool is_direct = kind_splits(call->kind) && !call->on_device;
    struct step *step = add_reduction(piece, STEP_REDUCE, is_direct ? output : result, share.offset,
                                      share_in(piece, SPACE_SEND, plan->rank), share.bytes);
    if (step)
        step->arrivals = partial_cell(piece, spread->host, first_arrival(spread, plan->rank));
    if (kind_splits(call->kind))
        return;
    if (!call->on_device && plan->blocks.from[plan->rank])
        add_copy(piece->steps, output, result, share.bytes);
    for (int turn = 1; turn < spread->hosts; turn++) {
        int host = host_at_turn(plan, turn);
        if (!kind_ends_at_root(call->kind) || host == spread->host_of[call->root])
            add_send(piece, docked(piece, host, share.offset), result, share.bytes);
    }
}

static void fetch_results(const struct piece *piece, size_t begin, size_t end) {
    const struct plan *plan = piece->plan;
    add_copy(piece->steps, user(piece, SPACE_RECV, plan->rank, begin),
             docked(piece, plan->spread->host, begin), end - begin);
}

static void reduction_down(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    bool on_device = plan->descriptor.on_device;
    struct share own = owned_by(piece, plan->rank);
    size_t total = chunk_of(piece, plan->blocks.from[plan->rank]);
    if (kind_splits(plan->descriptor.kind)) {
        add_copy(piece->steps, share_in(piece, SPACE_RECV, plan->rank),
                 docked(piece, plan->spread->host, own.offset), on_device ? own.bytes : 0);
    } else if (on_device || !total) {
        fetch_results(piece, 0, total);
    } else {
        fetch_results(piece, 0, own.offset);
        fetch_results(piece, own.offset + own.bytes, total);
    }
}

/* ---- Broadcast ---- */

static int root_host(const struct plan *plan) {
    return plan->spread->host_of[plan->descriptor.root];
}

static struct share passed_on_by(const struct piece *piece, int host) {
    return share_of(piece, host - (host > root_host(piece->plan)), piece->plan->spread->hosts - 1);
}

static void broadcast_out(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    for (int turn = 1; turn < plan->spread->hosts && plan->rank == plan->descriptor.root; turn++) {
        int host = host_at_turn(plan, turn);
        struct share share = passed_on_by(piece, host);
        add_send(piece, docked(piece, host, share.offset), staged(piece, plan->rank, share.offset),
                 share.bytes);
    }
}

static void broadcast_sum(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    int here = plan->spread->host;
    if (here == root_host(plan) || !is_agent_of(plan, plan->descriptor.root))
        return;
    struct share share = passed_on_by(piece, here);
    for (int turn = 1; turn < plan->spread->hosts; turn++)
        if (host_at_turn(plan, turn) != root_host(plan))
            add_send(piece, docked(piece, host_at_turn(plan, turn), share.offset),
                     docked(piece, here, share.offset), share.bytes);
}

/* ---- Blocks that go as they are ---- */

static struct place landing(const struct piece *piece, int sender, int receiver) {
    const struct plan *plan = piece->plan;
    const struct spread *spread = plan->spread;
    int host = spread->host_of[receiver];
    size_t cell = kind_starts_at_root(plan->descriptor.kind) ? 0 : outsider(spread, host, sender);
    if (kind_splits(plan->descriptor.kind))
        cell = cell * (size_t)spread_seats(spread, host) + spread->seat_of[receiver];
    return docked(piece, host, cell * plan->chunk_bytes);
}

static void send_blocks_to(const struct piece *piece, int host) {
    const struct plan *plan = piece->plan;
    for (int seat = 0; seat < spread_seats(plan->spread, host); seat++) {
        int receiver = spread_member(plan->spread, host, seat);
        size_t bytes = chunk_of(piece, plan->blocks.to[receiver]);
        add_send(piece, landing(piece, plan->rank, receiver),
                 staged(piece, plan->rank, cell_of(plan, plan->rank, receiver)), bytes);
        if (bytes && !kind_splits(plan->descriptor.kind))
            return;
    }
}

static void blocks_down(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    keep_own_block(piece);
    for (int turn = 1; turn < plan->size; turn++) {
        int sender = (plan->rank + turn) % plan->size;
        add_output(piece, sender,
                   spread_is_here(plan->spread, sender)
                       ? staged(piece, sender, cell_of(plan, sender, plan->rank))
                       : landing(piece, sender, plan->rank),
                   chunk_of(piece, plan->blocks.from[sender]));
    }
}

/* ---- The lanes ---- */

void across_upload(const struct piece *piece) {
    const struct descriptor *call = &piece->plan->descriptor;
    if (kind_reduces(call->kind) && !call->on_device)
        reduction_upload(piece);
    else
        direct_upload(piece);
}

static void out_piece(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    enum kind kind = plan->descriptor.kind;
    add_wait(piece->steps, COUNTER_UP,
             kind_reduces(kind) ? plan->spread->here : only_rank(plan->rank), piece->round + 1);
    if (kind_reduces(kind)) {
        add_wait(piece->steps, COUNTER_SUM, only_rank(plan->rank),
                 piece->round + 1 - MOST_ROUNDS_AHEAD);
        reduction_out(piece);
    } else if (kind == KIND_BROADCAST) {
        broadcast_out(piece);
    } else {
        for (int turn = 1; turn < plan->spread->hosts; turn++)
            send_blocks_to(piece, host_at_turn(plan, turn));
    }
}

static void sum_piece(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    enum kind kind = plan->descriptor.kind;
    struct ranks senders = kind_reduces(kind) ? plan->spread->everyone : only_rank(plan->rank);
    if (kind == KIND_BROADCAST)
        add_rank(&senders, plan->descriptor.root);
    add_wait(piece->steps, COUNTER_OUT, senders, piece->round + 1);
    if (kind_reduces(kind))
        reduction_sum(piece);
    else if (kind == KIND_BROADCAST)
        broadcast_sum(piece);
}

static void down_piece(const struct piece *piece) {
    add_wait(piece->steps, COUNTER_SUM, piece->plan->spread->everyone, piece->round + 1);
    if (kind_reduces(piece->plan->descriptor.kind))
        reduction_down(piece);
    else
        blocks_down(piece);
}

void across_piece(const struct piece *piece, enum lane lane) {
    if (lane == LANE_OUT)
        out_piece(piece);
    else if (lane == LANE_SUM)
        sum_piece(piece);
    else
        down_piece(piece);
}
