#include "traffic.h"

#include "collectives.h"
#include "plan/algorithm.h"

static uint64_t local_ranks(int host) {
    return (uint64_t)topology_host_size(world.topologies, host);
}

/* A rank that is alone on its host sends its data as it is. */
static uint64_t width_from(const struct script *script, int host) {
    return kind_reduces(script->shape.kind) && local_ranks(host) > 1 ? script->shape.width : 1;
}

/* Every header goes to every host, with the blocks' lengths or a small call's data. */
static uint64_t inline_count(const struct script *script, const struct plan *plan, int from) {
    enum kind kind = script->shape.kind;
    uint64_t size = (uint64_t)world.size, has_root = world.ranks[script->root].host == from;
    if (plan->descriptor.has_blocks)
        return local_ranks(from) * 2 * size * sizeof(uint64_t);
    if (plan->algorithm != &inline_algorithm)
        return 0;
    uint64_t blocks = kind == KIND_SCATTER ? size - 1 : kind == KIND_REDUCE_SCATTER ? size : 1;
    uint64_t givers = kind_starts_at_root(kind) ? has_root
                      : kind_ends_at_root(kind) ? local_ranks(from) - has_root
                                                : local_ranks(from);
    return givers * blocks * script->lengths[0];
}

/* A block that several ranks there get crosses once, and so does one that several here add to. */
static uint64_t in_blocks(const struct script *script, int from, int to) {
    enum kind kind = script->shape.kind;
    int senders = kind == KIND_REDUCE_SCATTER ? 1 : (int)local_ranks(from);
    int receivers = kind == KIND_ALL_GATHER ? 1 : (int)local_ranks(to);
    uint64_t bytes = 0;
    for (int sender = 0; sender < senders; sender++)
        for (int receiver = 0; receiver < receivers; receiver++)
            bytes += block_bytes(script, topology_member(world.topologies, from, sender),
                                 topology_member(world.topologies, to, receiver));
    return bytes * width_from(script, from);
}

/* Into how many shares the call's one block is cut, or 0. */
static uint64_t shares_of(enum kind kind) {
    if (kind == KIND_BROADCAST)
        return (uint64_t)world.hosts - 1;
    return kind_reduces(kind) && !kind_splits(kind) ? (uint64_t)world.size : 0;
}

/* With H equal hosts, an all-reduce thus has each send (H - 1) / H * (width + 1) of the block. */
static uint64_t shares_sent(const struct script *script, int from, int to) {
    int root_host = world.ranks[script->root].host;
    if (script->shape.kind == KIND_BROADCAST)
        return to != root_host;
    bool wants_results = script->shape.kind == KIND_ALL_REDUCE || to == root_host;
    return local_ranks(to) * width_from(script, from) + (wants_results ? local_ranks(from) : 0);
}

static void check_link(const struct script *script, const struct plan *plan, int from, int to) {
    uint64_t bytes = script->shape.bytes, shares = shares_of(script->shape.kind);
    uint64_t expected = inline_count(script, plan, from), slack = 0;
    if (plan->chunks && !shares)
        expected += in_blocks(script, from, to);
    if (plan->chunks && shares) {
        uint64_t lines = shares * CACHE_LINE;
        expected += bytes * shares_sent(script, from, to) / shares;
        /* Shares are whole lines, so they are equal only in chunks that divide. */
        if (bytes % lines || (plan->chunks > 1 && plan->slice_bytes % lines))
            slack = (uint64_t)plan->chunks * lines * (width_from(script, from) + 1);
    }
    uint64_t sent = script->traffic[from * world.hosts + to];
    REQUIRE(sent <= expected + slack && expected <= sent + slack);
}

/* These hold exactly, however the shares fall. */
static void check_totals(const struct script *script) {
    uint64_t bytes = script->shape.bytes, total = 0;
    bool is_one_width = true;
    for (int to = 0; to < world.hosts; to++) {
        uint64_t received = 0;
        for (int from = 0; from < world.hosts; from++)
            received += script->traffic[from * world.hosts + to];
        if (script->shape.kind == KIND_BROADCAST)
            REQUIRE(received == (to == world.ranks[script->root].host ? 0 : bytes));
        total += received;
        is_one_width &= width_from(script, to) == width_from(script, 0);
    }
    if (script->shape.kind == KIND_ALL_REDUCE && is_one_width)
        REQUIRE(total == (uint64_t)(world.hosts - 1) * bytes * (width_from(script, 0) + 1));
}

void traffic_check(int number) {
    const struct script *script = &world.scripts[number];
    const struct plan *plan = &world.ranks[0].calls[number].plan;
    for (int from = 0; from < world.hosts; from++)
        for (int to = 0; to < world.hosts; to++)
            if (from != to)
                check_link(script, plan, from, to);
    if (plan->chunks)
        check_totals(script);
}
