/* Runs seeded random schedules, with sizes around every boundary of chunks, slots and receive
 * buffers.
 *
 *   test_plans RANKS
 *
 * The program runs that many ranks on one host, then each layout of that size, and then one of the
 * large layouts. */
#include "collectives.h"
#include "messages.h"
#include "plan/chunk.h"
#include "selection.h"

enum { MAX_RANKS = 9, MAX_SLOTS = 5, SLOT_BYTES = 1152, HOST_CHUNK_BYTES = 640, HEADERS = 2 };
enum { PAIR_SLOT_BYTES = 192, PAIR_HOST_CHUNK_BYTES = 128 };

static const char *const layouts[] = {
    "ab",      "aab",     "aba",      "abb",      "abc",       "aabb",   "aaab",
    "abab",    "abbb",    "abcd",     "aabbc",    "abcab",     "aabbcc", "abbccc",
    "abacaba", "aaaaabb", "aaaabbbb", "abcdbccc", "abcabcabc",
};

/* There is a large layout for each value of RANKS. If its first host has fewer ranks than the
 * others, the ranks are dealt out to the hosts in turn. */
static const struct large_layout {
    int hosts, first_size, local_ranks;
} large_layouts[MAX_RANKS] = {
    {16, 1, 1}, {12, 2, 2}, {9, 1, 3},  {5, 20, 4}, {64, 1, 1},
    {3, 64, 1}, {11, 3, 7}, {64, 8, 8}, {2, 5, 64},
};

static struct limits limits_of(size_t slot_bytes, size_t host_chunk_bytes, size_t slots) {
    return (struct limits){.slot_bytes = slot_bytes,
                           .slot_count = slots,
                           .inline_bytes = INLINE_BYTES,
                           .header_count = HEADERS,
                           .host_chunk_bytes = host_chunk_bytes,
                           .pair_slot_bytes = PAIR_SLOT_BYTES,
                           .pair_slot_count = slots,
                           .pair_host_chunk_bytes = PAIR_HOST_CHUNK_BYTES};
}

/* ---- Schedules ---- */

static bool run_burst(const struct actor *actor) {
    if (!actor->advance(actor->state))
        return false;
    size_t burst = pick(MAX(8, (size_t)world.size));
    while (burst-- && actor->advance(actor->state))
        continue;
    return true;
}

/* Runs the lazy actors or the others, from a random one on, until `enough` have moved. Returns
 * whether any has. */
static bool sweep(const bool *is_lazy, bool lazy, int enough) {
    int moved = 0, actor = (int)pick((size_t)world.actor_count);
    for (int left = world.actor_count; left && moved < enough; left--) {
        if (is_lazy[actor] == lazy)
            moved += run_burst(&world.actors[actor]);
        actor = actor + 1 < world.actor_count ? actor + 1 : 0;
    }
    return moved;
}

/* A lazy actor moves only when no other can, which gives the actors very different speeds. Which
 * ones are lazy changes now and then. */
static void run_schedule(void) {
    int count = world.actor_count;
    bool *is_lazy = allocate((size_t)count);
    size_t sweeps_per_change = pick(2) ? 16 : 256;
    for (bool is_first = true;; is_first = false) {
        if (is_first || pick(sweeps_per_change) == 0) {
            size_t one_in = (size_t)2 << pick(4);
            for (int i = 0; i < count; i++)
                is_lazy[i] = pick(one_in) == 0;
        }
        if (!sweep(is_lazy, false, count) && !sweep(is_lazy, true, 1 + count / 32))
            break;
    }
    free(is_lazy);
}

static void finish_trial(void) {
    world_start_trial();
    run_schedule();
    world_check_results();
    world_end_trial();
}

/* ---- Collectives ---- */

static void make_any_collective(void) {
    enum kind kind = pick(COLLECTIVE_KINDS);
    bool on_device = pick(2);
    size_t words = pick((size_t)1 << pick(world.hosts > 1 ? 6 : 8));
    collective_make(random_collective(kind, on_device, words * sizeof(word)));
}

/* Runs the collective among random others, because slots and receive buffers pass from one kind of
 * collective to the next. */
