#include "world.h"

struct world world;

size_t pick(size_t choices) {
    CHECK(choices > 0);
    return next_random(&world.random) % choices;
}

static word input(int call, int rank, int block, size_t i) {
    return scramble((((uint64_t)call * 16 + (uint64_t)rank) * 16 + (uint64_t)block) << 32 | i);
}

/* Neither commutative nor associative, so the order of the ranks shows. */
static word combine(word total, word value) {
    return total * 31 + value;
}

/* ---- Undoing ---- */

static struct change {
    void *address;
    size_t bytes;
    uint64_t memory_hash;
    unsigned char before[32];
} changes[1 << 16];
static size_t change_count;

static void remember(void *address, size_t bytes) {
    if (!world.is_undoable)
        return;
    CHECK(change_count < COUNT_OF(changes) && bytes <= sizeof changes->before);
    changes[change_count] = (struct change){address, bytes, .memory_hash = world.memory_hash};
    memcpy(changes[change_count++].before, address, bytes);
}

#define REMEMBER(place) remember(&(place), sizeof(place))

static void set_word(word *place, word value) {
    REMEMBER(*place);
    if (world.is_undoable)
        world.memory_hash ^= scramble(scramble((uintptr_t)place) + *place) ^
                             scramble(scramble((uintptr_t)place) + value);
    *place = value;
}

size_t world_mark(void) {
    return change_count;
}

void world_undo(size_t mark) {
    while (change_count > mark) {
        const struct change *change = &changes[--change_count];
        memcpy(change->address, change->before, change->bytes);
        world.memory_hash = change->memory_hash;
    }
}

/* ---- Memory ---- */

static struct cell *cell_at(const struct call *call, struct place place, size_t i) {
    struct rank *owner = &world.ranks[place.rank];
    size_t at = place.offset / sizeof(word) + i;
    if (place.space == SPACE_SLOTS) {
        REQUIRE(at < world.limits.slot_count * SLOT_WORDS);
        return &owner->slots[at];
    }
    REQUIRE(at < COUNT_OF(owner->letters[0]));
    return &owner->letters[call->plan.sequence % (int64_t)world.limits.letter_count][at];
}

static word *user_word(const struct call *call, struct place place, size_t i) {
    bool sends = place.space == SPACE_SEND;
    size_t at = place.offset / sizeof(word) + i;
    REQUIRE(at * sizeof(word) <
                (sends ? call->plan.blocks.to : call->plan.blocks.from)[place.rank] ||
            (sends && kind_reduces(call->plan.descriptor.kind) && at < call->room));
    return (sends ? call->send : call->recv)[place.rank] + at;
}

static word load(const struct call *call, struct place place, size_t i, int64_t stamp) {
    if (place.space == SPACE_SEND)
        return *user_word(call, place, i);
    REQUIRE(place.space != SPACE_RECV && cell_at(call, place, i)->stamp == stamp);
    return cell_at(call, place, i)->value;
}

static void store(const struct call *call, struct place place, size_t i, int64_t stamp,
                  word value) {
    REQUIRE(place.space != SPACE_SEND);
    if (place.space != SPACE_RECV) {
        set_word(&cell_at(call, place, i)->value, value);
        set_word((word *)&cell_at(call, place, i)->stamp, (word)stamp);
        return;
    }
    /* No output before the ranks have compared descriptors. */
    for (int rank = 0; rank < world.size; rank++)
        REQUIRE(world.ranks[rank].calls[call->plan.sequence - 1].published);
    set_word(user_word(call, place, i), value);
}

/* ---- Steps ---- */

static void move(const struct call *call, const struct step *step, int64_t stamp) {
    for (size_t i = 0; i < step->bytes / sizeof(word); i++) {
        word value = step->kind == STEP_COPY ? load(call, step->from, i, stamp) : 0;
        for (int rank = 0; rank < world.size && step->kind == STEP_REDUCE; rank++) {
            struct place from = {step->from.space, rank, step->from.offset};
            value =
                combine(value, load(call, rank == call->plan.rank ? step->own : from, i, stamp));
        }
        store(call, step->to, i, stamp, value);
    }
}

