/* A block is a function of the values that its loads have returned. So it gets back to a point by
 * running again from its start, and each run then tries another combination of choices. */
#include "block.h"

#include "check.h"
#include "source.h"

#include <search.h>
#include <setjmp.h>

enum { MAX_LOADS = 16384, MAX_STORES = 4096, MAX_ADDRESSES = 1024, MAX_MOVES = 4096 };

uint64_t block_runs;

/* The search for the moves from one point. */
static struct {
    const struct point *from;
    const struct knowledge *known;
    struct moves *moves;
    struct move list[MAX_MOVES];
    uint64_t addresses[MAX_ADDRESSES];
    struct choices choices[MAX_ADDRESSES];
    int fork_count;
    struct fork {
        int taken, count;
    } forks[MAX_ADDRESSES];
} trial;

static struct run {
    size_t load_count, store_count;
    int cuts, forks;
    uint64_t poll, failed_poll; /* digests of their loads; 0 if none has failed in this move */
    uint16_t epoch;
    bool is_at_cut, is_retrying, waits, is_aborted;
    enum kernel_stall stall;
    struct knowledge learnt;
} run;

static uint64_t loads[MAX_LOADS];
static struct store stores[MAX_STORES];
static struct kernel_scratch scratch;
static jmp_buf end_of_run;

static const struct launch *launch_of(const struct point *point) {
    return &program.launches[point->start->rank][point->start->index];
}

static uint8_t thread_of(const struct point *point) {
    return (uint8_t)(point->start->rank * MAX_BLOCKS + point->block);
}

/* The whole scratch would take too long to clear and to digest. These are the parts in use. */
struct part {
    void *words;
    size_t bytes;
};

enum { SCRATCH_PARTS = 2 + COUNT_OF(scratch.shares) };
_Static_assert(sizeof scratch ==
                   sizeof scratch.slices + sizeof scratch.factors + sizeof scratch.shares,
               "scratch_part must list every field");

static struct part scratch_part(size_t index) {
    size_t bytes = MAX_RANKS * launch_of(trial.from)->slice_bytes;
    if (index < COUNT_OF(scratch.shares))
        return (struct part){scratch.shares[index], bytes / KERNEL_TAGGED_BYTES * sizeof(uint64_t)};
    return index == SCRATCH_PARTS - 1 ? (struct part){scratch.slices, bytes}
                                      : (struct part){scratch.factors, sizeof scratch.factors};
}

/* ---- Points ---- */

static uint64_t digest_of(uint64_t digest, const void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof digest) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, MIN(sizeof word, bytes - at));
        digest = scramble(digest + word);
    }
    return digest;
}

static uint64_t digest_of_store(uint64_t digest, const struct store *store) {
    return scramble(scramble(digest + (store->address << 24 | store->thread << 16 | store->epoch)) +
                    store->value);
}

static void *copy_of(const void *data, size_t bytes) {
    return memcpy(allocate(bytes), data, bytes);
}

static int compare_names(const void *a, const void *b) {
    uint64_t first = ((const struct point *)a)->name, second = ((const struct point *)b)->name;
    return (first > second) - (first < second);
}

/* Returns the point that has this one's name, and makes it if it is new. */
static struct point *intern(struct point point) {
    static void *points;
    struct point **found = tfind(&point, &points, compare_names);
    if (found)
        return *found;
    point.loads = copy_of(loads, point.load_count * sizeof *loads);
    point.stores = copy_of(stores, point.store_count * sizeof *stores);
    point.left = point.left ? copy_of(&device, sizeof device) : NULL;
    found = tsearch(copy_of(&point, sizeof point), &points, compare_names);
    CHECK(found);
    return *found;
}

struct point *block_begin(const struct start *start, int block, const struct point *before) {
    uint64_t name = scramble((before ? before->name : 0) + (uint64_t)block) + (uintptr_t)start;
    return intern((struct point){scramble(name), start, block, .cuts = 0});
}

/* A point's name goes on from the one before, so it also covers the stores of earlier launches. */
static struct point *point_here(bool has_ended) {
    const struct point *from = trial.from;
    uint64_t name = scramble(from->name + (uint64_t)(has_ended + 2 * run.is_aborted));
    for (size_t at = from->store_count; at < run.store_count; at++)
        name = digest_of_store(name, &stores[at]);
    if (has_ended)
        name = digest_of(name, &device.state, sizeof device.state);
    if (!run.is_aborted) {
        name = digest_of(name, device.buffers, launch_of(from)->words * sizeof name);
        for (size_t index = 0; index < SCRATCH_PARTS; index++) {
            struct part part = scratch_part(index);
            name = digest_of(name, part.words, part.bytes);
        }
    }
    return intern((struct point){name, from->start, from->block, run.load_count, run.store_count,
                                 loads, stores, run.cuts, has_ended ? &device : NULL,
                                 .is_aborted = run.is_aborted});
}

/* Moves to the same point become one that learns the least, which leaves the most open. */
static void add_move(struct point *to) {
    struct move *move = trial.list;
    while (move < trial.list + trial.moves->count && move->to != to)
        move++;
    if (move == trial.list + trial.moves->count) {
        CHECK(trial.moves->count++ < MAX_MOVES);
        *move = (struct move){to, run.learnt};
    }
    for (int thread = 0; thread < THREADS; thread++)
        move->learnt.epochs[thread] = MIN(move->learnt.epochs[thread], run.learnt.epochs[thread]);
}

/* ---- One run ---- */

static bool is_catching_up(void) {
    return run.load_count < trial.from->load_count;
}

