#include "arenas.h"

static word *counters;
static struct letter *letters;
static struct cell *slots, *docks;

static size_t mirrors(void) {
    return (size_t)world.hosts * (size_t)world.size;
}

static struct cell *allocate_rings(int count, size_t bytes) {
    return allocate((size_t)count * world.limits.slot_count * bytes / sizeof(word) *
                    sizeof(struct cell));
}

void arenas_open(void) {
    counters = allocate(mirrors() * COUNTER_COUNT * sizeof *counters);
    letters = allocate(mirrors() * world.limits.letter_count * sizeof *letters);
    slots = allocate_rings(world.size, world.limits.slot_bytes);
    docks = allocate_rings(world.hosts, world.limits.dock_bytes);
}

void arenas_clear_counters(void) {
    memset(counters, 0, mirrors() * COUNTER_COUNT * sizeof *counters);
}

void arenas_close(void) {
    free(counters);
    free(letters);
    free(slots);
    free(docks);
}

word *counters_at(int host, enum counter_name name) {
    return counters + ((size_t)host * COUNTER_COUNT + name) * (size_t)world.size;
}

struct letter *letter_at(int host, int rank, int64_t sequence) {
    size_t turn = (size_t)sequence % world.limits.letter_count;
    return &letters[turn * mirrors() + (size_t)host * (size_t)world.size + (size_t)rank];
}

/* Seals cover whole lines, so places start on one. */
static struct cell *in_ring(struct cell *rings, size_t each, int64_t round, struct place place,
                            size_t bytes) {
    size_t begin = (size_t)round % world.limits.slot_count * each;
    REQUIRE(place.offset >= begin && place.offset + bytes <= begin + each);
    REQUIRE(place.offset % CACHE_LINE == 0);
    return rings +
           ((size_t)place.rank * world.limits.slot_count * each + place.offset) / sizeof(word);
}

struct cell *cells_at(int host, const struct call *call, int64_t round, struct place place,
                      size_t bytes) {
    if (place.space == SPACE_SLOTS) {
        REQUIRE(world.ranks[place.rank].host == host);
        return in_ring(slots, world.limits.slot_bytes, round, place, bytes);
    }
    if (place.space == SPACE_DOCKS) {
        REQUIRE(place.rank == host);
        return in_ring(docks, world.limits.dock_bytes, round, place, bytes);
    }
    REQUIRE(place.space == SPACE_LETTER && place.offset + bytes <= LETTER_BYTES);
    struct cell *head = letter_at(host, place.rank, call->plan.sequence)->cells;
    /* A later call's lengths would lie over the data. */
    REQUIRE(head->stamp <= stamp_of(call->plan.sequence));
    return head + 1 + place.offset / sizeof(word);
}