static bool agree(struct call *call) {
    static const struct group unnamed;
    struct roll_call roll = {.group = &unnamed, .size = world.size};
    int64_t sequence = call->plan.sequence;
    for (int rank = 0; rank < world.size; rank++) {
        const struct call *theirs = &world.ranks[rank].calls[sequence - 1];
        if (!theirs->published)
            return false;
        REQUIRE(world.ranks[rank].letter_of[sequence % (int64_t)world.limits.letter_count] ==
                sequence);
        roll.descriptors[rank] = theirs->plan.descriptor;
        roll.blocks[rank] = &theirs->plan.blocks;
    }
    uint64_t longest;
    OK(roll_call_compare(&roll, &longest));
    REMEMBER(call->is_cut);
    REMEMBER(call->plan.pieces);
    if (!call->is_cut)
        plan_cut(&call->plan, longest);
    call->is_cut = true;
    return true;
}

static bool run_step(struct rank *rank, struct cursor *cursor, const struct step *step) {
    struct call *call = &rank->calls[cursor->call];
    int64_t sequence = call->plan.sequence;
    switch (step->kind) {
    case STEP_WAIT:
        for (uint64_t ranks = step->ranks; ranks;)
            if (world.ranks[take_lowest_rank(&ranks)].counters[step->counter] <
                step->value - (step->counter == COUNTER_DOWN ? world.slot_wait_slack : 0))
                return false;
        return true;
    case STEP_POST:
        REQUIRE(step->value == rank->counters[step->counter] + 1);
        REMEMBER(rank->counters[step->counter]);
        rank->counters[step->counter] = step->value;
        return true;
    case STEP_PUBLISH:
        REMEMBER(rank->letter_of);
        REMEMBER(call->published);
        rank->letter_of[sequence % (int64_t)world.limits.letter_count] = sequence;
        call->published = true;
        return true;
    case STEP_AGREE:
        return agree(call);
    default:
        move(call, step, cursor->piece < 0 ? -sequence : cursor->round + cursor->piece + 1);
        return true;
    }
}

static bool ring_allows(struct rank *rank, enum lane lane) {
    const struct cursor *cursor = &rank->lanes[lane];
    const struct plan *plan = &rank->calls[cursor->call].plan;
    if (!rank->one_ring || lane == LANE_SUM || cursor->piece < 0 || !plan->descriptor.on_device)
        return true;
    REMEMBER(rank->ring_call);
    REMEMBER(rank->ring_turn);
    for (; rank->ring_call < cursor->call; rank->ring_call++, rank->ring_turn = 0) {
        const struct call *earlier = &rank->calls[rank->ring_call];
        if (earlier->plan.descriptor.on_device && rank->ring_turn < 2 * earlier->plan.pieces)
            return false;
    }
    int64_t piece;
    return plan_serial_turn(plan, rank->ring_turn, &piece) == lane && piece == cursor->piece;
}

bool world_advance(struct rank *rank, enum lane lane) {
    struct cursor *cursor = &rank->lanes[lane];
    if (cursor->call == world.calls || !ring_allows(rank, lane))
        return false;
    struct call *call = &rank->calls[cursor->call];
    struct steps steps;
    if (cursor->piece < 0)
        plan_opening(&call->plan, lane, &steps);
    else
        plan_piece(&call->plan, lane, cursor->round, cursor->piece, &steps);
    REMEMBER(*cursor);
    if (steps.count && !run_step(rank, cursor, &steps.at[cursor->step]))
        return false;
    if (++cursor->step < steps.count)
        return true;
    REMEMBER(rank->ring_turn);
    REQUIRE(call->is_cut);
    rank->ring_turn += cursor->piece >= 0 && lane != LANE_SUM && call->plan.descriptor.on_device;

    cursor->step = 0;
    if (++cursor->piece == call->plan.pieces) {
        cursor->round += call->plan.pieces;
        cursor->piece = -1;
        cursor->call++;
    }
    return true;
}

/* ---- Calls ---- */

static void give_memory(struct call *call, int number, size_t room, bool in_place) {
    enum kind kind = call->plan.descriptor.kind;
    int me = call->plan.rank;
    bool gathers = kind == KIND_ALL_GATHER || kind == KIND_GATHER || kind == KIND_ALL_TO_ALL;
    call->room = room;
    call->memory = allocate(2 * room * (size_t)world.size * sizeof(word));
    word *outputs = call->memory + (in_place ? 0 : room * (size_t)world.size);
    for (size_t i = 0; i < 2 * room * (size_t)world.size; i++)
        call->memory[i] = POISON;
    for (int peer = 0; peer < world.size; peer++) {
        int block = kind_splits(kind) ? peer : me;
        call->send[peer] = call->memory + room * (size_t)block;
        call->recv[peer] = outputs + room * (size_t)(gathers ? peer : me);
        for (size_t i = 0; i < room; i++)
            call->send[peer][i] = input(number, me, kind_splits(kind) ? peer : 0, i);
    }
}

