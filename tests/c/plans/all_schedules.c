/* Model-checks the protocol on the real plans. For small ops on few ranks and slots, the search
 * visits every state that any order of the actors' steps can reach.
 *
 *   test_all_schedules OPS LAYOUT SLOTS CHUNKS [FAULT]
 *
 * OPS is one of:
 *   collectives   every pair of collectives in a row
 *   messages      three messages in a row on one channel, from the first rank to the last
 *   two-channels  two messages on different channels, in both directions among others
 *   mixed         every collective beside a message
 *
 * LAYOUT has a letter for each rank's host, such as "aa" or "ab". CHUNKS is the length of the
 * longest op. FAULT names a fault from faults.c, which the search must then catch. */
#include "collectives.h"
#include "connections.h"
#include "faults.h"
#include "messages.h"
#include "stages.h"

enum { TABLE_BITS = 22, MAX_DEPTH = 1024 };

/* ---- The search ---- */

/* The table holds a 64-bit hash of each state that has been visited. */
static uint64_t table[1 << TABLE_BITS];
static size_t states_in_table, states;
static bool passes_waits_at_once;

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

/* The stages' cursors, the memory and the work requests in flight decide all that can follow. */
static uint64_t hash_state(void) {
    uint64_t hash = undo.memory_hash ^ connections_hash() ^ scramble(world.seed);
    return scramble(scramble(hash) + stages_hash()) | 1;
}

static void explore(int depth) {
    CHECK(depth < MAX_DEPTH);
    if (passes_waits_at_once)
        stages_pass_waits();
    if (!is_new(hash_state()))
        return;
    bool can_move = false;
    for (int actor = 0; actor < world.actor_count; actor++) {
        size_t mark = undo_mark();
        if (world.actors[actor].advance(world.actors[actor].state)) {
            can_move = true;
            explore(depth + 1);
        }
        undo_back_to(mark);
    }
    if (!can_move)
        world_check_results();
}

static void search_trial(void) {
    if (states_in_table > COUNT_OF(table) / 4) {
        memset(table, 0, sizeof table);
        states_in_table = 0;
    }
    world_start_trial();
    size_t mark = undo_mark();
    undo.is_on = true;
    explore(0);
    undo.is_on = false;
    undo_back_to(mark);
    world_end_trial();
}

/* ---- The trials ---- */

/* With 0 chunks, the collective has either one element, which fits a header, or one whole chunk. */
static void make_collective(enum kind kind, bool on_device, uint64_t chunks) {
    struct collective_spec spec = random_collective(kind, on_device, 0);
    size_t slice = longest_slice(spec);
    if (kind != KIND_BARRIER)
        spec.bytes = chunks ? chunks * slice : pick(2) ? sizeof(word) : slice;
    collective_make(spec);
}

static void search_collectives(uint64_t chunks) {
    for (int first = 0; first < COLLECTIVE_KINDS; first++)
        for (int second = 0; second < COLLECTIVE_KINDS; second++)
            for (int memories = 0; memories < 4; memories++) {
                world_begin_trial();
                make_collective(first, memories & 1, chunks);
                make_collective(second, memories & 2, 0);
                search_trial();
            }
}

enum size_class { LONGEST, OVER_ONE_CHUNK, ONE_CHUNK, UNDER_ONE_CHUNK, EMPTY, SIZE_CLASSES };
/* A variant is a size class, and host or device memory at each end. */
enum { MEMORY_PAIRS = 4, VARIANTS = SIZE_CLASSES * MEMORY_PAIRS };

static void make_message(int sender, int receiver, bool is_tagged, size_t variant,
                         uint64_t chunks) {
    struct message_spec spec = {sender, receiver, is_tagged, variant & 1, .to_device = variant & 2};
    size_t chunk = message_chunk_bytes(spec);
    const uint64_t sizes[SIZE_CLASSES] = {
        [LONGEST] = chunks * chunk,
        [OVER_ONE_CHUNK] = chunk + sizeof(word),
        [ONE_CHUNK] = chunk,
        [UNDER_ONE_CHUNK] = chunk - sizeof(word),
        [EMPTY] = 0,
    };
    spec.bytes = sizes[variant / MEMORY_PAIRS];
    message_make(spec);
}

