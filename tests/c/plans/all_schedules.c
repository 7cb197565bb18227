/* Model-checks the counter protocol on the real plans: visits every state that any order of the
 * stages' steps and the links' deliveries can reach, for small calls on few ranks and slots.
 *
 *   test_all_schedules RANKS SLOTS CHUNKS [weakened]
 *
 * RANKS is a number of ranks on one host, or a layout such as "ab" or "aab". "weakened" lets
 * uploads reuse a slot one round early, which the search must catch. */
#include "collectives.h"
#include "connections.h"

enum { TABLE_BITS = 22, MAX_DEPTH = 1024 };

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

/* The stages' places, the memory and the parcels decide all that can follow. */
static uint64_t hash_state(void) {
    uint64_t hash = undo.memory_hash ^ links_hash() ^ scramble(world.seed);
    for (int rank = 0; rank < world.size; rank++)
        for (int stage = 0; stage < stage_count(); stage++) {
            const struct cursor *cursor = &world.ranks[rank].stages[stage].cursor;
            hash = scramble(hash + (uint64_t)(cursor->call << 20 | cursor->step) +
                            ((uint64_t)(cursor->chunk + 1) << 8));
        }
    return hash | 1;
}

static void explore(int depth) {
    CHECK(depth < MAX_DEPTH);
    /* Counters only grow, so when a stage passes a wait changes nothing, but multiplies states. */
    if (world.hosts > 1)
        world_pass_waits();
    if (!is_new(hash_state()))
        return;
    bool can_move = false;
    for (int rank = 0; rank < world.size; rank++)
        for (int actor = 0; actor < world.actors; actor++) {
            size_t mark = undo_mark();
            if (world_advance(&world.ranks[rank], actor)) {
                can_move = true;
                explore(depth + 1);
            }
            undo_back_to(mark);
        }
    if (!can_move)
        world_check_results();
}

static void check_pair(enum kind first, enum kind second, int memories, uint64_t chunks) {
    world_begin_trial(2);
    for (int number = 0; number < 2; number++) {
        struct shape_of_call shape =
            random_shape(number ? second : first, memories >> number & 1, 0);
        size_t slice = longest_slice(shape);
        /* The second is small enough for a header, or has one chunk. */
        if (shape.kind != KIND_BARRIER)
            shape.bytes = number ? (pick(2) ? sizeof(word) : slice) : chunks * slice;
        call_make(number, shape);
    }
    if (states_in_table > COUNT_OF(table) / 4) {
        memset(table, 0, sizeof table);
        states_in_table = 0;
    }
    size_t mark = undo_mark();
    world_start();
    explore(0);
    undo_back_to(mark);
    world_end_trial();
}

int main(int count, char **arguments) {
    uint64_t ranks, slots, chunks;
    CHECK(count >= 4 && parse_number(arguments[2], &slots) && slots >= 1 &&
          parse_number(arguments[3], &chunks));
    char one_host[] = "aaa";
    const char *layout = arguments[1];
    if (parse_number(layout, &ranks)) {
        CHECK(ranks >= 1 && ranks <= strlen(one_host));
        layout = one_host + strlen(one_host) - ranks;
    }
    size_t slot_bytes = strlen(layout) * CACHE_LINE;
    world_open_layout(layout, (struct limits){slot_bytes, 0, slots, INLINE_BYTES, 1,
                                              .host_chunk_bytes = slot_bytes});
    undo.is_on = true;
    world.slot_wait_slack = count > 4;
    for (int first = 0; first < COLLECTIVE_KINDS; first++)
        for (int second = 0; second < COLLECTIVE_KINDS; second++)
            for (int memories = 0; memories < 4; memories++)
                check_pair(first, second, memories, chunks);
    printf("%zu states of %llu pairs of calls\n", states, (unsigned long long)world.seed);
    world_close();
    return 0;
}
