#include "headers.h"

#include "connections.h"
#include "selection.h"
#include "traffic.h"

static void mark_checked(struct run *run) {
    REMEMBER(run->is_checked);
    REMEMBER(run->is_cut);
    run->is_cut = run->is_checked = true;
}

/* ---- Collectives ---- */

static void publish_collective(const struct run *run) {
    const struct rank *rank = run->rank;
    int64_t sequence = run->plan.sequence;
    struct header *own = header_at(rank->host, rank->number, sequence);
    set_word(&own->cells->stamp, stamp_of(sequence));
    set_word(&own->flag, stamp_of(sequence));
    size_t bytes = plan_inline_bytes(&run->plan);
    size_t data_bytes = run->plan.descriptor.has_blocks ? 0 : bytes;
    REQUIRE(data_bytes <= INLINE_BYTES);
    for (int host = 0; host < world.hosts; host++) {
        if (host == rank->host)
            continue;
        struct header *copy = header_at(host, rank->number, sequence);
        int relay = relay_of(rank, host);
        connection_put(rank, relay, copy->cells, own->cells, 1 + data_bytes / sizeof(word), false);
        connection_signal(rank, relay, &copy->flag, own->flag, false);
        traffic_add(run, host, bytes);
    }
}

/* Only the first rank to check compares the descriptors. Every rank would find the same, and with
 * many ranks that is slow. */
static void compare_once(struct op *op) {
    static const struct rank_map unnamed;
    static struct descriptor descriptors[FERRY_MAX_RANKS];
    static const uint64_t *lengths[FERRY_MAX_RANKS];
    if (op->is_compared)
        return;
    for (int rank = 0; rank < world.size; rank++) {
        descriptors[rank] = op->runs[rank].plan.descriptor;
        lengths[rank] = op->runs[rank].plan.blocks.to;
    }
    struct header_set headers = {(uint64_t)op->runs->plan.sequence, &unnamed, world.size,
                                 descriptors, lengths};
    OK(headers_compare(&headers, &op->longest));
    op->is_compared = true;
}

static bool check_collective(struct run *run) {
    int64_t sequence = run->plan.sequence;
    const struct header *headers = header_at(run->rank->host, 0, sequence);
    for (int writer = 0; writer < world.size; writer++)
        if (headers[writer].flag < stamp_of(sequence))
            return false;
    for (int writer = 0; writer < world.size; writer++)
        REQUIRE(headers[writer].cells->stamp == stamp_of(sequence));
    compare_once(run->op);
    if (!run->is_cut)
        selection_cut(&run->plan, run->op->longest);
    mark_checked(run);
    return true;
}

/* ---- Messages ---- */

/* Returns the run's channel as the peer's host sees it. */
static struct pair *pair_of_peer(const struct run *run) {
    return pair_at(host_of(run->plan.peer), &run->op->message);
}

/* A message's header is one cell: the length, and in the lowest bit where the sender's data is. */
static struct cell *message_header(const struct pair *pair, int64_t chunk) {
    return &pair->headers[(size_t)chunk % world.limits.pair_slot_count];
}

static void publish_send(const struct run *run, int64_t chunk) {
    const struct plan *plan = &run->plan;
    struct cell *own = message_header(run->pair, chunk);
    struct cell *copy = message_header(pair_of_peer(run), chunk);
    set_cell(own, (struct cell){plan->descriptor.bytes << 1 | plan->sender_is_on_device,
                                chunk_stamp(chunk)});
    if (copy != own)
        connection_put(run->rank, plan->peer, copy, own, 1, true);
}

/* The check of a message waits for nothing, so the plan must have waited for the header. */
static void check_message(struct run *run, int64_t chunk) {
    struct plan *plan = &run->plan;
    struct cell header = *message_header(run->pair, chunk);
    bool message_header_has_arrived = header.stamp >= chunk_stamp(chunk);
    bool message_header_is_intact = header.stamp <= chunk_stamp(chunk);
    REQUIRE(message_header_has_arrived);
    REQUIRE(message_header_is_intact);
    REQUIRE(plan->descriptor.kind == KIND_RECV && header.value >> 1 == plan->descriptor.bytes);
    bool sender_is_on_device = header.value & 1;
    if (plan->sender_is_on_device != sender_is_on_device) {
        REMEMBER(plan->sender_is_on_device);
        plan->sender_is_on_device = sender_is_on_device;
        selection_cut(plan, plan->descriptor.bytes);
    }
    mark_checked(run);
}

/* A real CTS names the ready-to-send that it answers. Here the op's number stands for that. */
static struct cell cts_of(const struct run *run) {
    return (struct cell){(word)run->op->number, stamp_of(run->plan.sequence)};
}

static void publish_cts(const struct run *run) {
    struct pair *own = run->pair, *senders = pair_of_peer(run);
    word sequence = (word)run->plan.sequence;
    /* A channel has room for one CTS, and the receiver overwrites it without any wait. */
    bool previous_cts_was_read = senders->cts_read == sequence - 1;
    REQUIRE(run->plan.tag);
    REQUIRE(previous_cts_was_read);
    set_cell(&own->cts, cts_of(run));
    set_word(&own->cts_sent, sequence);
    if (senders == own)
        return;
    connection_put(run->rank, run->plan.peer, &senders->cts, &own->cts, 1, true);
    connection_signal(run->rank, run->plan.peer, &senders->cts_sent, sequence, false);
}

bool cts_read(const struct run *send) {
    struct pair *pair = send->pair;
    if (pair->cts_sent <= pair->cts_read)
        return false;
    REQUIRE(pair->cts.stamp == cts_of(send).stamp && pair->cts.value == cts_of(send).value);
    set_word(&pair->cts_read, pair->cts_read + 1);
    return true;
}

/* ---- Both ---- */

void run_publish(const struct run *run, int64_t chunk) {
    if (!run->op->is_message)
        publish_collective(run);
    else if (run->plan.descriptor.kind == KIND_SEND)
        publish_send(run, chunk);
    else
        publish_cts(run);
}

bool run_check(struct run *run, int64_t chunk) {
    if (!run->op->is_message)
        return check_collective(run);
    check_message(run, chunk);
    return true;
}
