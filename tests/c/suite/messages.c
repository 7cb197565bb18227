/* Sends and receives. */
#include "comm/comm.h"
#include "suite.h"

#include <sys/stat.h>

/* Returns more words than a channel holds, whatever chunk size the cache leads to. */
static size_t large_count(void) {
    size_t chunk_bytes = comm->sched.limits.pair_host_chunk_bytes;
    size_t pair_words = PAIR_SLOT_COUNT * chunk_bytes / sizeof(uint32_t);
    return MAX(5 * chunk_words(), pair_words) + 1;
}

static void exchange_halos(size_t count, bool receive_first, bool batched) {
    struct buffer out[2] = {buffer_with_pattern(count, 0), buffer_with_pattern(count, 1)};
    struct buffer in[2] = {buffer_poisoned(count), buffer_poisoned(count)};
    const int neighbours[2] = {PREVIOUS, NEXT};
    ferry_request *requests[4];
    if (batched)
        OK(ferry_group_start());
    for (int i = 0; i < 4; i++) {
        const ferry_options *options = OPTIONS(.request = batched ? NULL : &requests[i]);
        int side = i % 2;
        if ((i < 2) == receive_first)
            OK(ferry_recv(in[!side].at, count, U32, neighbours[!side], comm, options));
        else
            OK(ferry_send(out[side].at, count, U32, neighbours[side], comm, options));
    }
    if (batched)
        OK(ferry_group_end(NULL));
    for (int i = 0; i < 4 && !batched; i++)
        join(requests[i]);
    for (int side = 0; side < 2; side++) {
        expect_pattern(in[side], neighbours[side], !side);
        expect_pattern(out[side], rank, side);
    }
}

CASE(halo_exchange, ANYWHERE) {
    const size_t counts[] = {0, 1, 1000, chunk_words() / 4, large_count()};
    for (size_t i = 0; i < 4 * COUNT_OF(counts); i++)
        exchange_halos(counts[i / 4], (i + (size_t)rank / 2) % 2, i / 2 % 2);
}

/* Counts the ranks that SUITE_HOSTS puts in this rank's network namespace. */
static size_t count_local_ranks(void) {
    const char *hosts = getenv("SUITE_HOSTS");
    struct stat own, other;
    size_t count = 0;
    char path[64];
    if (!hosts)
        return (size_t)size;
    CHECK(stat("/proc/self/ns/net", &own) == 0);
    for (int each = 0, length = 0; each < size; each++, hosts += length) {
        CHECK(sscanf(hosts, "%63s%n", path, &length) == 1 && stat(path, &other) == 0);
        count += other.st_ino == own.st_ino;
    }
    CHECK(count > 0);
    return count;
}

/* Returns the words in one chunk of a message, by the manual's formula. */
static size_t documented_chunk_words(void) {
    size_t pair_slot = comm->arena.slot_bytes / 2 / (size_t)MAX(size, 2);
    size_t from_host = MIN(128 * KIB, MIB / count_local_ranks() / (4 * KIB) * (4 * KIB));
    return (device ? pair_slot : MIN(pair_slot, from_host)) / sizeof(uint32_t);
}

/* Sends of 8 chunks in all finish unreceived, whether as 8 messages or as one. */
CASE(small_sends_do_not_wait_for_their_receive, ANYWHERE) {
    size_t total = 8 * documented_chunk_words();
    for (int messages = 8; messages; messages /= 8) {
        size_t count = total / (size_t)messages;
        struct buffer out = buffer_with_pattern(total, messages), in = buffer_poisoned(total);
        for (size_t at = 0; at < total; at += count)
            OK(ferry_send(out.at + at, count, U32, NEXT, comm, BLOCKING));
        OK(ferry_barrier(comm, NULL));
        for (size_t at = 0; at < total; at += count)
            OK(ferry_recv(in.at + at, count, U32, PREVIOUS, comm, BLOCKING));
        expect_pattern(in, PREVIOUS, messages);
        buffer_free(out);
    }
}