static void run_trial(struct collective_spec spec) {
    world_begin_trial();
    make_any_collective();
    collective_make(spec);
    make_any_collective();
    make_any_collective();
    finish_trial();
}

/* Runs sizes just below, at and just above a boundary, which lies `bytes` after that many chunks.
 */
static void run_around(enum kind kind, bool on_device, size_t chunks, size_t bytes) {
    for (size_t words = 0; words < 3; words++) {
        struct collective_spec spec = random_collective(kind, on_device, 0);
        size_t boundary = round_up(chunks * longest_slice(spec) + bytes, sizeof(word));
        if (kind != KIND_BARRIER)
            spec.bytes = boundary - sizeof(word) + words * sizeof(word);
        run_trial(spec);
    }
}

static void run_kind_on_one_host(enum kind kind, bool on_device) {
    run_around(kind, on_device, 0, SLOT_BYTES / 2);
    for (size_t lines = 1; lines <= (size_t)world.size; lines++)
        run_around(kind, on_device, !kind_splits(kind), lines * CACHE_LINE);
    for (size_t chunks = 1; chunks <= 2 * world.limits.slot_count + 1; chunks++)
        run_around(kind, on_device, chunks, 0);
}

/* Some of these sizes give equal shards, for which the check of the traffic is exact. */
static void run_kind_on_several_hosts(enum kind kind, bool on_device) {
    size_t shards = (size_t)(kind == KIND_BROADCAST ? world.hosts - 1 : world.size);
    run_around(kind, on_device, 0, (kind_splits(kind) ? 1 : shards) * CACHE_LINE);
    run_around(kind, on_device, 1, pick(shards) * CACHE_LINE);
    run_around(kind, on_device, world.limits.slot_count + 1, 0);
}

static void run_collectives(void) {
    for (int kind = 0; kind < COLLECTIVE_KINDS; kind++)
        for (int on_device = 0; on_device < 2; on_device++) {
            run_around(kind, on_device, 0, sizeof(word));
            run_around(kind, on_device, 0, INLINE_BYTES / slices_in_slot(kind, world.size));
            (world.hosts > 1 ? run_kind_on_several_hosts : run_kind_on_one_host)(kind, on_device);
        }
}

/* ---- Messages ---- */

enum reach { TO_SELF, WITHIN_HOST, BETWEEN_HOSTS, REACH_COUNT };

static enum reach reach_of(int sender, int receiver) {
    return sender == receiver                     ? TO_SELF
           : host_of(sender) == host_of(receiver) ? WITHIN_HOST
                                                  : BETWEEN_HOSTS;
}

/* Picks a sender and a receiver with that reach. Returns false if the layout has none. */
static bool pick_ends(enum reach reach, struct message_spec *spec) {
    int pairs = world.size * world.size, first = (int)pick((size_t)pairs);
    for (int i = 0; i < pairs; i++) {
        spec->sender = (first + i) % pairs / world.size;
        spec->receiver = (first + i) % world.size;
        if (reach_of(spec->sender, spec->receiver) == reach)
            return true;
    }
    return false;
}

static void make_any_message(int sender, int receiver) {
    size_t max_words = (world.limits.pair_slot_count + 1) * PAIR_SLOT_BYTES / sizeof(word);
    struct message_spec spec = {.sender = sender, .receiver = receiver};
    spec.is_tagged = pick(2);
    spec.from_device = pick(2);
    spec.to_device = pick(2);
    spec.bytes = pick(4) ? pick(max_words + 1) * sizeof(word) : 0;
    message_make(spec);
}

/* Adds nothing, a collective, or a message: in the same direction, the opposite one or any other.
 */
static void make_neighbour(struct message_spec spec) {
    size_t choice = pick(6);
    int anyone = (int)pick((size_t)world.size);
    if (choice == 0)
        make_any_collective();
    else if (choice == 1)
        make_any_message(spec.sender, spec.receiver);
    else if (choice == 2)
        make_any_message(spec.receiver, spec.sender);
    else if (choice == 3)
        make_any_message(anyone, (int)pick((size_t)world.size));
}

/* Sends three messages on one channel, among random other ops. Their sizes are just below, at and
 * just above the boundary, in a random rotation. */