/* The first two messages take every pair of variants. The third takes a random one. */
static void search_messages(uint64_t chunks) {
    for (size_t first = 0; first < VARIANTS; first++)
        for (size_t second = 0; second < VARIANTS; second++)
            for (int is_tagged = 0; is_tagged < 2; is_tagged++) {
                world_begin_trial();
                make_message(0, world.size - 1, is_tagged, first, chunks);
                make_message(0, world.size - 1, is_tagged, second, chunks);
                make_message(0, world.size - 1, is_tagged, pick(VARIANTS), chunks);
                search_trial();
            }
}

/* A long message from the first rank to the last meets one on each other channel of those ranks. */
static void search_two_channels(uint64_t chunks) {
    int last = world.size - 1;
    for (size_t memories = 0; memories < MEMORY_PAIRS; memories++)
        for (int is_tagged = 0; is_tagged < 2; is_tagged++)
            for (int other = 0; other < 8; other++) {
                int sender = other & 1 ? last : 0, receiver = other & 2 ? last : 0;
                bool other_is_tagged = other & 4;
                if (sender == 0 && receiver == last && other_is_tagged == is_tagged)
                    continue;
                world_begin_trial();
                make_message(0, last, is_tagged, memories, chunks);
                make_message(sender, receiver, other_is_tagged, pick(MEMORY_PAIRS), chunks);
                search_trial();
            }
}

/* Between hosts, the message shares its connections with the collective. */
static void search_mixed(uint64_t chunks) {
    for (int kind = 0; kind < COLLECTIVE_KINDS; kind++)
        for (int on_device = 0; on_device < 2; on_device++)
            for (int is_tagged = 0; is_tagged < 2; is_tagged++) {
                world_begin_trial();
                make_collective(kind, on_device, 0);
                make_message(0, world.size - 1, is_tagged, pick(MEMORY_PAIRS), chunks);
                search_trial();
            }
}

static const struct search {
    const char *name;
    void (*run)(uint64_t chunks);
} searches[] = {
    {"collectives", search_collectives},
    {"messages", search_messages},
    {"two-channels", search_two_channels},
    {"mixed", search_mixed},
};

int main(int count, char **arguments) {
    uint64_t slots, chunks;
    CHECK((count == 5 || count == 6) && parse_number(arguments[3], &slots) && slots >= 1 &&
          parse_number(arguments[4], &chunks) && chunks >= 1);
    const struct search *search = searches;
    while (strcmp(search->name, arguments[1]) != 0)
        CHECK_THAT(++search < searches + COUNT_OF(searches), "unknown ops: %s", arguments[1]);
    fault_choose(count == 6 ? arguments[5] : "none");
    size_t slot_bytes = strlen(arguments[2]) * CACHE_LINE;
    world_open_layout(arguments[2], (struct limits){.slot_bytes = slot_bytes,
                                                    .slot_count = slots,
                                                    .inline_bytes = INLINE_BYTES,
                                                    .header_count = 1,
                                                    .host_chunk_bytes = slot_bytes,
                                                    .pair_slot_bytes = 2 * (size_t)CACHE_LINE,
                                                    .pair_slot_count = slots,
                                                    .pair_host_chunk_bytes = CACHE_LINE});
    /* Counters only grow, so the moment at which a stage passes a wait changes nothing. Passing
     * waits at once saves states, which the larger searches need. */
    passes_waits_at_once = world.hosts > 1 || search->run == search_mixed;
    search->run(chunks);
    printf("%zu states of %llu trials\n", states, (unsigned long long)world.seed);
    world_close();
    return 0;
}
