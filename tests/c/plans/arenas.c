#include "arenas.h"

static word *counters;
static struct header *headers;
static struct cell *slots, *recv_buffers;

static size_t mirrors(void) {
    return (size_t)world.hosts * (size_t)world.size;
}

static struct cell *allocate_rings(int count, size_t bytes) {
    return allocate((size_t)count * world.limits.slot_count * bytes / sizeof(word) *
                    sizeof(struct cell));
}

void arenas_open(void) {
    counters = allocate(mirrors() * COUNTER_COUNT * sizeof *counters);
    headers = allocate(mirrors() * world.limits.header_count * sizeof *headers);
    slots = allocate_rings(world.size, world.limits.slot_bytes);
    recv_buffers = allocate_rings(world.hosts, world.limits.recv_buffer_bytes);
}

void arenas_clear_counters(void) {
    memset(counters, 0, mirrors() * COUNTER_COUNT * sizeof *counters);
}

void arenas_close(void) {
    free(counters);
    free(headers);
    free(slots);
    free(recv_buffers);
}

word *counters_at(int host, enum counter_name name) {
    return counters + ((size_t)host * COUNTER_COUNT + name) * (size_t)world.size;
}

struct header *header_at(int host, int rank, int64_t sequence) {
    size_t turn = (size_t)sequence % world.limits.header_count;
    return &headers[turn * mirrors() + (size_t)host * (size_t)world.size + (size_t)rank];
}

/* Checksums cover whole lines, so places start on one. */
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
    if (place.region == REGION_SLOTS) {
        REQUIRE(world.ranks[place.rank].host == host);
        return in_ring(slots, world.limits.slot_bytes, round, place, bytes);
    }
    if (place.region == REGION_RECV_BUFFERS) {
        REQUIRE(place.rank == host);
        return in_ring(recv_buffers, world.limits.recv_buffer_bytes, round, place, bytes);
    }
    REQUIRE(place.region == REGION_HEADER && place.offset + bytes <= INLINE_BYTES);
    struct cell *head = header_at(host, place.rank, call->plan.sequence)->cells;
    /* A later call's lengths would lie over the data. */
    REQUIRE(head->stamp <= stamp_of(call->plan.sequence));
    return head + 1 + place.offset / sizeof(word);
}
