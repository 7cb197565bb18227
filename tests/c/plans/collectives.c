#include "collectives.h"

#include "selection.h"
#include "stages.h"

struct collective_spec random_collective(enum kind kind, bool on_device, uint64_t bytes) {
    static const size_t widths[] = {1, 1, 2, 2, 4, WIDEST_PARTIAL};
    bool whole = kind == KIND_BROADCAST || (kind_reduces(kind) && !kind_splits(kind));
    struct collective_spec spec = {kind, on_device, .bytes = kind == KIND_BARRIER ? 0 : bytes};
    spec.in_place = pick(2);
    spec.width = widths[pick(COUNT_OF(widths))];
    if (!whole && kind != KIND_BARRIER && pick(2))
        spec.form = kind == KIND_ALL_TO_ALL ? PAIRWISE : UNEVEN;
    return spec;
}

static struct plan plan_of(struct collective_spec spec, int rank) {
    struct descriptor descriptor = {.kind = spec.kind, .on_device = spec.on_device};
    descriptor.op = spec.width == WIDEST_PARTIAL ? FERRY_AVG : FERRY_SUM;
    descriptor.dtype = spec.width == 1   ? FERRY_FLOAT32
                       : spec.width == 2 ? FERRY_BFLOAT16
                       : spec.width == 4 ? FERRY_FLOAT8_E5M2
                                         : FERRY_INT8;
    return (struct plan){descriptor, &world.limits, &world.topologies[host_of(rank)], rank,
                         .size = world.size};
}

size_t longest_slice(struct collective_spec spec) {
    struct plan plan = plan_of(spec, 0);
    plan_cut(&plan, 1024 * MIB);
    return plan.slice_bytes;
}

uint64_t block_bytes(const struct op *op, int sender, int receiver) {
    enum kind kind = op->collective.kind;
    if ((kind_starts_at_root(kind) && sender != op->root) ||
        (kind_ends_at_root(kind) && receiver != op->root))
        return 0;
    if (op->collective.form == PAIRWISE)
        return op->lengths[sender * world.size + receiver];
    return op->lengths[kind_splits(kind) ? receiver : sender];
}

/* ---- Making ---- */

static void pick_root_and_lengths(struct op *op) {
    struct collective_spec spec = op->collective;
    size_t size = (size_t)world.size, count = spec.form == PAIRWISE ? size * size : size;
    bool has_root = kind_starts_at_root(spec.kind) || kind_ends_at_root(spec.kind);
    op->root = has_root ? (int)pick(size) : 0;
    op->lengths = allocate(count * sizeof(uint64_t));
    for (size_t i = 0; i < count; i++)
        if (spec.form == EVEN || pick(3) == 0)
            op->lengths[i] = spec.bytes;
        else if (pick(2))
            op->lengths[i] = pick(spec.bytes / sizeof(word) + 1) * sizeof(word);
}

/* Gives the run its buffers. In place, the output may start at any block of the input. */
static void give_memory(struct run *run) {
    struct collective_spec spec = run->op->collective;
    bool splits = kind_splits(spec.kind);
    bool gathers =
        spec.kind == KIND_ALL_GATHER || spec.kind == KIND_GATHER || spec.kind == KIND_ALL_TO_ALL;
    int me = run->plan.rank;
    size_t blocks = splits || gathers ? (size_t)world.size : 1, room = spec.bytes / sizeof(word);
    size_t shift = spec.in_place && pick(2) ? pick(blocks) : 0;
    size_t words = (spec.in_place ? 1 : 2) * blocks * room;
    run->plan.own_block_is_apart = !shift && pick(2);
    run->memory = allocate(words * sizeof(word));
    for (size_t i = 0; i < words; i++)
        run->memory[i] = POISON;
    word *outputs = run->memory + words - blocks * room;
    for (int peer = 0; peer < world.size; peer++) {
        run->send[peer] = run->memory + room * ((size_t)(splits ? peer : me) % blocks);
        run->recv[peer] = outputs + room * (((size_t)(gathers ? peer : me) + shift) % blocks);
        for (size_t i = 0; i < room && (splits || !peer); i++)
            run->send[peer][i] = input_word(run->op, me, peer, i);
    }
}

static void describe(struct run *run) {
    const struct op *op = run->op;
    struct plan *plan = &run->plan;
    plan->descriptor.root = (uint16_t)op->root;
    /* Even in an all-to-all of equal blocks, some ranks pass only their own lengths. */
    run->is_cut =
        op->collective.form != PAIRWISE && (op->collective.kind != KIND_ALL_TO_ALL || pick(2));
    if (run->is_cut) {
        plan_set_lengths(plan, op->lengths);
        selection_cut(plan, plan->descriptor.bytes);
        return;
    }
    for (int peer = 0; peer < world.size; peer++) {
        plan->blocks.to[peer] = block_bytes(op, plan->rank, peer);
        plan->blocks.from[peer] = block_bytes(op, peer, plan->rank);
    }
    plan_leave_open(plan);
}

void collective_make(struct collective_spec spec) {
    size_t size = (size_t)world.size;
    struct op *op = world_add_op(world.size);
    op->collective = spec;
    pick_root_and_lengths(op);
    for (int rank = 0; rank < world.size; rank++) {
        struct run *run = &op->runs[rank];
        *run = (struct run){plan_of(spec, rank), op, .rank = &world.ranks[rank]};
        run->plan.blocks.to = allocate(2 * size * sizeof(uint64_t));
        run->plan.blocks.from = run->plan.blocks.to + size;
        run->send = allocate(2 * size * sizeof(word *));
        run->recv = run->send + size;
        give_memory(run);
        describe(run);
        stages_add_run(run);
    }
}

/* ---- Checking ---- */

/* Returns the right result for one element. Each host reduces its ranks in order, and then the
 * hosts' totals are reduced in order. */
static word reduced(const struct op *op, int block, size_t i) {
    word of_host[FERRY_MAX_HOSTS], total = 0;
    memset(of_host, 0, (size_t)world.hosts * sizeof *of_host);
    for (int rank = 0; rank < world.size; rank++) {
        word *sum = &of_host[host_of(rank)];
        *sum = combined(*sum, weighted(input_word(op, rank, block, i), rank));
    }
    for (int host = 0; host < world.hosts; host++)
        total = combined(total, of_host[host]);
    return rounded(total);
}

static void check_reduction(const struct op *op) {
    bool splits = kind_splits(op->collective.kind);
    for (size_t i = 0; i < op->collective.bytes / sizeof(word); i++) {
        word for_all = splits ? 0 : reduced(op, 0, i);
        for (int rank = 0; rank < world.size; rank++)
            if (i < block_bytes(op, 0, rank) / sizeof(word))
                REQUIRE(op->runs[rank].recv[rank][i] == (splits ? reduced(op, rank, i) : for_all));
    }
}

void collective_check_outputs(const struct op *op) {
    if (kind_reduces(op->collective.kind)) {
        check_reduction(op);
        return;
    }
    for (int receiver = 0; receiver < world.size; receiver++)
        for (int sender = 0; sender < world.size; sender++) {
            const word *got = op->runs[receiver].recv[sender];
            int block = kind_splits(op->collective.kind) ? receiver : 0;
            size_t words = block_bytes(op, sender, receiver) / sizeof(word);
            for (size_t i = 0; i < words; i++)
                REQUIRE(got[i] == input_word(op, sender, block, i));
        }
}
