/* Point to point. */
#include "comm/comm.h"
#include "suite.h"

#define U32 FERRY_UINT32
#define NEXT ((rank + 1) % size)
#define PREVIOUS ((rank + size - 1) % size)

/* More than a channel holds, whatever the size of the cache makes of a chunk. */
static size_t large_count(void) {
    size_t slice_bytes = comm->sched.limits.pair_host_chunk_bytes;
    size_t pair_words = PAIR_SLOT_COUNT * slice_bytes / sizeof(uint32_t);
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

/* As many, and as large, as the manual's limits allow. */
CASE(small_sends_do_not_wait_for_their_receive, ANYWHERE) {
    size_t room = comm->arena.slot_bytes / 2 / (size_t)MAX(size, 2);
    size_t count = (device ? room : MIN(room, 128 * KIB)) / sizeof(uint32_t), total = 8 * count;
    struct buffer out = buffer_with_pattern(total, 0), in = buffer_poisoned(total);
    for (size_t at = 0; at < total; at += count)
        OK(ferry_send(out.at + at, count, U32, NEXT, comm, BLOCKING));
    for (size_t at = 0; at < total; at += count)
        OK(ferry_recv(in.at + at, count, U32, PREVIOUS, comm, BLOCKING));
    expect_pattern(in, PREVIOUS, 0);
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

/* More tags than the ring of offers holds, two messages each, taken last tag first. */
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
    OK(ferry_group_start());
    for (int i = 0; i < 2; i++)
        OK(ferry_recv(&in, 1, U32, PREVIOUS, comm, OPTIONS(.tag = 1 + i)));
    for (int i = 1; i >= 0; i--) {
        OK(ferry_send(&out[i], 1, U32, NEXT, comm, OPTIONS(.tag = 1 + i)));
        sleep_for(50 * MILLISECOND);
    }
    OK(ferry_group_end(NULL));
    CHECK(in == 2);
}

/* The sender's second message lies behind one whose receive is held up by an overlap. */
CASE(messages_outlive_their_sender, HOST_ONLY | NEEDS_PEERS) {
    uint32_t words[3] = {7, 8, 9}, first = POISON, second = POISON;
    for (int i = 1; i < 3 && rank == 1; i++)
        OK(ferry_send(&words[i], 1, U32, 0, comm, NULL));
    if (rank != 0)
        return;
    OK(ferry_group_start());
    OK(ferry_recv(&first, 1, U32, 0, comm, NULL));
    OK(ferry_recv(&first, 1, U32, 1, comm, NULL));
    OK(ferry_recv(&second, 1, U32, FERRY_ANY_RANK, comm, NULL));
    sleep_for(300 * MILLISECOND);
    OK(ferry_send(&words[0], 1, U32, 0, comm, NULL));
    OK(ferry_group_end(NULL));
    CHECK(first == 8 && second == 9);
}
