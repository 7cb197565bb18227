#include "collectives.h"

enum { POISON = 0x5555 };

static word input(int call, int rank, int block, size_t i) {
    word whose = ((word)call * FERRY_MAX_RANKS + (word)rank) * FERRY_MAX_RANKS + (word)block;
    return scramble(whose << 32 | i);
}

struct shape_of_call random_shape(enum kind kind, bool on_device, uint64_t bytes) {
    static const size_t widths[] = {1, 1, 2, 2, 4, WIDEST_PARTIAL};
    bool whole = kind == KIND_BROADCAST || (kind_reduces(kind) && !kind_splits(kind));
    struct shape_of_call shape = {kind, on_device, .bytes = kind == KIND_BARRIER ? 0 : bytes};
    shape.in_place = pick(2);
    shape.width = widths[pick(COUNT_OF(widths))];
    if (!whole && kind != KIND_BARRIER && pick(2))
        shape.form = kind == KIND_ALL_TO_ALL ? PAIRWISE : UNEVEN;
    return shape;
}

static struct plan plan_of(struct shape_of_call shape, int rank) {
    struct descriptor descriptor = {.kind = shape.kind, .on_device = shape.on_device};
    descriptor.op = shape.width == WIDEST_PARTIAL ? FERRY_AVG : FERRY_SUM;
    descriptor.dtype = shape.width == 1   ? FERRY_FLOAT32
                       : shape.width == 2 ? FERRY_BFLOAT16
                       : shape.width == 4 ? FERRY_FLOAT8_E5M2
                                          : FERRY_INT8;
    return (struct plan){descriptor, &world.limits, &world.topologies[world.ranks[rank].host], rank,
                         .size = world.size};
}

size_t longest_slice(struct shape_of_call shape) {
    struct plan plan = plan_of(shape, 0);
    plan_cut(&plan, 1024 * MIB);
    return plan.slice_bytes;
}

uint64_t block_bytes(const struct script *script, int sender, int receiver) {
    enum kind kind = script->shape.kind;
    if ((kind_starts_at_root(kind) && sender != script->root) ||
        (kind_ends_at_root(kind) && receiver != script->root))
        return 0;
    if (script->shape.form == PAIRWISE)
        return script->lengths[sender * world.size + receiver];
    return script->lengths[kind_splits(kind) ? receiver : sender];
}

/* ---- Making ---- */

static void write_script(struct script *script, struct shape_of_call shape) {
    size_t size = (size_t)world.size, count = shape.form == PAIRWISE ? size * size : size;
    bool rooted = kind_starts_at_root(shape.kind) || kind_ends_at_root(shape.kind);
    *script = (struct script){shape, .root = rooted ? (int)pick(size) : 0};
    script->traffic = allocate((size_t)world.hosts * (size_t)world.hosts * sizeof(uint64_t));
    script->lengths = allocate(count * sizeof(uint64_t));
    for (size_t i = 0; i < count; i++)
        if (shape.form == EVEN || pick(3) == 0)
            script->lengths[i] = shape.bytes;
        else if (pick(2))
            script->lengths[i] = pick(shape.bytes / sizeof(word) + 1) * sizeof(word);
}

/* In place, an output may start where any block of the input does. */
static void give_memory(struct call *call, int number) {
    struct shape_of_call shape = call->script->shape;
    bool splits = kind_splits(shape.kind);
    bool gathers =
        shape.kind == KIND_ALL_GATHER || shape.kind == KIND_GATHER || shape.kind == KIND_ALL_TO_ALL;
    int me = call->plan.rank;
    size_t blocks = splits || gathers ? (size_t)world.size : 1, room = shape.bytes / sizeof(word);
    size_t shift = shape.in_place && pick(2) ? pick(blocks) : 0;
    size_t words = (shape.in_place ? 1 : 2) * blocks * room;
    call->plan.own_block_is_apart = !shift && pick(2);
    call->memory = allocate(words * sizeof(word));
    for (size_t i = 0; i < words; i++)
        call->memory[i] = POISON;
    word *outputs = call->memory + words - blocks * room;
    for (int peer = 0; peer < world.size; peer++) {
        call->send[peer] = call->memory + room * ((size_t)(splits ? peer : me) % blocks);
        call->recv[peer] = outputs + room * (((size_t)(gathers ? peer : me) + shift) % blocks);
        for (size_t i = 0; i < room && (splits || !peer); i++)
            call->send[peer][i] = input(number, me, peer, i);
    }
}

