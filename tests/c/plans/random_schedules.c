/* Seeded random schedules, with sizes around every boundary of chunks, slots and receive buffers.
 *
 *   test_plans RANKS
 *
 * Runs that many ranks on one host and in each layout of that size, and then one of the crowds. */
#include "collectives.h"
#include "plan/chunk.h"

enum { MAX_RANKS = 9, MAX_SLOTS = 5, SLOT_BYTES = 1152, HOST_CHUNK_BYTES = 640, HEADERS = 2 };

static const char *const layouts[] = {
    "ab",      "aab",     "aba",      "abb",      "abc",       "aabb",   "aaab",
    "abab",    "abbb",    "abcd",     "aabbc",    "abcab",     "aabbcc", "abbccc",
    "abacaba", "aaaaabb", "aaaabbbb", "abcdbccc", "abcabcabc",
};

/* One for each value of RANKS. If the first host has fewer seats, ranks are dealt out in turn. */
static const struct crowd {
    int hosts, first_size, local_ranks;
} crowds[MAX_RANKS] = {
    {16, 1, 1}, {12, 2, 2}, {9, 1, 3},  {5, 20, 4}, {64, 1, 1},
    {3, 64, 1}, {11, 3, 7}, {64, 8, 8}, {2, 5, 64},
};

/* ---- Schedules ---- */

static bool run_burst(struct rank *rank, int actor) {
    if (!world_advance(rank, actor))
        return false;
    size_t burst = pick(MAX(8, (size_t)world.size));
    while (burst-- && world_advance(rank, actor))
        continue;
    return true;
}

/* From a random place, until `enough` of the lazy ones, or of the others, have moved. */
static bool sweep(const bool *is_lazy, bool lazy, int enough) {
    int moved = 0, rank = (int)pick((size_t)world.size), actor = (int)pick((size_t)world.actors);
    for (int left = world.size * world.actors; left && moved < enough; left--) {
        if (is_lazy[rank * world.actors + actor] == lazy)
            moved += run_burst(&world.ranks[rank], actor);
        if (++actor == world.actors) {
            actor = 0;
            rank = rank + 1 < world.size ? rank + 1 : 0;
        }
    }
    return moved;
}

/* Stages and links get very different speeds, which change now and then: a lazy one moves only when
 * no other can. */
static void run_schedule(void) {
    int count = world.size * world.actors;
    bool *is_lazy = allocate((size_t)count);
    size_t fickleness = pick(2) ? 16 : 256;
    for (bool is_first = true;; is_first = false) {
        if (is_first || pick(fickleness) == 0) {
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
    world_start();
    run_schedule();
    world_check_results();
    world_end_trial();
}

/* ---- A few ranks ---- */

/* The call under test runs among random others, as slots and receive buffers pass from kind to
 * kind. */
static void run_trial(struct shape_of_call shape) {
    world_begin_trial(MAX_CALLS);
    for (int number = 0; number < MAX_CALLS; number++) {
        enum kind kind = pick(COLLECTIVE_KINDS);
        bool on_device = pick(2);
        size_t words = pick((size_t)1 << pick(world.hosts > 1 ? 6 : 8));
        call_make(number,
                  number == 1 ? shape : random_shape(kind, on_device, words * sizeof(word)));
    }
    finish_trial();
}

/* The boundary lies `bytes` after that many whole chunks. */
static void run_around(enum kind kind, bool on_device, size_t chunks, size_t bytes) {
    for (size_t words = 0; words < 3; words++) {
        struct shape_of_call shape = random_shape(kind, on_device, 0);
        size_t boundary = round_up(chunks * longest_slice(shape) + bytes, sizeof(word));
        if (kind != KIND_BARRIER)
            shape.bytes = boundary - sizeof(word) + words * sizeof(word);
        run_trial(shape);
    }
}

static void run_kind_on_one_host(enum kind kind, bool on_device) {
    run_around(kind, on_device, 0, SLOT_BYTES / 2);
    for (size_t lines = 1; lines <= (size_t)world.size; lines++)
        run_around(kind, on_device, !kind_splits(kind), lines * CACHE_LINE);
    for (size_t chunks = 1; chunks <= 2 * world.limits.slot_count + 1; chunks++)
        run_around(kind, on_device, chunks, 0);
}

/* Equal shares make the traffic exact. */
static void run_kind_across(enum kind kind, bool on_device) {
    size_t shares = (size_t)(kind == KIND_BROADCAST ? world.hosts - 1 : world.size);
    run_around(kind, on_device, 0, (kind_splits(kind) ? 1 : shares) * CACHE_LINE);
    run_around(kind, on_device, 1, pick(shares) * CACHE_LINE);
    run_around(kind, on_device, world.limits.slot_count + 1, 0);
}

static void run_layout(const char *layout) {
    for (size_t slots = 1; slots <= MAX_SLOTS; slots = slots * slots + 1) {
        world_open_layout(layout, (struct limits){SLOT_BYTES, 0, slots, INLINE_BYTES, HEADERS,
                                                  .host_chunk_bytes = HOST_CHUNK_BYTES});
        for (int kind = 0; kind < COLLECTIVE_KINDS; kind++)
            for (int on_device = 0; on_device < 2; on_device++) {
                run_around(kind, on_device, 0, sizeof(word));
                run_around(kind, on_device, 0, INLINE_BYTES / slices_in_slot(kind, world.size));
                (world.hosts > 1 ? run_kind_across : run_kind_on_one_host)(kind, on_device);
            }
        world_close();
    }
}

/* ---- Many ranks ---- */

static void open_crowd(struct crowd crowd) {
    uint64_t host_of[FERRY_MAX_RANKS];
    int size = 0, placed[FERRY_MAX_HOSTS] = {0};
    bool in_turn = crowd.first_size < crowd.local_ranks;
    for (int host = 0; size < crowd.first_size + (crowd.hosts - 1) * crowd.local_ranks;) {
        bool is_full = placed[host] == (host ? crowd.local_ranks : crowd.first_size);
        if (!is_full) {
            host_of[size++] = (uint64_t)host;
            placed[host]++;
        }
        if (is_full || in_turn)
            host = (host + 1) % crowd.hosts;
    }
    size_t slot_bytes = (size_t)size * CACHE_LINE;
    world_open(
        size, host_of,
        (struct limits){slot_bytes, 0, 1, INLINE_BYTES, HEADERS, .host_chunk_bytes = slot_bytes});
}

/* Every kind once. A line for each share is the least that gives every rank and host work. */
static void run_crowd(struct crowd crowd) {
    enum { CALLS = 3 };
    open_crowd(crowd);
    for (int trial = 0; trial < COLLECTIVE_KINDS / CALLS; trial++) {
        world_begin_trial(CALLS);
        for (int number = 0; number < CALLS; number++) {
            enum kind kind = number * (COLLECTIVE_KINDS / CALLS) + trial;
            size_t bytes = kind == KIND_BROADCAST ? (size_t)(world.hosts - 1) * CACHE_LINE
                           : kind == KIND_ALL_REDUCE || kind == KIND_REDUCE
                               ? (size_t)world.size * CACHE_LINE
                               : sizeof(word);
            call_make(number, random_shape(kind, pick(2), bytes));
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
    run_crowd(crowds[ranks - 1]);
    printf("%llu schedules\n", (unsigned long long)world.seed);
    return 0;
}