static int choose(int count) {
    if (count == 1)
        return 0;
    CHECK(run.forks < MAX_ADDRESSES);
    if (run.forks == trial.fork_count)
        trial.forks[trial.fork_count++] = (struct fork){0, count};
    return trial.forks[run.forks++].taken;
}

static const struct choices *choices_at(uint64_t address) {
    size_t at = 0;
    while (at < trial.moves->address_count && trial.addresses[at] != address)
        at++;
    if (at == trial.moves->address_count) {
        CHECK(trial.moves->address_count++ < MAX_ADDRESSES);
        trial.addresses[at] = address;
        memory_choices(address, trial.known, &trial.choices[at]);
    }
    return &trial.choices[at];
}

static uint64_t record(uint64_t address, uint64_t value) {
    run.poll = scramble(scramble(run.poll + address) + value);
    CHECK(run.load_count < MAX_LOADS);
    return loads[run.load_count++] = value;
}

/* A poll that has failed is tried again with the latest values. Its other choices are those that it
 * had the first time. */
uint64_t on_load(uint64_t address) {
    if (run.is_at_cut && !run.is_retrying && run.load_count) {
        run.poll = run.failed_poll = 0;
        if (++run.cuts > trial.from->cuts) {
            add_move(point_here(false));
            longjmp(end_of_run, 1);
        }
    }
    run.is_at_cut = run.is_retrying = false;
    if (is_catching_up())
        return record(address, trial.from->loads[run.load_count]);
    const struct choices *choices = choices_at(address);
    const struct store *store =
        &choices->stores[run.failed_poll ? choices->latest : choose(choices->count)];
    learn_from(&run.learnt, store);
    return record(address, store->value);
}

void on_store(uint64_t address, uint64_t value) {
    CHECK(run.store_count < MAX_STORES);
    stores[run.store_count++] = (struct store){address, value, thread_of(trial.from), run.epoch};
    run.is_at_cut = true;
}

void on_barrier(void) {
    run.is_at_cut = true;
}

void on_fence(void) {
    CHECK(++run.epoch % (1 << FENCE_BITS));
}

/* A block waits if a poll fails in just the same way as the one before. */
void on_failed_poll(void) {
    CHECK_THAT(!run.is_aborted, "a block polls on after the abort");
    run.waits = run.failed_poll == (run.poll | 1);
    run.failed_poll = run.poll | 1;
    run.poll = 0;
    run.is_retrying = true;
    run.stall = 0;
}

void on_stall(enum kernel_stall reason) {
    run.stall = reason;
}

/* The host has set `has_failed` before it aborts, so that store lands before the next launch's. */
bool on_control(void) {
    if (run.waits && !program.may_abort) {
        trial.moves->may_wait = true;
        trial.moves->hides_key_differs |= run.stall != KERNEL_KEY_DIFFERS;
        longjmp(end_of_run, 1);
    }
    run.is_aborted = program.may_abort && !is_catching_up() && (run.waits || choose(2));
    if (run.is_aborted)
        on_store(HAS_FAILED_ADDRESS, 1);
    return run.is_aborted;
}

static void run_once(void) {
    const struct start *start = trial.from->start;
    const struct launch *launch = launch_of(trial.from);
    run = (struct run){.epoch = (uint16_t)(start->index << FENCE_BITS)};
    device.state = start->state;
    for (size_t at = 0; at < launch->words; at++)
        device.buffers[at] =
            start->buffers ? start->buffers[at] : launch->before[at] << start->has_failed;
    for (size_t index = 0; index < SCRATCH_PARTS; index++)
        memset(scratch_part(index).words, 0, scratch_part(index).bytes);
    block_runs++;
    if (!setjmp(end_of_run)) {
        source_run(launch, trial.from->block, &scratch);
        add_move(point_here(true));
    }
    if (launch->must_stall && !start->has_failed)
        CHECK_THAT(memcmp(device.buffers, launch->before, launch->words * sizeof(uint64_t)) == 0,
                   "rank %d writes output in spite of a mismatch", start->rank);
}

/* ---- All runs ---- */

/* Steps on to the next combination of choices, and returns false after the last. */
static bool choose_anew(void) {
    for (; trial.fork_count; trial.fork_count--) {
        struct fork *last = &trial.forks[trial.fork_count - 1];
        if (++last->taken < last->count)
            return true;
    }
    return false;
}

static uint64_t digest_of_choices(const struct moves *moves, const struct knowledge *known) {
    uint64_t digest = 0;
    for (size_t at = 0; at < moves->address_count; at++) {
        struct choices choices;
        memory_choices(moves->addresses[at], known, &choices);
        digest = scramble(digest + (uint64_t)choices.latest);
        for (int index = 0; index < choices.count; index++)
            digest = digest_of_store(digest, &choices.stores[index]);
    }
    return digest;
}

const struct moves *block_moves(struct point *from, const struct knowledge *known) {
    for (const struct moves *moves = from->moves; moves; moves = moves->next)
        if (moves->digest == digest_of_choices(moves, known))
            return moves;
    struct moves *moves = allocate(sizeof *moves);
    trial.from = from;
    trial.known = known;
    trial.moves = moves;
    do
        run_once();
    while (choose_anew());
    moves->list = copy_of(trial.list, (size_t)moves->count * sizeof *trial.list);
    moves->addresses = copy_of(trial.addresses, moves->address_count * sizeof *trial.addresses);
    moves->digest = digest_of_choices(moves, known);
    moves->next = from->moves;
    return from->moves = moves;
}
