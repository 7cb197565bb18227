#include "kernel_memory.h"

#include "base/thread.h"
#include "check.h"
#include "faults.h"
#include "keys.h"
#include "load_cache.h"
#include "memory.h"
#include "sim/held_stores.h"
#include "sim/memory.h"

/* How long late stores stay on their way, once the launch waits or has ended. */
#define STORE_DELAY MILLISECOND
/* Under SLOW_STORES, a lane stores 4 MB a second. */
enum { SLOW_UNITS_A_MILLISECOND = 256 };

struct view {
    const struct card *card;
    uint64_t seed;
    bool reorders, tears_units, tears_words, stores_slowly;
    struct load_cache *cache;
    uint32_t block_count;
    struct late_stores {
        struct held_stores held;
        _Atomic int64_t due; /* 0 if none are held */
    } blocks[];
};

/* A lane remembers the regions that it used last, so that it seldom needs the driver's lock. */
struct window {
    uintptr_t address;
    size_t bytes;
    char *backing;
};

static _Thread_local struct lane_view {
    struct view *view;
    struct window windows[6];
    unsigned lookups, units_stored;
    uint64_t random;
} own;

struct view *view_create(const struct card *card, uint32_t blocks, uint64_t seed) {
    struct view *view = allocate(sizeof *view + blocks * sizeof *view->blocks);
    *view = (struct view){.card = card, .seed = seed, .block_count = blocks};
    view->reorders = fires(REORDERED_STORES);
    view->tears_units = fires(TORN_STORES);
    view->tears_words = fires(TORN_WORDS);
    view->stores_slowly = fires(SLOW_STORES);
    bool is_stale = fires(STALE_LOADS);
    if (is_stale || fires(LATE_LOADS))
        view->cache = load_cache_create(is_stale, seed);
    for (uint32_t i = 0; i < blocks; i++) {
        view->blocks[i].held.random = next_random(&seed);
        pthread_mutex_init(&view->blocks[i].held.lock, NULL);
    }
    return view;
}

void view_enter(struct view *entered) {
    own = (struct lane_view){entered, .random = scramble(entered->seed + block_index())};
}

void view_destroy(struct view *ended) {
    if (ended->reorders || ended->tears_units || ended->tears_words)
        sleep_for(STORE_DELAY);
    for (uint32_t i = 0; i < ended->block_count; i++)
        held_stores_land(&ended->blocks[i].held);
    load_cache_destroy(ended->cache);
    free(ended);
}

/* ---- Addresses ---- */

/* Indirect access makes allocations resident, but not imports. */
static struct window look_up(uint64_t address) {
    LOCK_UNTIL_RETURN();
    const struct card *card = own.view->card;
    struct region *region = memory_at(card->driver, (void *)address);
    REQUIRE(region && region->object.kind != IMPORT,
            "a kernel touches %p, which lies outside an allocation", (void *)address);
    require_reachable(region, card, "a kernel");
    region->last_launches[card - card->driver->cards] = running_on(&card->rings[COMPUTE_ORDINAL]);
    if (region->is_movable && has_page_faults())
        fires(PAGE_MOVED);
    return (struct window){(uintptr_t)region->address, region->bytes, region->backing};
}

static const struct window *window_at(uint64_t address) {
    for (size_t i = 0; i < LENGTH(own.windows); i++)
        if (address - own.windows[i].address < own.windows[i].bytes)
            return &own.windows[i];
    struct window *window = &own.windows[own.lookups++ % LENGTH(own.windows)];
    *window = look_up(address);
    return window;
}

void *view_pointer(uint64_t address, size_t bytes) {
    const struct window *window = window_at(address);
    size_t offset = address - window->address;
    REQUIRE(bytes <= window->bytes - offset, "a kernel runs off the end of an allocation at %p",
            (void *)address);
    return window->backing + offset;
}

static bool is_on_host(uint64_t address) {
    return !is_device_address((void *)address);
}

/* Gives the address as the lanes know it. */
static uint64_t translate(uint64_t address, size_t bytes) {
    return (uintptr_t)view_pointer(address, bytes) | (is_on_host(address) ? 0 : DEVICE_BIT);
}

/* The lanes call these two with translated addresses. */
struct pinned_range sim_pinned_range(const void *address) {
    const struct window *window = window_at((uintptr_t)address);
    return (struct pinned_range){window->address, window->address + window->bytes};
}

void *sim_resolve(const void *pointer, bool on_device) {
    REQUIRE((uintptr_t)pointer & DEVICE_BIT, "a kernel uses an atomic on host memory");
    return (void *)((uintptr_t)pointer & ~DEVICE_BIT);
}

uint64_t view_increment(uint64_t address) {
    return increment(translate(address, sizeof(uint64_t)));
}

/* ---- Loads ---- */

static uint64_t as_cached(uint64_t address, uint64_t fresh) {
    struct load_cache *cache = own.view->cache;
    return cache && is_on_host(address) ? load_cache_read(cache, address, fresh) : fresh;
}

uint64_t view_load_word(uint64_t address) {
    return as_cached(address, load_word(translate(address, sizeof(uint64_t))));
}

unit view_load_unit(uint64_t address) {
    unit fresh = load_unit(translate(address, sizeof(unit)));
    return (unit){as_cached(address, fresh[0]), as_cached(address + sizeof(uint64_t), fresh[1])};
}

/* ---- Stores ---- */

static bool stores_late(uint64_t address) {
    const struct view *view = own.view;
    return is_on_host(address) && (view->reorders || view->tears_units || view->tears_words);
}

/* A torn word's one half lands at once. The whole word follows, now or later. */
static void store_late(uint64_t address, uint64_t word, bool tears) {
    struct late_stores *late = &own.view->blocks[block_index()];
    _Atomic uint64_t *whole = view_pointer(address, sizeof word);
    if (tears) {
        unsigned half = next_random(&own.random) % 2;
        atomic_store_explicit((_Atomic uint32_t *)whole + half, (uint32_t)(word >> 32 * half),
                              memory_order_relaxed);
    }
    held_stores_add(&late->held, (struct store){whole, word, .is_signal = true});
    if (!atomic_load(&late->due))
        atomic_store(&late->due, clock_now() + STORE_DELAY);
}

void view_store_word(uint64_t address, uint64_t word) {
    if (stores_late(address))
        store_late(address, word, own.view->tears_words);
    else
        store_word(translate(address, sizeof word), word);
}

void view_store_unit(uint64_t address, unit value) {
    if (own.view->stores_slowly && ++own.units_stored % SLOW_UNITS_A_MILLISECOND == 0)
        sleep_for(MILLISECOND);
    if (!stores_late(address)) {
        store_unit(translate(address, sizeof value), value);
        return;
    }
    store_late(address, value[0], own.view->tears_units);
    store_late(address + sizeof(uint64_t), value[1], own.view->tears_units);
}

static void land(struct late_stores *late) {
    atomic_store(&late->due, 0);
    held_stores_land(&late->held);
}

void view_fence(void) {
    if (!own.view->reorders)
        land(&own.view->blocks[block_index()]);
    fence_host();
}

/* A peer may need the stores of a block that has ended, so a lane that waits serves all blocks. */
bool view_back_off(uint32_t polls) {
    for (uint32_t i = 0; i < own.view->block_count; i++) {
        int64_t due = atomic_load(&own.view->blocks[i].due);
        if (due && clock_now() >= due)
            land(&own.view->blocks[i]);
    }
    return back_off(polls);
}
