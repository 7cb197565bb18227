/* Bytes change where they should not: FERRY_VERIFY names the hop, and nothing in the arena can make
 * a rank crash or hang. */
#include "comm/comm.h"
#include "devices.h"
#include "sim/device.h"

#include <pthread.h>

#define VERIFIED (NO_COMM | NEEDS_PEERS)

static ferry_comm *world;

/* FERRY_VERIFY on one rank turns it on for the whole communicator. */
static void start_verified(void) {
    setenv("FERRY_VERIFY", IS_LAST ? "1" : "0", true);
    OK(ferry_comm_create_from_env(&world, NULL));
}

static void expect_corruption(ferry_result result, const char *format, int number) {
    CHECK_THAT((result ? result : ferry_barrier(comm, NULL)) == FERRY_CORRUPTED, "%s",
               ferry_last_error());
    SAYS_FORMATTED(format, number);
    CHECK(ferry_comm_destroy(comm) == FERRY_CORRUPTED);
    comm = NULL;
}

static void await_count(const counter *word, uint32_t value) {
    while (!counter_reached(atomic_load(word), value))
        sleep_for(MILLISECOND);
}

/* Rank 0 copies its data to the arena, and the last rank corrupts it before making its own call. */
CASE(a_flip_in_the_arena_is_caught, COPY_PATH | VERIFIED | ONE_HOST) {
    static const size_t counts[] = {17, 1000, 30001};
    start_verified();
    for (size_t i = 0; i < 3 * COUNT_OF(counts); i++) {
        OK(ferry_comm_split(world, 0, 0, &comm, NULL));
        const struct arena *arena = &comm->arena;
        struct buffer buffer = buffer_with_pattern(counts[i / 3], 0);
        if (IS_LAST && i % 3 < 2) {
            await_count(&arena->blocks[0].counters[COUNTER_UP].word, counter_word(1));
            char *last = arena_slots(arena, 0) + arena->slot_bytes - 1;
            while (!*last)
                last--;
            *last ^= 0x10;
        } else if (IS_LAST) {
            await_count(&arena_pair(arena, 0, rank, CHANNEL_PLAIN)->sent, 1);
            arena_pair_slots(arena, arena_pair_number(arena, 0, rank, CHANNEL_PLAIN))[3] ^= 1;
        }
        ferry_result result =
            i % 3 == 0 ? ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                                          BLOCKING)
            : i % 3 == 1
                ? ferry_broadcast(buffer.at, buffer.at, buffer.count, U32, 0, comm, BLOCKING)
            : rank == 0 ? ferry_send(buffer.at, buffer.count, U32, size - 1, comm, BLOCKING)
            : IS_LAST   ? ferry_recv(buffer.at, buffer.count, U32, 0, comm, BLOCKING)
                        : FERRY_OK;
        CHECK(!IS_LAST || i % 3 == 0 || result == FERRY_CORRUPTED);
        expect_corruption(result, "in the arena, between rank %d's copy up and rank ", 0);
        buffer_free(buffer);
    }
    OK(ferry_comm_destroy(world));
}

/* TCP's own checksum misses what a faulty card or switch does. */
CASE(a_flip_on_the_way_to_another_host_is_caught, VERIFIED | SEVERAL_HOSTS) {
    start_verified();
    comm = world;
    const struct arena *arena = &comm->arena;
    struct buffer buffer = buffer_with_pattern(3001, 0);
    if (IS_LAST) {
        await_count(&arena_pair(arena, 0, rank, CHANNEL_PLAIN)->sent, 1);
        arena_pair_slots(arena, arena_pair_number(arena, 0, rank, CHANNEL_PLAIN))[3] ^= 1;
    }
    expect_corruption(rank == 0 ? ferry_send(buffer.at, buffer.count, U32, size - 1, comm, BLOCKING)
                      : IS_LAST ? ferry_recv(buffer.at, buffer.count, U32, 0, comm, BLOCKING)
                                : FERRY_OK,
                      "between rank %d's copy up and rank ", 0);
    buffer_free(buffer);
}