static void run_messages_around(enum reach reach, struct message_spec spec, size_t boundary) {
    world_begin_trial();
    CHECK(pick_ends(reach, &spec));
    for (int rank = 0; rank < world.size; rank++)
        world.ranks[rank].is_blocking = pick(4) == 0;
    size_t rotation = pick(3);
    for (size_t i = 0; i < 3; i++) {
        make_neighbour(spec);
        spec.bytes = MAX(boundary + (i + rotation) % 3 * sizeof(word), sizeof(word)) - sizeof(word);
        message_make(spec);
    }
    make_neighbour(spec);
    finish_trial();
}

/* A receive may first assume the wrong size of chunk, so the boundaries of both sizes matter. */
static void run_messages(void) {
    for (int reach = 0; reach < REACH_COUNT; reach++)
        for (int variant = 0; variant < 8; variant++) {
            struct message_spec spec = {
                .is_tagged = variant & 1, .from_device = variant & 2, .to_device = variant & 4};
            if (!pick_ends(reach, &spec))
                continue;
            for (size_t chunks = 0; chunks <= 2 * world.limits.pair_slot_count + 1; chunks++) {
                run_messages_around(reach, spec, chunks * PAIR_SLOT_BYTES);
                run_messages_around(reach, spec, chunks * PAIR_HOST_CHUNK_BYTES);
            }
        }
}

/* ---- Layouts ---- */

static void run_layout(const char *layout) {
    for (size_t slots = 1; slots <= MAX_SLOTS; slots = slots * slots + 1) {
        world_open_layout(layout, limits_of(SLOT_BYTES, HOST_CHUNK_BYTES, slots));
        run_collectives();
        run_messages();
        world_close();
    }
}

static void open_large_layout(struct large_layout layout) {
    uint64_t hosts[FERRY_MAX_RANKS];
    int size = 0, placed[FERRY_MAX_HOSTS] = {0};
    bool in_turn = layout.first_size < layout.local_ranks;
    for (int host = 0; size < layout.first_size + (layout.hosts - 1) * layout.local_ranks;) {
        bool is_full = placed[host] == (host ? layout.local_ranks : layout.first_size);
        if (!is_full) {
            hosts[size++] = (uint64_t)host;
            placed[host]++;
        }
        if (is_full || in_turn)
            host = (host + 1) % layout.hosts;
    }
    size_t slot_bytes = (size_t)size * CACHE_LINE;
    world_open(size, hosts, limits_of(slot_bytes, slot_bytes, 1));
}

/* Runs every kind of collective once, beside messages between the first and the last rank. A cache
 * line for each shard is the smallest size that gives every rank and host work. */
static void run_large_layout(struct large_layout layout) {
    enum { PER_TRIAL = 3, TRIALS = COLLECTIVE_KINDS / PER_TRIAL };
    open_large_layout(layout);
    for (int trial = 0; trial < TRIALS; trial++) {
        world_begin_trial();
        make_any_message(0, world.size - 1);
        make_any_message(world.size - 1, 0);
        for (int number = 0; number < PER_TRIAL; number++) {
            enum kind kind = number * TRIALS + trial;
            size_t bytes = kind == KIND_BROADCAST ? (size_t)(world.hosts - 1) * CACHE_LINE
                           : kind == KIND_ALL_REDUCE || kind == KIND_REDUCE
                               ? (size_t)world.size * CACHE_LINE
                               : sizeof(word);
            collective_make(random_collective(kind, pick(2), bytes));
        }
        finish_trial();
    }
    world_close();
}

int main(int count, char **arguments) {
    uint64_t ranks;
    CHECK(count == 2 && parse_number(arguments[1], &ranks) && ranks >= 1 && ranks <= MAX_RANKS);
    char one_host[MAX_RANKS + 1] = {0};
    run_layout(memset(one_host, 'a', ranks));
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (strlen(layouts[i]) == ranks)
            run_layout(layouts[i]);
    run_large_layout(large_layouts[ranks - 1]);
    selection_check_coverage();
    printf("%llu schedules\n", (unsigned long long)world.seed);
    return 0;
}
