/* Runs all ranks' plans in one process, step by step, under seeded random schedules. Each word of
 * the arena remembers the round that it holds, so that a slot that is read too early or
 * overwritten too soon is caught at that read, whatever the values. */
#include "base/ranks.h"
#include "check.h"
#include "plan/plan.h"

typedef uint64_t word;
enum { MOST_RANKS = 9, MOST_SLOTS = 4, SLOT_BYTES = 1152, LETTER_BYTES = 128, LETTERS = 2 };
enum { CALLS = 4, SLOT_WORDS = SLOT_BYTES / sizeof(word), POISON = 0x5555 };

struct cell {
    word value;
    int64_t stamp; /* the round + 1, or minus the call's number in a letter */
};

struct call {
    struct plan plan;
    int64_t first_round;
    bool is_cut, published;
    word *send[MOST_RANKS], *recv[MOST_RANKS], *memory;
    size_t room; /* words a block */
};

struct cursor {
    int call;
    int64_t piece, round;
    int step;
    bool loaded;
    struct steps steps;
};

struct rank {
    struct call calls[CALLS];
    struct cursor lanes[LANE_COUNT];
    int64_t counters[COUNTER_COUNT];
    /* If set, device pieces run strictly in plan_serial_turn's order. */
    bool one_ring;
    int ring_call;
    int64_t ring_turn;
    struct cell slots[MOST_SLOTS * SLOT_WORDS];
    struct cell letters[LETTERS][LETTER_BYTES / sizeof(word)];
    int64_t letter_of[LETTERS];
};

static struct world {
    int size;
    struct limits limits;
    uint64_t random, seed;
    struct rank ranks[MOST_RANKS];
} world;

#define REQUIRE(condition)                                                                         \
    CHECK_THAT(condition, "%d ranks, seed %llu", world.size, (unsigned long long)world.seed)

static size_t pick(size_t choices) {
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

/* ---- Memory ---- */

static struct cell *cell_at(const struct call *call, struct place place, size_t i) {
    struct rank *owner = &world.ranks[place.rank];
    size_t at = place.offset / sizeof(word) + i;
    if (place.space == SPACE_SLOTS) {
        REQUIRE(at < world.limits.slot_count * SLOT_WORDS);
        return &owner->slots[at];
    }
    REQUIRE(at < COUNT_OF(owner->letters[0]));
    return &owner->letters[call->plan.sequence % LETTERS][at];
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
        *cell_at(call, place, i) = (struct cell){value, stamp};
        return;
    }
    /* No output before the ranks have compared descriptors. */
    for (int rank = 0; rank < world.size; rank++)
        REQUIRE(world.ranks[rank].calls[call->plan.sequence - 1].published);
    *user_word(call, place, i) = value;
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
    struct roll_call roll = {.size = world.size};
    int64_t sequence = call->plan.sequence;
    for (int rank = 0; rank < world.size; rank++) {
        const struct call *theirs = &world.ranks[rank].calls[sequence - 1];
        if (!theirs->published)
            return false;
        REQUIRE(world.ranks[rank].letter_of[sequence % LETTERS] == sequence);
        roll.descriptors[rank] = theirs->plan.descriptor;
        roll.blocks[rank] = &theirs->plan.blocks;
    }
    uint64_t longest;
    OK(roll_call_compare(&roll, &longest));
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
            if (world.ranks[take_lowest_rank(&ranks)].counters[step->counter] < step->value)
                return false;
        return true;
    case STEP_POST:
        REQUIRE(step->value == rank->counters[step->counter] + 1);
        rank->counters[step->counter] = step->value;
        return true;
    case STEP_PUBLISH:
        rank->letter_of[sequence % LETTERS] = sequence;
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
    for (; rank->ring_call < cursor->call; rank->ring_call++, rank->ring_turn = 0) {
        const struct call *earlier = &rank->calls[rank->ring_call];
        if (earlier->plan.descriptor.on_device && rank->ring_turn < 2 * earlier->plan.pieces)
            return false;
    }
    int64_t piece;
    return plan_serial_turn(plan, rank->ring_turn, &piece) == lane && piece == cursor->piece;
}

/* One step, if it can run. */
static bool advance(struct rank *rank, enum lane lane) {
    struct cursor *cursor = &rank->lanes[lane];
    if (cursor->call == CALLS || !ring_allows(rank, lane))
        return false;
    struct call *call = &rank->calls[cursor->call];
    if (!cursor->loaded && cursor->piece < 0)
        plan_opening(&call->plan, lane, &cursor->steps);
    else if (!cursor->loaded)
        plan_piece(&call->plan, lane, cursor->round, cursor->piece, &cursor->steps);
    cursor->loaded = true;
    if (cursor->step < cursor->steps.count) {
        bool ran = run_step(rank, cursor, &cursor->steps.at[cursor->step]);
        cursor->step += ran;
        return ran;
    }
    REQUIRE(call->is_cut);
    rank->ring_turn += cursor->piece >= 0 && lane != LANE_SUM && call->plan.descriptor.on_device;
    cursor->loaded = false;
    cursor->step = 0;
    if (++cursor->piece == call->plan.pieces) {
        cursor->round += call->plan.pieces;
        cursor->piece = -1;
        cursor->call++;
    }
    return true;
}

