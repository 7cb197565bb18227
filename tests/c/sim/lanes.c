#include "lanes.h"

#include "base/thread.h"
#include "check.h"
#include "faults.h"
#include "held_stores.h"
#include "memory.h"

#include <setjmp.h>

enum { MAX_LANES = 3 };

struct grid {
    kernel_entry *entry;
    const void *parameters;
    uint32_t blocks, lanes;
    /* Most launches hold nothing back, as the lock for that hides races from ThreadSanitizer. */
    bool holds_stores;
};

struct lane {
    struct block *block;
    uint32_t index;
    uint64_t random;
    struct pinned_range pinned; /* that it used last */
    pthread_t thread;
    jmp_buf stop;
};

struct block {
    struct kernel_scratch scratch;
    const struct grid *grid;
    uint32_t index;
    struct lane lanes[MAX_LANES];
    struct held_stores held;
    /* The rest is the barrier. */
    pthread_mutex_t lock;
    pthread_cond_t opened;
    uint32_t arrived, ended, openings;
    bool any_so_far, any;
};

static _Thread_local struct lane *lane;

/* ---- Indices and time ---- */

uint32_t lane_index(void) {
    return lane->index;
}

uint32_t lane_count(void) {
    return lane->block->grid->lanes;
}

uint32_t block_index(void) {
    return lane->block->index;
}

uint32_t block_count(void) {
    return lane->block->grid->blocks;
}

/* A card's clock has an origin of its own. */
uint64_t device_clock(void) {
    return (uint64_t)clock_now() + (UINT64_C(1) << 60);
}

static void delay_at_times(uint64_t one_in) {
    if (next_random(&lane->random) % one_in == 0)
        sleep_for((int64_t)(next_random(&lane->random) % 300) * MICROSECOND);
}

static void stop_if_broken(void) {
    if (atomic_load_explicit(&sim.broken, memory_order_relaxed))
        longjmp(lane->stop, 1);
}

void trap(void) {
    atomic_store(&sim.broken, true);
    stop_if_broken();
}

/* ---- Memory ---- */

static _Atomic uint64_t *word_at(uint64_t address) {
    CHECK(address % sizeof(uint64_t) == 0);
    if (!(address & DEVICE_BIT) && (address < lane->pinned.begin || address >= lane->pinned.end))
        lane->pinned = sim_pinned_range((void *)address);
    return (_Atomic uint64_t *)(address & ~DEVICE_BIT);
}

static void send_store(uint64_t address, uint64_t value, bool is_signal) {
    struct store store = {word_at(address), value, is_signal};
    if (lane->block->grid->holds_stores && !(address & DEVICE_BIT))
        held_stores_add(&lane->block->held, store);
    else
        store_land(store);
}

uint64_t load_word(uint64_t address) {
    return atomic_load_explicit(word_at(address), memory_order_acquire);
}

void store_word(uint64_t address, uint64_t word) {
    send_store(address, word, true);
}

unit load_unit(uint64_t address) {
    CHECK(address % sizeof(unit) == 0);
    _Atomic uint64_t *words = word_at(address);
    return (unit){atomic_load_explicit(&words[0], memory_order_relaxed),
                  atomic_load_explicit(&words[1], memory_order_relaxed)};
}

/* The halves of a unit travel apart. */
void store_unit(uint64_t address, unit value) {
    CHECK(address % sizeof(unit) == 0);
    bool flips = atomic_load_explicit(&sim.units_until_flip, memory_order_relaxed) > 0 &&
                 atomic_fetch_sub(&sim.units_until_flip, 1) == 1;
    send_store(address, value[0] ^ (uint64_t)flips << 14, false);
    send_store(address + sizeof(uint64_t), value[1], false);
}

void fence_host(void) {
    if (lane->block->grid->holds_stores)
        held_stores_land(&lane->block->held);
}

/* A driver lets a kernel's stores land before it unpins their memory. This card does not, so they
 * land before the kernel says that it has ended. */
