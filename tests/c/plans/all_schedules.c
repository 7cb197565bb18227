/* Model-checks the counter protocol on the real plans: visits every state that any order of the
 * lanes' steps can reach, for small calls on few ranks and slots.
 *
 *   test_all_schedules RANKS SLOTS PIECES [weakened]
 *
 * "weakened" lets uploads reuse a slot one round early, which the search must catch. */
#include "world.h"

enum { TABLE_BITS = 22, MOST_DEPTH = 1024 };

/* States are known by a 64-bit hash. */
static uint64_t table[1 << TABLE_BITS];
static size_t states_in_table, states;

static bool is_new(uint64_t hash) {
    size_t at = hash % COUNT_OF(table);
    while (table[at] && table[at] != hash)
        at = (at + 1) % COUNT_OF(table);
    if (table[at])
        return false;
    CHECK(++states_in_table < COUNT_OF(table) / 4 * 3);
    table[at] = hash;
    states++;
    return true;
}

/* A lane's place, and the memory, decide all that can follow. */
static uint64_t hash_state(void) {
    uint64_t hash = world.memory_hash ^ scramble(world.seed);
    for (int rank = 0; rank < world.size; rank++)
        for (int lane = 0; lane < LANE_COUNT; lane++) {
            const struct cursor *cursor = &world.ranks[rank].lanes[lane];
            hash = scramble(hash + (uint64_t)(cursor->call << 20 | cursor->step) +
                            ((uint64_t)(cursor->piece + 1) << 8));
        }
    return hash | 1;
}

static void explore(int depth) {
    CHECK(depth < MOST_DEPTH);
    if (!is_new(hash_state()))
        return;
    bool can_move = false;
    for (int i = 0; i < world.size * LANE_COUNT; i++) {
        size_t mark = world_mark();
        if (world_advance(&world.ranks[i / LANE_COUNT], i % LANE_COUNT)) {
            can_move = true;
            explore(depth + 1);
        }
        world_undo(mark);
    }
    if (!can_move)
        world_check_results();
}

static void check_pair(enum kind first, enum kind second, int memories, uint64_t pieces) {
    world_begin_trial(2);
    for (int number = 0; number < 2; number++) {
        enum kind kind = number ? second : first;
        bool on_device = memories >> number & 1;
        size_t piece = on_device ? world.limits.slot_bytes : world.limits.host_piece_bytes;
        size_t chunk = round_down(piece / plan_cells(kind, world.size), CACHE_LINE);
        /* The second is small enough for a letter, or has one piece. */
        uint64_t bytes = number ? (pick(2) ? 8 : chunk) : pieces * chunk;
        world_make_call(number, random_shape(kind, on_device, bytes));
    }
    if (states_in_table > COUNT_OF(table) / 4) {
        memset(table, 0, sizeof table);
        states_in_table = 0;
    }
    explore(0);
    world_end_trial();
}

int main(int count, char **arguments) {
    uint64_t ranks, slots, pieces;
    CHECK(count >= 4 && parse_number(arguments[1], &ranks) && parse_number(arguments[2], &slots) &&
          parse_number(arguments[3], &pieces) && ranks <= 3 && slots <= MOST_SLOTS);
    world.size = (int)ranks;
    world.limits = (struct limits){ranks * CACHE_LINE, slots, LETTER_BYTES, 1, ranks * CACHE_LINE};
    world.is_undoable = true;
    world.slot_wait_slack = count > 4;
    for (int first = 0; first < KIND_COUNT; first++)
        for (int second = 0; second < KIND_COUNT; second++)
            for (int memories = 0; memories < 4; memories++)
                check_pair(first, second, memories, pieces);
    printf("%zu states of %llu pairs of calls\n", states, (unsigned long long)world.seed);
    return 0;
}