CASE(a_flip_in_a_factor_is_caught, VERIFIED | HOST_ONLY) {
    start_verified();
    comm = world;
    struct header *header = arena_header(&comm->arena, 0, 1);
    if (IS_LAST) {
        await_count(&header->sequence, 1);
        header->descriptor[offsetof(struct descriptor, factor) + 6] ^= 1;
    }
    float value = 1;
    expect_corruption(ferry_all_reduce(&value, &value, 1, FERRY_FLOAT32, FERRY_PREMUL_SUM, comm,
                                       OPTIONS(.factor = &(double){2})),
                      "between rank %d's description of the call", 0);
}

CASE(a_flip_in_a_copy_is_caught, COPY_PATH | VERIFIED | SIM_ONLY) {
    static const char *const hops[] = {"by rank %d's copy up, from its device to the arena",
                                       "by rank %d's copy down, from the arena to its device",
                                       "by rank %d's copy within its device"};
    start_verified();
    for (int direction = FERRY_TO_HOST; direction <= FERRY_ON_DEVICE; direction++) {
        OK(ferry_comm_split(world, 0, 0, &comm, NULL));
        struct buffer in = buffer_with_pattern(3 * chunk_words() + 1, 0);
        struct buffer out = buffer_poisoned(in.count * (size_t)size);
        if (IS_LAST)
            sim_device_flip(direction, direction == FERRY_TO_HOST ? 1 : 3);
        ferry_result result = ferry_all_gather(in.at, out.at, in.count, U32, comm, BLOCKING);
        CHECK(!IS_LAST || result == FERRY_CORRUPTED);
        expect_corruption(result, hops[direction], size - 1);
        buffer_free(in);
        buffer_free(out);
    }
    OK(ferry_comm_destroy(world));
}

/* The card passed its start-up check, and goes wrong later: FAULT is for the software driver. */
CASE(a_late_fault_is_caught, VERIFIED | BY_NAME) {
    start_verified();
    comm = world;
    struct buffer buffers[4];
    for (int i = 0; i < 4; i++)
        buffers[i] = buffer_with_pattern(20 * chunk_words(), i);
    ferry_result result = ferry_barrier(comm, BLOCKING);
    OK(result);
    if (IS_LAST)
        ze_inject(getenv("FAULT"));
    for (int i = 0; i < 4 && result == FERRY_OK; i++)
        result = ferry_all_reduce(buffers[i].at, buffers[i].at, buffers[i].count, U32, FERRY_SUM,
                                  comm, BLOCKING);
    expect_corruption(result, "by rank %d's copy ", size - 1);
    for (int i = 0; i < 4; i++)
        buffer_free(buffers[i]);
}

CASE(a_forged_agreement_writes_no_output, HOST_ONLY | NEEDS_PEERS | ENDS_IN_ERROR) {
    struct buffer buffer = buffer_poisoned(3 * chunk_words());
    if (rank == 0) {
        arena_own_block(&comm->arena)->counters[COUNTER_CHECKED].word = counter_word(1);
        FAILS(ferry_broadcast(NULL, buffer.at, buffer.count, U32, 1, comm, NULL), FERRY_CORRUPTED,
              "overwritten a counter");
    }
    while (ferry_comm_error(comm) == FERRY_OK)
        sleep_for(MILLISECOND);
    check_poison(buffer.host, buffer.count);
    buffer_free(buffer);
}

/* ---- Random writes to the arena ---- */

struct scribbler {
    const struct arena *arena;
    uint64_t random;
    bool only_data;
    atomic_bool done;
};