void world_make_call(int number, struct shape_of_call shape) {
    uint64_t lengths[MOST_RANKS][MOST_RANKS] = {{0}};
    for (int a = 0; a < world.size; a++)
        for (int b = 0; b < world.size; b++)
            lengths[a][b] = shape.form == EVEN || pick(3) == 0
                                ? shape.bytes
                                : pick(shape.bytes / sizeof(word) + 1) * sizeof(word) * pick(2);
    bool rooted = kind_starts_at_root(shape.kind) || kind_ends_at_root(shape.kind);
    size_t root = rooted ? pick((size_t)world.size) : 0;
    for (int rank = 0; rank < world.size; rank++) {
        struct call *call = &world.ranks[rank].calls[number];
        struct plan *plan = &call->plan;
        *plan = (struct plan){{.kind = shape.kind, .root = root, .on_device = shape.on_device},
                              &world.limits,
                              rank,
                              world.size,
                              .sequence = number + 1};
        plan->own_block_is_apart = !shape.in_place && pick(2);
        plan_set_lengths(plan, lengths[0]);
        /* Some ranks spell an even all-to-all out. */
        call->is_cut = shape.form != PAIRWISE && (shape.kind != KIND_ALL_TO_ALL || pick(2));
        for (int peer = 0; peer < world.size && !call->is_cut; peer++) {
            plan->blocks.to[peer] = lengths[rank][peer];
            plan->blocks.from[peer] = lengths[peer][rank];
        }
        if (call->is_cut)
            plan_cut(plan, plan->descriptor.bytes);
        else
            plan_leave_open(plan);
        give_memory(call, number, shape.bytes / sizeof(word), shape.in_place);
    }
}

static void check_call(const struct call *call, int number) {
    enum kind kind = call->plan.descriptor.kind;
    int block = kind_splits(kind) ? call->plan.rank : 0;
    for (int sender = 0; sender < world.size; sender++)
        for (size_t i = 0; i < call->plan.blocks.from[sender] / sizeof(word); i++) {
            word expected = kind_reduces(kind) ? 0 : input(number, sender, block, i);
            for (int rank = 0; rank < world.size && kind_reduces(kind); rank++)
                expected = combine(expected, input(number, rank, block, i));
            REQUIRE(call->recv[sender][i] == expected);
        }
}

struct shape_of_call random_shape(enum kind kind, bool on_device, uint64_t bytes) {
    bool whole = kind == KIND_BROADCAST || (kind_reduces(kind) && !kind_splits(kind));
    int form = whole || kind == KIND_BARRIER || pick(2) ? EVEN
               : kind == KIND_ALL_TO_ALL                ? PAIRWISE
                                                        : UNEVEN;
    return (struct shape_of_call){kind, on_device, pick(2), form, kind == KIND_BARRIER ? 0 : bytes};
}

void world_begin_trial(int calls) {
    world.random = ++world.seed << 32;
    world.calls = calls;
    memset(world.ranks, 0, (size_t)world.size * sizeof *world.ranks);
    for (int rank = 0; rank < world.size; rank++) {
        world.ranks[rank].one_ring = pick(2);
        for (int lane = 0; lane < LANE_COUNT; lane++)
            world.ranks[rank].lanes[lane].piece = -1;
    }
}

void world_check_results(void) {
    for (int rank = 0; rank < world.size; rank++) {
        for (int lane = 0; lane < LANE_COUNT; lane++)
            REQUIRE(world.ranks[rank].lanes[lane].call == world.calls); /* no deadlock */
        for (int number = 0; number < world.calls; number++)
            check_call(&world.ranks[rank].calls[number], number);
    }
}

void world_end_trial(void) {
    for (int rank = 0; rank < world.size; rank++)
        for (int number = 0; number < world.calls; number++)
            free(world.ranks[rank].calls[number].memory);
}