/* tests/test_stress.py runs this on 16 ranks. The eighth of a MiB is for headers and counters. */
CASE(an_all_pairs_exchange_takes_8_mib_a_rank, HOST_ONLY | BY_NAME) {
    size_t count = MIB / sizeof(uint32_t);
    struct buffer out = buffer_poisoned(count);
    for (int distance = 1; distance < size; distance++) {
        int target = (rank + distance) % size, source = (rank + size - distance) % size;
        struct buffer in = buffer_poisoned(count);
        fill_pattern(out.host, count, rank, target);
        OK(ferry_group_start());
        OK(ferry_send(out.at, count, U32, target, comm, NULL));
        OK(ferry_recv(in.at, count, U32, source, comm, NULL));
        OK(ferry_group_end(NULL));
        expect_pattern(in, source, rank);
    }
    size_t bytes = arena_bytes_in_memory();
    CHECK_THAT(bytes <= (size_t)size * (8 * MIB + MIB / 8), "%zu KiB", bytes / KIB);
    buffer_free(out);
}

CASE(batched_and_single_messages_match_in_order, ANYWHERE) {
    enum { MESSAGES = 30 };
    struct buffer out[MESSAGES], in[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        out[i] = buffer_with_pattern(i % 7 ? 64 : large_count(), i);
        in[i] = buffer_poisoned(out[i].count);
    }
    ferry_request *sends;
    OK(ferry_group_start());
    for (int i = 0; i < MESSAGES; i++)
        OK(ferry_send(out[i].at, out[i].count, U32, NEXT, comm, BLOCKING));
    OK(ferry_group_end(&sends));
    for (int i = 0; i < MESSAGES; i++)
        OK(ferry_recv(in[i].at, in[i].count, U32, PREVIOUS, comm, BLOCKING));
    join(sends);
    for (int i = 0; i < MESSAGES; i++) {
        expect_pattern(in[i], PREVIOUS, i);
        buffer_free(out[i]);
    }
}

/* The last receive wins, although its sender comes first. */
CASE(overlapping_receives_land_in_posting_order, NEEDS_PEERS) {
    struct buffer buffer = buffer_with_pattern(large_count(), 0);
    sleep_for(rank == 1 ? 30 * MILLISECOND : 0);
    OK(ferry_group_start());
    for (int peer = 1; peer < size; peer++)
        if (rank == 0)
            OK(ferry_recv(buffer.at, buffer.count, U32, peer, comm, BLOCKING));
        else if (rank == peer)
            OK(ferry_send(buffer.at, buffer.count, U32, 0, comm, BLOCKING));
    OK(ferry_group_end(NULL));
    expect_pattern(buffer, rank ? rank : size - 1, 0);
}

/* Rank 0 has a send to each peer stuck, and serves them last to first, around a collective. */
CASE(one_peer_does_not_block_another, NEEDS_PEERS) {
    struct buffer buffer = buffer_with_pattern(large_count(), 0), sum = buffer_with_pattern(99, 1);
    ferry_request *sends[FERRY_MAX_RANKS] = {0};
    for (int peer = 1; peer < size && rank == 0; peer++)
        OK(ferry_send(buffer.at, buffer.count, U32, peer, comm, OPTIONS(.request = &sends[peer])));
    OK(ferry_all_reduce(sum.at, sum.at, sum.count, U32, FERRY_SUM, comm, BLOCKING));
    expect_sum(sum, 1);
    for (int peer = size - 1; peer > 0; peer--) {
        CHECK(rank != 0 || ferry_wait(sends[peer], 0) == FERRY_PENDING);
        OK(ferry_barrier(comm, NULL));
        if (rank == peer)
            OK(ferry_recv(buffer.at, buffer.count, U32, 0, comm, BLOCKING));
        if (rank == 0)
            join(sends[peer]);
    }
    expect_pattern(buffer, 0, 0);
}