static char *pick_byte(struct scribbler *scribbler) {
    const struct arena *arena = scribbler->arena;
    uint64_t at = next_random(&scribbler->random), ranks = (uint64_t)arena->size;
    switch (scribbler->only_data ? 0 : 1 + next_random(&scribbler->random) % 4) {
    case 0:
        return arena->slots + at % (size_t)((char *)arena->headers - arena->slots);
    case 1:
        return (char *)arena->blocks + at % (ranks * sizeof *arena->blocks);
    case 2:
        return (char *)&arena->headers[at % (ranks * HEADER_COUNT)] + (at >> 32) % CACHE_LINE;
    case 3:
        return (char *)arena->pairs + at % (ranks * ranks * CHANNEL_KINDS * sizeof *arena->pairs);
    default:
        return arena->base + at % (50 * sizeof *arena->globals);
    }
}

static void *scribble(void *context) {
    struct scribbler *scribbler = context;
    while (!atomic_load(&scribbler->done)) {
        for (int i = 0; i < 20; i++)
            *(unsigned char *)pick_byte(scribbler) ^= 1 + next_random(&scribbler->random) % 255;
        sleep_for(50 * MICROSECOND);
    }
    return NULL;
}

static ferry_result run_until_failure(bool checks) {
    size_t count = 2 * chunk_words() + 5, counts[FERRY_MAX_RANKS];
    struct buffer in = buffer_poisoned(count * (size_t)size), out = buffer_poisoned(in.count);
    const void *sent[FERRY_MAX_RANKS];
    void *received[FERRY_MAX_RANKS];
    for (int peer = 0; peer < size; peer++) {
        sent[peer] = in.at + count * (size_t)peer;
        received[peer] = out.at + count * (size_t)peer;
        counts[peer] = 100;
    }
    ferry_result result = FERRY_OK;
    for (int salt = 0; result == FERRY_OK; salt++) {
        fill_pattern(in.host, count, rank, salt);
        buffer_push(in);
        result = ferry_all_reduce(in.at, out.at, count, U32, FERRY_SUM, comm, BLOCKING);
        buffer_pull(out);
        if (result == FERRY_OK && checks)
            check_sum(out.host, count, salt);
        if (result != FERRY_OK || checks)
            continue;
        OK(ferry_group_start());
        ferry_all_to_all_v(sent, counts, received, counts, U32, comm, BLOCKING);
        ferry_send(in.at, count, U32, (rank + 1) % size, comm, OPTIONS(.tag = salt % 2));
        ferry_recv(out.at, count, U32, (rank + size - 1) % size, comm, OPTIONS(.tag = salt % 2));
        result = ferry_group_end(NULL);
    }
    buffer_pull(in);
    buffer_free(in);
    buffer_free(out);
    return result;
}

static void meet_scribbles(bool only_data, int rounds) {

    for (int round = 0; round < rounds; round++) {
        OK(ferry_comm_split(world, 0, 0, &comm, NULL));
        if (!only_data)
            comm->timeout = 200 * MILLISECOND;
        struct scribbler scribbler = {&comm->arena, (uint64_t)round << 32, only_data, false};
        pthread_t thread;
        bool scribbles = rank == 0;
        OK(ferry_barrier(world, NULL));
        CHECK(!scribbles || pthread_create(&thread, NULL, scribble, &scribbler) == 0);
        ferry_result result = run_until_failure(only_data);
        CHECK_THAT(!only_data || result == FERRY_CORRUPTED, "%s", ferry_last_error());
        atomic_store(&scribbler.done, true);
        if (scribbles)
            pthread_join(thread, NULL);
        CHECK(ferry_comm_destroy(comm) != FERRY_OK);
    }
    comm = world;
}

CASE(no_random_flip_gives_a_wrong_result, COPY_PATH | VERIFIED | RACES_ON_PURPOSE) {
    start_verified();
    meet_scribbles(true, 10);
}

CASE(scribbles_on_the_protocol_end_in_an_error, NO_COMM | HOST_ONLY | RACES_ON_PURPOSE) {
    setenv("FERRY_SLOT_BYTES", "4K", true);
    OK(ferry_comm_create_from_env(&world, NULL));
    meet_scribbles(false, 15);
}