void fence_device(void) {
    fence_host();
}

uint64_t increment(uint64_t address) {
    return atomic_fetch_add((_Atomic uint64_t *)sim_resolve((void *)address, true), 1) + 1;
}

/* ---- Waiting ---- */

bool back_off(uint32_t polls) {
    stop_if_broken();
    sleep_for((int64_t)MIN(polls, 100) * 10 * MICROSECOND);
    fence_host();
    return true;
}

bool any_lane(bool condition) {
    struct block *block = lane->block;
    delay_at_times(128);
    pthread_mutex_lock(&block->lock);
    uint32_t openings = block->openings;
    block->any_so_far |= condition;
    if (++block->arrived == lane_count()) {
        block->any = block->any_so_far;
        block->any_so_far = false;
        block->arrived = 0;
        block->openings++;
        pthread_cond_broadcast(&block->opened);
    }
    while (block->openings == openings && !block->ended)
        pthread_cond_wait(&block->opened, &block->lock);
    bool any = block->any, has_opened = block->openings != openings;
    pthread_mutex_unlock(&block->lock);
    stop_if_broken();
    CHECK_THAT(has_opened, "a lane has ended without reaching a barrier");
    return any;
}

/* ---- Launches ---- */

static void end_lane(struct block *block) {
    pthread_mutex_lock(&block->lock);
    bool is_last = ++block->ended == lane_count();
    pthread_cond_broadcast(&block->opened);
    pthread_mutex_unlock(&block->lock);
    if (!is_last || !block->grid->holds_stores)
        return;
    delay_at_times(2);
    held_stores_land(&block->held);
}

static void *run_lane(void *own) {
    lane = own;
    delay_at_times(16);
    if (!setjmp(lane->stop))
        lane->block->grid->entry(lane->block->grid->parameters, &lane->block->scratch);
    end_lane(lane->block);
    return NULL;
}

static void init_block(struct block *block, const struct grid *grid, uint32_t index,
                       uint64_t *seed) {
    block->grid = grid;
    block->index = index;
    block->held.random = next_random(seed);
    pthread_mutex_init(&block->held.lock, NULL);
    pthread_mutex_init(&block->lock, NULL);
    pthread_cond_init(&block->opened, NULL);
    memset(&block->scratch, 0xa5, sizeof block->scratch);
    for (uint32_t each = 0; each < grid->lanes; each++)
        block->lanes[each] = (struct lane){block, each, .random = next_random(seed)};
}

/* The calling thread is the first lane of the first block. */
static void run_grid(const struct grid *grid, uint64_t seed) {
    struct block *blocks = allocate(grid->blocks * sizeof *blocks);
    uint32_t threads = grid->blocks * grid->lanes;
    for (uint32_t index = 0; index < grid->blocks; index++)
        init_block(&blocks[index], grid, index, &seed);
    for (uint32_t thread = 1; thread < threads; thread++) {
        struct lane *other = &blocks[thread / grid->lanes].lanes[thread % grid->lanes];
        CHECK(pthread_create(&other->thread, NULL, run_lane, other) == 0);
    }
    run_lane(blocks->lanes);
    for (uint32_t thread = 1; thread < threads; thread++)
        pthread_join(blocks[thread / grid->lanes].lanes[thread % grid->lanes].thread, NULL);
    free(blocks);
}

void lanes_run(kernel_entry *entry, const void *parameters, int blocks, uint64_t seed) {
    CHECK(blocks > 0);
    struct grid grid = {entry, parameters, (uint32_t)blocks, 1 + (uint32_t)(seed % MAX_LANES),
                        .holds_stores = scramble(seed) % 3 == 0};
    atomic_fetch_add(&sim.running_launches, 1);
    if (!atomic_load(&sim.broken))
        run_grid(&grid, seed);
    atomic_fetch_sub(&sim.running_launches, 1);
}