CASE(host_and_device_ranks_exchange_messages, ANYWHERE) {
    struct buffer in = buffer_poisoned(large_count());
    uint32_t *out = allocate(in.count * sizeof *out);
    fill_pattern(out, in.count, rank, 0);
    OK(ferry_group_start());
    OK(ferry_send(out, in.count, U32, NEXT, comm, NULL));
    OK(ferry_recv(in.at, in.count, U32, PREVIOUS, comm, BLOCKING));
    OK(ferry_group_end(NULL));
    expect_pattern(in, PREVIOUS, 0);
    free(out);
}

/* There are more tags than the ready-to-send ring holds. Each has two messages, and the last tag is
 * received first. */
CASE(tags_pick_their_message, ANYWHERE) {
    enum { TAGS = 40, MESSAGES = 2 * TAGS };
    struct buffer out[MESSAGES];
    ferry_request *sends;
    OK(ferry_group_start());
    for (int i = 0; i < MESSAGES; i++) {
        out[i] = buffer_with_pattern(i % 10 ? (size_t)i : large_count(), i);
        OK(ferry_send(out[i].at, out[i].count, U32, NEXT, comm, OPTIONS(.tag = i % TAGS - 1)));
    }
    OK(ferry_group_end(&sends));
    for (int tag = TAGS - 1; tag >= 0; tag--)
        for (int i = tag; i < MESSAGES; i += TAGS) {
            struct buffer in = buffer_poisoned(out[i].count);
            OK(ferry_recv(in.at, in.count, U32, PREVIOUS, comm, OPTIONS(.tag = tag - 1)));
            expect_pattern(in, PREVIOUS, i);
        }
    join(sends);
    for (int i = 0; i < MESSAGES; i++)
        buffer_free(out[i]);
}

/* Rank 1's stream waits for the all-reduce, which rank 0 makes only after its send has finished. */
CASE(a_tagged_send_finishes_while_the_receivers_stream_is_busy,
     SIM_ONLY | NEEDS_PEERS | OWN_QUEUES) {
    struct buffer sum = buffer_with_pattern(100, 0), got = buffer_poisoned(4);
    uint32_t words[4];
    fill_pattern(words, 4, 0, 1);
    if (rank == 0 && in_stream_order())
        OK(ferry_send(words, 4, U32, 1, comm, FERRY_OPTIONS(.tag = 7)));
    OK(ferry_all_reduce(sum.at, sum.at, 100, U32, FERRY_SUM, comm, BLOCKING));
    if (rank == 0 && !in_stream_order())
        OK(ferry_send(words, 4, U32, 1, comm, FERRY_OPTIONS(.tag = 7)));
    if (rank == 1) {
        OK(ferry_recv(got.at, 4, U32, 0, comm, OPTIONS(.tag = 7)));
        expect_pattern(got, 0, 1);
    } else {
        buffer_free(got);
    }
    expect_sum(sum, 0);
}

CASE(a_receive_behind_an_overlapping_one_keeps_its_own_timeout,
     HOST_ONLY | NEEDS_PEERS | ENDS_IN_ERROR) {
    uint32_t word;
    ferry_request *earlier;
    if (rank == 0) {
        OK(ferry_recv(&word, 1, U32, 1, comm, FERRY_OPTIONS(.tag = 1, .request = &earlier)));
        FAILS(ferry_recv(&word, 1, U32, 1, comm, FERRY_OPTIONS(.timeout_ms = 200)), FERRY_TIMEOUT,
              "after 0.2 s");
        CHECK(ferry_wait(earlier, FERRY_FOREVER) == FERRY_TIMEOUT);
        ferry_request_free(earlier);
    }
    await_failure(comm);
}

