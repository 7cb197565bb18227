#include "arenas.h"

static word *counters;
static struct header *headers;
static struct cell *slots, *recv_buffers;

static struct pair_channel {
    struct message_spec first_message;
    struct pair copies[2]; /* on the sender's host, and on the receiver's if that is another */
} channels[MAX_OPS];
static int channel_count;

/* Every host has counters and headers for every rank. */
static size_t rank_copies(void) {
    return (size_t)world.hosts * (size_t)world.size;
}

static struct cell *allocate_cells(size_t bytes) {
    return allocate(bytes / sizeof(word) * sizeof(struct cell));
}

void arenas_open(void) {
    const struct limits *limits = &world.limits;
    counters = allocate(rank_copies() * COUNTER_COUNT * sizeof *counters);
    headers = allocate(rank_copies() * limits->header_count * sizeof *headers);
    slots = allocate_cells((size_t)world.size * limits->slot_count * limits->slot_bytes);
    recv_buffers =
        allocate_cells((size_t)world.hosts * limits->slot_count * limits->recv_buffer_bytes);
    for (int i = 0; i < 2 * MAX_OPS; i++) {
        struct pair *pair = &channels[i / 2].copies[i % 2];
        pair->headers = allocate_cells(limits->pair_slot_count * sizeof(word));
        pair->slots = allocate_cells(limits->pair_slot_count * limits->pair_slot_bytes);
    }
}

void arenas_begin_trial(void) {
    memset(counters, 0, rank_copies() * COUNTER_COUNT * sizeof *counters);
    channel_count = 0;
}

void arenas_close(void) {
    free(counters);
    free(headers);
    free(slots);
    free(recv_buffers);
    for (int i = 0; i < 2 * MAX_OPS; i++) {
        free(channels[i / 2].copies[i % 2].headers);
        free(channels[i / 2].copies[i % 2].slots);
    }
}

word *counters_at(int host, enum counter_name name) {
    return counters + ((size_t)host * COUNTER_COUNT + name) * (size_t)world.size;
}

struct header *header_at(int host, int rank, int64_t sequence) {
    size_t entry = (size_t)sequence % world.limits.header_count;
    return &headers[entry * rank_copies() + (size_t)host * (size_t)world.size + (size_t)rank];
}

static struct pair_channel *channel_of(const struct message_spec *message) {
    for (struct pair_channel *channel = channels; channel < channels + channel_count; channel++) {
        const struct message_spec *first = &channel->first_message;
        if (first->sender == message->sender && first->receiver == message->receiver &&
            first->is_tagged == message->is_tagged)
            return channel;
    }
    struct pair_channel *channel = &channels[channel_count++];
    channel->first_message = *message;
    for (struct pair *pair = channel->copies; pair < channel->copies + 2; pair++)
        *pair = (struct pair){.headers = pair->headers, .slots = pair->slots};
    return channel;
}

struct pair *pair_at(int host, const struct message_spec *message) {
    REQUIRE(host == host_of(message->sender) || host == host_of(message->receiver));
    return &channel_of(message)->copies[host != host_of(message->sender)];
}

word *counter_at(int host, const struct run *run, enum counter_name name, int rank) {
    if (!run->op->is_message)
        return &counters_at(host, name)[rank];
    const struct message_spec *message = &run->op->message;
    struct pair *pair = pair_at(host, message);
    REQUIRE(name == COUNTER_UP || name == COUNTER_DOWN);
    REQUIRE(rank == (name == COUNTER_UP ? message->sender : message->receiver));
    return name == COUNTER_UP ? &pair->sent : &pair->received;
}

/* `rings` has a ring of `count` entries of `each` bytes for every value of `place.rank`. */
static struct cell *in_ring(struct cell *rings, size_t count, size_t each, int64_t chunk,
                            struct place place, size_t bytes) {
    size_t begin = (size_t)chunk % count * each;
    REQUIRE(place.offset >= begin && place.offset + bytes <= begin + each);
    /* Checksums cover whole cache lines, so a place must start on one. */
    REQUIRE(place.offset % CACHE_LINE == 0);
    return rings + ((size_t)place.rank * count * each + place.offset) / sizeof(word);
}

struct cell *cells_at(int host, const struct run *run, int64_t chunk, struct place place,
                      size_t bytes) {
    const struct limits *limits = &world.limits;
    if (run->op->is_message) {
        REQUIRE(place.region == REGION_SLOTS && place.rank == 0);
        return in_ring(pair_at(host, &run->op->message)->slots, limits->pair_slot_count,
                       limits->pair_slot_bytes, chunk, place, bytes);
    }
    if (place.region == REGION_SLOTS) {
        REQUIRE(host_of(place.rank) == host);
        return in_ring(slots, limits->slot_count, limits->slot_bytes, chunk, place, bytes);
    }
    if (place.region == REGION_RECV_BUFFERS) {
        REQUIRE(place.rank == host);
        return in_ring(recv_buffers, limits->slot_count, limits->recv_buffer_bytes, chunk, place,
                       bytes);
    }
    REQUIRE(place.region == REGION_HEADER && place.offset + bytes <= INLINE_BYTES);
    struct cell *descriptor = header_at(host, place.rank, run->plan.sequence)->cells;
    /* If a later collective had taken the header, its blocks' lengths could lie over the data. */
    REQUIRE(descriptor->stamp <= stamp_of(run->plan.sequence));
    return descriptor + 1 + place.offset / sizeof(word);
}
