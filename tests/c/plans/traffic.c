#include "traffic.h"

#include "collectives.h"
#include "plan/algorithm.h"
#include "undo.h"

void traffic_add(const struct run *run, int to_host, size_t bytes) {
    uint64_t *traffic = &run->op->traffic[run->rank->host * world.hosts + to_host];
    REMEMBER(*traffic);
    *traffic += bytes;
}

static uint64_t local_ranks(int host) {
    return (uint64_t)topology_host_size(world.topologies, host);
}

/* Returns the width of the elements that a host sends. A rank that is alone on its host makes no
 * partials, and sends its data as it is. */
static uint64_t width_from(const struct op *op, int host) {
    return kind_reduces(op->collective.kind) && local_ranks(host) > 1 ? op->collective.width : 1;
}

/* Returns the bytes that a host's headers carry to each other host. They hold the blocks' lengths,
 * or an inline collective's data. */
static uint64_t in_headers(const struct op *op, const struct plan *plan, int from) {
    enum kind kind = op->collective.kind;
    uint64_t size = (uint64_t)world.size, has_root = host_of(op->root) == from;
    if (plan->descriptor.has_blocks)
        return local_ranks(from) * 2 * size * sizeof(uint64_t);
    if (plan->algorithm != &inline_algorithm)
        return 0;
    uint64_t blocks = kind == KIND_SCATTER ? size - 1 : kind == KIND_REDUCE_SCATTER ? size : 1;
    uint64_t givers = kind_starts_at_root(kind) ? has_root
                      : kind_ends_at_root(kind) ? local_ranks(from) - has_root
                                                : local_ranks(from);
    return givers * blocks * op->lengths[0];
}

/* Returns the bytes of whole blocks from one host to another. A block crosses only once, even if
 * several ranks receive it or several contribute to it. */
static uint64_t in_blocks(const struct op *op, int from, int to) {
    enum kind kind = op->collective.kind;
    int senders = kind == KIND_REDUCE_SCATTER ? 1 : (int)local_ranks(from);
    int receivers = kind == KIND_ALL_GATHER ? 1 : (int)local_ranks(to);
    uint64_t bytes = 0;
    for (int sender = 0; sender < senders; sender++)
        for (int receiver = 0; receiver < receivers; receiver++)
            bytes += block_bytes(op, topology_member(world.topologies, from, sender),
                                 topology_member(world.topologies, to, receiver));
    return bytes * width_from(op, from);
}

/* Returns into how many shards the collective's one block is cut, or 0 if blocks travel whole. */
static uint64_t shards_of(enum kind kind) {
    if (kind == KIND_BROADCAST)
        return (uint64_t)world.hosts - 1;
    return kind_reduces(kind) && !kind_splits(kind) ? (uint64_t)world.size : 0;
}

/* Returns how many shards one host sends to another. In an all-reduce on H equal hosts, each host
 * sends (H - 1) / H * (width + 1) times the block in all. */
static uint64_t shards_sent(const struct op *op, int from, int to) {
    int root_host = host_of(op->root);
    if (op->collective.kind == KIND_BROADCAST)
        return to != root_host;
    bool wants_results = op->collective.kind == KIND_ALL_REDUCE || to == root_host;
    return local_ranks(to) * width_from(op, from) + (wants_results ? local_ranks(from) : 0);
}

static void check_host_pair(const struct op *op, const struct plan *plan, int from, int to) {
    uint64_t bytes = op->collective.bytes, shards = shards_of(op->collective.kind);
    uint64_t expected = in_headers(op, plan, from), slack = 0;
    if (plan->chunks && !shards)
        expected += in_blocks(op, from, to);
    if (plan->chunks && shards) {
        uint64_t lines = shards * CACHE_LINE;
        expected += bytes * shards_sent(op, from, to) / shards;
        /* Shards are whole cache lines, so they are equal only if a chunk's lines divide evenly. */
        if (bytes % lines || (plan->chunks > 1 && plan->slice_bytes % lines))
            slack = (uint64_t)plan->chunks * lines * (width_from(op, from) + 1);
    }
    uint64_t sent = op->traffic[from * world.hosts + to];
    REQUIRE(sent <= expected + slack && expected <= sent + slack);
}

/* The totals over all hosts are exact, even if the shards are unequal. */
static void check_totals(const struct op *op) {
    uint64_t bytes = op->collective.bytes, total = 0;
    bool is_one_width = true;
    for (int to = 0; to < world.hosts; to++) {
        uint64_t received = 0;
        for (int from = 0; from < world.hosts; from++)
            received += op->traffic[from * world.hosts + to];
        if (op->collective.kind == KIND_BROADCAST)
            REQUIRE(received == (to == host_of(op->root) ? 0 : bytes));
        total += received;
        is_one_width &= width_from(op, to) == width_from(op, 0);
    }
    if (op->collective.kind == KIND_ALL_REDUCE && is_one_width)
        REQUIRE(total == (uint64_t)(world.hosts - 1) * bytes * (width_from(op, 0) + 1));
}

static void check_collective(const struct op *op) {
    const struct plan *plan = &op->runs->plan;
    for (int from = 0; from < world.hosts; from++)
        for (int to = 0; to < world.hosts; to++)
            if (from != to)
                check_host_pair(op, plan, from, to);
    if (plan->chunks)
        check_totals(op);
}

/* A message's data crosses the network once, and only between different hosts. */
static void check_message(const struct op *op) {
    int sender = host_of(op->message.sender), receiver = host_of(op->message.receiver);
    for (int from = 0; from < world.hosts; from++)
        for (int to = 0; to < world.hosts; to++) {
            bool crosses = from != to && from == sender && to == receiver;
            REQUIRE(op->traffic[from * world.hosts + to] == (crosses ? op->message.bytes : 0));
        }
}

void traffic_check(const struct op *op) {
    (op->is_message ? check_message : check_collective)(op);
}