static void describe(struct call *call) {
    const struct script *script = call->script;
    struct plan *plan = &call->plan;
    plan->descriptor.root = (uint16_t)script->root;
    /* Some ranks spell an even all-to-all out. */
    call->is_cut =
        script->shape.form != PAIRWISE && (script->shape.kind != KIND_ALL_TO_ALL || pick(2));
    if (call->is_cut) {
        plan_set_lengths(plan, script->lengths);
        plan_cut(plan, plan->descriptor.bytes);
        return;
    }
    for (int peer = 0; peer < world.size; peer++) {
        plan->blocks.to[peer] = block_bytes(script, plan->rank, peer);
        plan->blocks.from[peer] = block_bytes(script, peer, plan->rank);
    }
    plan_leave_open(plan);
}

void call_make(int number, struct shape_of_call shape) {
    size_t size = (size_t)world.size;
    write_script(&world.scripts[number], shape);
    for (int rank = 0; rank < world.size; rank++) {
        struct call *call = &world.ranks[rank].calls[number];
        *call = (struct call){plan_of(shape, rank), .script = &world.scripts[number]};
        call->plan.sequence = number + 1;
        call->plan.blocks.to = allocate(2 * size * sizeof(uint64_t));
        call->plan.blocks.from = call->plan.blocks.to + size;
        call->send = allocate(2 * size * sizeof(word *));
        call->recv = call->send + size;
        give_memory(call, number);
        describe(call);
    }
}

void call_free(int number) {
    for (int rank = 0; rank < world.size; rank++) {
        struct call *call = &world.ranks[rank].calls[number];
        free(call->plan.blocks.to);
        free(call->send);
        free(call->memory);
    }
    free(world.scripts[number].lengths);
    free(world.scripts[number].traffic);
}

/* ---- Checking ---- */

/* Each host's ranks in order, and then the hosts in order. */
static word reduced(int number, int block, size_t i) {
    word of_host[FERRY_MAX_HOSTS], total = 0;
    memset(of_host, 0, (size_t)world.hosts * sizeof *of_host);
    for (int rank = 0; rank < world.size; rank++) {
        word *sum = &of_host[world.ranks[rank].host];
        *sum = combined(*sum, weighted(input(number, rank, block, i), rank));
    }
    for (int host = 0; host < world.hosts; host++)
        total = combined(total, of_host[host]);
    return rounded(total);
}

static void check_reduction(int number) {
    const struct script *script = &world.scripts[number];
    bool splits = kind_splits(script->shape.kind);
    for (size_t i = 0; i < script->shape.bytes / sizeof(word); i++) {
        word for_all = splits ? 0 : reduced(number, 0, i);
        for (int rank = 0; rank < world.size; rank++)
            if (i < block_bytes(script, 0, rank) / sizeof(word))
                REQUIRE(world.ranks[rank].calls[number].recv[rank][i] ==
                        (splits ? reduced(number, rank, i) : for_all));
    }
}

void call_check_outputs(int number) {
    const struct script *script = &world.scripts[number];
    if (kind_reduces(script->shape.kind)) {
        check_reduction(number);
        return;
    }
    for (int receiver = 0; receiver < world.size; receiver++)
        for (int sender = 0; sender < world.size; sender++) {
            const word *got = world.ranks[receiver].calls[number].recv[sender];
            int block = kind_splits(script->shape.kind) ? receiver : 0;
            size_t words = block_bytes(script, sender, receiver) / sizeof(word);
            for (size_t i = 0; i < words; i++)
                REQUIRE(got[i] == input(number, sender, block, i));
        }
}