CASE(receive_from_any_rank, HOST_ONLY) {
    for (int tag = 0; tag < 2; tag++) {
        int seen[FERRY_MAX_RANKS] = {0};
        for (int i = 0; i < 3 && rank != 0; i++) {
            struct buffer out = buffer_with_pattern(large_count(), i);
            OK(ferry_send(out.at, out.count, U32, 0, comm, OPTIONS(.tag = tag)));
            buffer_free(out);
        }
        for (int i = 0; i < 3 * (size - 1) && rank == 0; i++) {
            struct buffer in = buffer_poisoned(large_count());
            int source = -1;
            OK(ferry_recv(in.at, in.count, U32, FERRY_ANY_RANK, comm,
                          OPTIONS(.tag = tag, .source = &source)));
            CHECK(source > 0 && source < size && seen[source] < 3);
            expect_pattern(in, source, seen[source]++);
        }
    }
}

CASE(an_earlier_receive_from_any_rank_has_first_choice, HOST_ONLY) {
    for (int tag = 0; tag < 2; tag++) {
        uint32_t out[2] = {1, 2}, in[2] = {POISON, POISON};
        OK(ferry_group_start());
        OK(ferry_recv(&in[0], 1, U32, FERRY_ANY_RANK, comm, OPTIONS(.tag = tag)));
        OK(ferry_recv(&in[1], 1, U32, PREVIOUS, comm, OPTIONS(.tag = tag)));
        for (int i = 0; i < 2; i++)
            OK(ferry_send(&out[i], 1, U32, NEXT, comm, OPTIONS(.tag = tag)));
        OK(ferry_group_end(NULL));
        CHECK(in[0] == 1 && in[1] == 2);
    }
}

CASE(destroy_cancels_a_receive_without_a_message, ANYWHERE) {
    struct buffer in = buffer_poisoned(10);
    ferry_request *requests[2];
    for (int tag = 0; tag < 2; tag++)
        OK(ferry_recv(in.at, 10, U32, rank, comm, OPTIONS(.request = &requests[tag], .tag = tag)));
    OK(ferry_comm_destroy(comm));
    comm = NULL;
    for (int tag = 0; tag < 2; tag++) {
        FAILS(ferry_wait(requests[tag], FERRY_FOREVER), FERRY_ABORTED, "destroyed");
        ferry_request_free(requests[tag]);
    }
    buffer_pull(in);
    check_poison(in.host, 10);
    buffer_free(in);
}

CASE(overlapping_tagged_receives_may_be_sent_in_any_order, HOST_ONLY) {
    uint32_t out[2] = {1, 2}, in = POISON;
    ferry_request *requests[4];
    for (int i = 0; i < 2; i++)
        OK(ferry_recv(&in, 1, U32, PREVIOUS, comm, OPTIONS(.tag = 1 + i, .request = &requests[i])));
    for (int i = 1; i >= 0; i--) {
        OK(ferry_send(&out[i], 1, U32, NEXT, comm,
                      OPTIONS(.tag = 1 + i, .request = &requests[2 + i])));
        sleep_for(50 * MILLISECOND);
    }
    for (int i = 0; i < 4; i++)
        join(requests[i]);
    CHECK(in == 2);
}

/* The sender's second message lies behind one whose receive is held up by an overlap. */
CASE(messages_outlive_their_sender, HOST_ONLY | NEEDS_PEERS) {
    uint32_t words[3] = {7, 8, 9}, first = POISON, second = POISON;
    ferry_request *receives;
    for (int i = 1; i < 3 && rank == 1; i++)
        OK(ferry_send(&words[i], 1, U32, 0, comm, NULL));
    if (rank != 0)
        return;
    OK(ferry_group_start());
    OK(ferry_recv(&first, 1, U32, 0, comm, NULL));
    OK(ferry_recv(&first, 1, U32, 1, comm, NULL));
    OK(ferry_recv(&second, 1, U32, FERRY_ANY_RANK, comm, NULL));
    OK(ferry_group_end(&receives));
    sleep_for(300 * MILLISECOND);
    OK(ferry_send(&words[0], 1, U32, 0, comm, NULL));
    join(receives);
    CHECK(first == 8 && second == 9);
}