/* Lanes get very different speeds, which change now and then. */
static void run_schedule(void) {
    size_t lanes = (size_t)world.size * LANE_COUNT;
    size_t laziness[MOST_RANKS * LANE_COUNT] = {0};
    for (bool moved = true; moved;) {
        moved = false;
        if (pick(16) == 0)
            for (size_t i = 0; i < lanes; i++)
                laziness[i] = pick(3) ? 0 : 1000;
        for (int eager = 1; eager >= 0 && !moved; eager--)
            for (size_t i = pick(lanes), end = i + lanes; i < end && (eager || !moved); i++)
                for (size_t burst = eager && laziness[i % lanes] ? 0 : 1 + pick(8); burst; burst--)
                    moved |= advance(&world.ranks[i % lanes / LANE_COUNT], i % LANE_COUNT);
    }
    for (size_t i = 0; i < lanes; i++)
        REQUIRE(world.ranks[i / LANE_COUNT].lanes[i % LANE_COUNT].call == CALLS); /* no deadlock */
}

/* ---- Calls ---- */

struct shape_of_call {
    enum kind kind;
    bool on_device, in_place;
    enum { EVEN, UNEVEN, PAIRWISE } form;
    uint64_t bytes;
};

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

static void make_call(int number, struct shape_of_call shape) {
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

static struct shape_of_call random_shape(enum kind kind, bool on_device, uint64_t bytes) {
    bool whole = kind == KIND_BROADCAST || (kind_reduces(kind) && !kind_splits(kind));
    int form = whole || kind == KIND_BARRIER || pick(2) ? EVEN
               : kind == KIND_ALL_TO_ALL                ? PAIRWISE
                                                        : UNEVEN;
    return (struct shape_of_call){kind, on_device, pick(2), form, kind == KIND_BARRIER ? 0 : bytes};
}

/* The call under test runs among random others, as slots pass from one kind to another. */
static void run_trial(enum kind kind, bool on_device, uint64_t bytes) {
    world.random = ++world.seed << 32;
    memset(world.ranks, 0, (size_t)world.size * sizeof *world.ranks);
    for (int rank = 0; rank < world.size; rank++) {
        world.ranks[rank].one_ring = pick(2);
        for (int lane = 0; lane < LANE_COUNT; lane++)
            world.ranks[rank].lanes[lane].piece = -1;
    }
    for (int number = 0; number < CALLS; number++) {
        struct shape_of_call other =
            random_shape(pick(KIND_COUNT), pick(2), 8 * pick(1 << pick(8)));
        make_call(number, number == 1 ? random_shape(kind, on_device, bytes) : other);
    }
    run_schedule();
    for (int rank = 0; rank < world.size; rank++)
        for (int number = 0; number < CALLS; number++) {
            check_call(&world.ranks[rank].calls[number], number);
            free(world.ranks[rank].calls[number].memory);
        }
}

static void run_around(enum kind kind, bool on_device, uint64_t boundary) {
    boundary = round_up(boundary, sizeof(word));
    for (uint64_t bytes = boundary - sizeof(word); bytes <= boundary + sizeof(word); bytes += 8)
        run_trial(kind, on_device, bytes);
}

static void run_kind(enum kind kind, bool on_device) {
    size_t cells = kind_splits(kind) ? (size_t)world.size : 1;
    size_t piece = on_device ? SLOT_BYTES : world.limits.host_piece_bytes;
    size_t chunk = round_down(piece / cells, CACHE_LINE);
    run_around(kind, on_device, sizeof(word));
    run_around(kind, on_device, LETTER_BYTES / cells);
    run_around(kind, on_device, SLOT_BYTES / 2);
    for (size_t lines = 1; lines <= (size_t)world.size; lines++)
        run_around(kind, on_device, (kind_splits(kind) ? 0 : chunk) + lines * CACHE_LINE);
    for (size_t pieces = 1; pieces <= 2 * world.limits.slot_count + 1; pieces++)
        run_around(kind, on_device, pieces * chunk);
}

/* Takes the number of ranks. */
int main(int count, char **arguments) {
    CHECK(count == 2);
    world.size = (int)strtol(arguments[1], NULL, 10);
    CHECK(world.size >= 1 && world.size <= MOST_RANKS);
    for (size_t slots = 1; slots <= MOST_SLOTS; slots *= 2) {
        world.limits = (struct limits){SLOT_BYTES, slots, LETTER_BYTES, LETTERS, 640};
        for (int kind = 0; kind < KIND_COUNT; kind++) {
            run_kind(kind, false);
            run_kind(kind, true);
        }
    }
    printf("%llu schedules\n", (unsigned long long)world.seed);
    return 0;
}
