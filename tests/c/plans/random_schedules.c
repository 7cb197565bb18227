/* Seeded random schedules, with sizes around every boundary of pieces and slots. */
#include "world.h"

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
                    moved |= world_advance(&world.ranks[i % lanes / LANE_COUNT], i % LANE_COUNT);
    }
}

/* The call under test runs among random others, as slots pass from one kind to another. */
static void run_trial(enum kind kind, bool on_device, uint64_t bytes) {
    world_begin_trial(CALLS);
    for (int number = 0; number < CALLS; number++) {
        struct shape_of_call other =
            random_shape(pick(KIND_COUNT), pick(2), 8 * pick(1 << pick(8)));
        world_make_call(number, number == 1 ? random_shape(kind, on_device, bytes) : other);
    }
    run_schedule();
    world_check_results();
    world_end_trial();
}

static void run_around(enum kind kind, bool on_device, uint64_t boundary) {
    boundary = round_up(boundary, sizeof(word));
    for (uint64_t bytes = boundary - sizeof(word); bytes <= boundary + sizeof(word); bytes += 8)
        run_trial(kind, on_device, bytes);
}

static void run_kind(enum kind kind, bool on_device) {
    size_t cells = plan_cells(kind, world.size);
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
    for (size_t slots = 1; slots <= MOST_SLOTS; slots = slots * slots + 1) {
        world.limits = (struct limits){SLOT_BYTES, slots, LETTER_BYTES, LETTERS, 640};
        for (int kind = 0; kind < KIND_COUNT; kind++) {
            run_kind(kind, false);
            run_kind(kind, true);
        }
    }
    printf("%llu schedules\n", (unsigned long long)world.seed);
    return 0;
}
