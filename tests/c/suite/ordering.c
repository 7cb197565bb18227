/* Calls in flight together: their order, their requests, groups and several communicators. */
#include "devices.h"

#include <pthread.h>

static size_t varied_count(int i) {
    return i % 3 == 0 ? 5 : i % 3 == 1 ? 3000 : chunk_words() + 77;
}

CASE(many_calls_in_flight, ANYWHERE) {
    enum { CALLS = 50 };
    struct buffer buffers[CALLS];
    ferry_request *requests[CALLS];
    for (int i = 0; i < CALLS; i++)
        buffers[i] = buffer_with_pattern(varied_count(i), i);
    sleep_for(rank % 2 * (20 * MILLISECOND));
    for (int i = 0; i < CALLS; i++) {
        uint32_t *at = buffers[i].at;
        const ferry_options *options = OPTIONS(.request = &requests[i]);
        OK(i % 2 ? ferry_broadcast(at, at, buffers[i].count, U32, i % size, comm, options)
                 : ferry_all_reduce(at, at, buffers[i].count, U32, FERRY_SUM, comm, options));
    }
    for (int i = CALLS - 1; i >= 0; i--) {
        join(requests[i]);
        if (i % 2)
            expect_pattern(buffers[i], i % size, i);
        else
            expect_sum(buffers[i], i);
    }
}

/* As with NCCL, a call may use an earlier one's result with no wait in between. */
CASE(a_call_sees_the_one_before, ANYWHERE) {
    for (int i = 0; i < 6; i++) {
        size_t count = varied_count(i);
        struct buffer input = buffer_with_pattern(count * (size_t)size, i);
        struct buffer shard = buffer_poisoned(count);
        ferry_request *requests[3];
        OK(ferry_reduce_scatter(input.at, shard.at, count, U32, FERRY_SUM, comm,
                                OPTIONS(.request = &requests[0])));
        OK(ferry_all_gather(shard.at, input.at, count, U32, comm,
                            OPTIONS(.request = &requests[1])));
        OK(ferry_all_reduce(input.at, input.at, input.count, U32, FERRY_MAX, comm,
                            OPTIONS(.request = &requests[2])));
        ferry_request_free(requests[0]);
        ferry_request_free(requests[1]);
        join(requests[2]);
        expect_sum(input, i);
        buffer_free(shard);
    }
}

/* Host calls, open-ended ones and messages between the device calls make the ordering change from
 * call to call. */
CASE(orderings_mix, ANYWHERE) {
    enum { CALLS = 40 };
    struct buffer buffers[CALLS];
    struct buffer sent = buffer_with_pattern(chunk_words() + 77, CALLS), received[CALLS];
    uint32_t *on_host[CALLS];
    ferry_request *requests[CALLS];
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int i = 0; i < CALLS; i++) {
        buffers[i] = buffer_with_pattern(varied_count(i), i);
        received[i] = buffer_poisoned(i % 7 == 2 || i % 7 == 3 ? buffers[i].count : 0);
        on_host[i] = allocate(buffers[i].count * sizeof(uint32_t));
        fill_pattern(on_host[i], buffers[i].count, rank, i);
    }
    const size_t no_counts[FERRY_MAX_RANKS] = {0};
    for (int i = 0; i < CALLS; i++) {
        size_t count = buffers[i].count;
        OK(ferry_group_start());
        if (received[i].count)
            OK(ferry_recv(received[i].at, count, U32, previous, comm, OPTIONS(.tag = i % 2)));
        OK(ferry_all_reduce(buffers[i].at, buffers[i].at, count, U32, FERRY_SUM, comm, BLOCKING));
        if (received[i].count)
            OK(ferry_send(sent.at, count, U32, next, comm, OPTIONS(.tag = i % 2)));
        if (i % 5 == 1)
            OK(ferry_all_to_all_v(NULL, no_counts, NULL, no_counts, U32, comm, BLOCKING));
        if (i % 4 == 0)
            OK(ferry_all_reduce(on_host[i], on_host[i], count, U32, FERRY_SUM, comm, NULL));
        OK(ferry_group_end(&requests[i]));
        if ((i + rank) % 3 == 0 || i == CALLS - 1)
            OK(ferry_wait(requests[i], FERRY_FOREVER));
        if (!received[i].count)
            ferry_request_free(requests[i]);
    }
    for (int i = 0; i < CALLS; i++) {
        if (received[i].count)
            join(requests[i]);
        expect_pattern(received[i], previous, CALLS);
        check_sum(on_host[i], i % 4 ? 0 : buffers[i].count, i);
        free(on_host[i]);
        expect_sum(buffers[i], i);
    }
    buffer_free(sent);
}

CASE(ranks_may_differ_in_ordering, NO_COMM) {
    if (rank % 2)
        setenv("FERRY_ORDER", in_stream_order() ? "host" : "stream", true);
    OK(ferry_comm_create_from_env(&comm, NULL));
    for (int i = 0; i < 6; i++) {
        struct buffer buffer = buffer_with_pattern(5 * varied_count(i), i);
        OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm, BLOCKING));
        expect_sum(buffer, i);
    }
}

CASE(a_request_finishes_by_itself, NEEDS_PEERS) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    ferry_comm *side;
    ferry_request *request;
    OK(ferry_comm_split(comm, 0, rank, &side, NULL));
    if (rank != 0)
        OK(ferry_barrier(side, NULL));
    OK(ferry_all_reduce(buffer.at, buffer.at, 100, U32, FERRY_SUM, comm,
                        OPTIONS(.request = &request)));
    if (rank == 0) {
        CHECK(ferry_wait(request, 0) == FERRY_PENDING && ferry_wait(request, 30) == FERRY_PENDING);
        OK(ferry_barrier(side, NULL));
    }
    while (ferry_wait(request, 0) == FERRY_PENDING)
        sleep_for(MILLISECOND);
    OK(ferry_comm_destroy(side));
    OK(ferry_comm_destroy(comm));
    comm = NULL;
    OK(ferry_wait(request, FERRY_FOREVER));
    ferry_request_free(request);
    expect_sum(buffer, 0);
}

/* Some calls finish on the fast path, some leave it to wait for a late rank, and some follow a
 * request. */
CASE(small_blocking_calls_mix_with_late_ranks_and_requests, HOST_ONLY) {
    for (int salt = 0; salt < 300; salt++) {
        uint32_t first[3], second[3];
        ferry_request *request = NULL;
        fill_pattern(first, 3, rank, salt);
        fill_pattern(second, 3, rank, ~salt & 0xffff);
        if (pattern(rank, salt, 0) % 8 == 0)
            sleep_for(300 * MICROSECOND);
        OK(ferry_all_reduce(first, first, 3, U32, FERRY_SUM, comm,
                            OPTIONS(.request = pattern(rank, salt, 1) % 4 ? NULL : &request)));
        OK(ferry_all_reduce(second, second, 3, U32, FERRY_SUM, comm, NULL));
        if (request)
            join(request);
        check_sum(first, 3, salt);
        check_sum(second, 3, ~salt & 0xffff);
    }
}

CASE(barrier_waits_for_the_last_rank, ANYWHERE) {
    for (int late = 0; late < MIN(size, 4); late++) {
        sleep_for(rank == late ? 30 * MILLISECOND : 0);
        int64_t arrival = clock_now();
        OK(ferry_barrier(comm, BLOCKING));
        int64_t departure = clock_now();
        OK(ferry_all_reduce(&arrival, &arrival, 1, FERRY_INT64, FERRY_MAX, comm, NULL));
        CHECK(departure >= arrival);
    }
}

CASE(split, ANYWHERE) {
    ferry_comm *half, *rest;
    OK(ferry_comm_split(comm, rank % 2, -rank, &half, NULL));
    OK(ferry_comm_split(comm, rank ? 7 : FERRY_NO_COLOR, 0, &rest, NULL));
    int members = (size + 1 - rank % 2) / 2;
    CHECK(ferry_comm_size(half) == members && ferry_comm_rank(half) == members - 1 - rank / 2);
    CHECK(rank ? ferry_comm_rank(rest) == rank - 1 : rest == NULL);

    size_t count = 2 * chunk_words();
    struct buffer a = buffer_with_pattern(count, 0), b = buffer_with_pattern(count, 1);
    struct buffer c = buffer_with_pattern(count, 2);
    OK(ferry_group_start());
    OK(ferry_broadcast(a.at, a.at, count, U32, 0, half, BLOCKING));
    OK(ferry_all_reduce(b.at, b.at, count, U32, FERRY_SUM, comm, BLOCKING));
    if (rest)
        OK(ferry_broadcast(c.at, c.at, count, U32, 0, rest, BLOCKING));
    OK(ferry_group_end(NULL));
    expect_pattern(a, rank % 2 + 2 * (members - 1), 0);
    expect_sum(b, 1);
    expect_pattern(c, rank != 0, 2);
    if (frees_must_wait())
        meet_all_ranks();
    OK(ferry_comm_destroy(half));
    OK(ferry_comm_destroy(rest));
}

/* Only the outermost end may wait, as each rank's send is received in its peer's next inner group.
 */
CASE(groups_nest, ANYWHERE) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    size_t count = 3 * chunk_words();
    struct buffer sent = buffer_with_pattern(count, 0), received = buffer_poisoned(count);
    struct buffer inner = buffer_with_pattern(count, 1), outer = buffer_with_pattern(count, 2);
    ferry_request *request;
    OK(ferry_group_start());
    OK(ferry_group_start());
    OK(ferry_group_start());
    OK(ferry_send(sent.at, count, U32, next, comm, OPTIONS(.tag = 1)));
    OK(ferry_group_end(NULL));
    OK(ferry_group_end(NULL));

    OK(ferry_group_start());
    OK(ferry_all_reduce(inner.at, inner.at, count, U32, FERRY_SUM, comm, BLOCKING));
    OK(ferry_group_end(&request));
    join(request);
    expect_sum(inner, 1);

    OK(ferry_all_reduce(outer.at, outer.at, count, U32, FERRY_SUM, comm, BLOCKING));
    OK(ferry_group_start());
    OK(ferry_recv(received.at, count, U32, previous, comm, OPTIONS(.tag = 1)));
    OK(ferry_group_end(NULL));
    OK(ferry_group_end(NULL));
    FAILS(ferry_group_end(NULL), FERRY_INVALID_ARGUMENT, "no open group");
    expect_pattern(received, previous, 0);
    expect_sum(outer, 2);
    buffer_free(sent);
}

struct ring_user {
    ferry_comm *comm;
    int rank, tag;
};

static void *exchange_in_ring(void *context) {
    struct ring_user *user = context;
    comm = user->comm;
    rank = user->rank;
    for (int i = 0; i < 200; i++) {
        uint32_t sent = pattern(rank, user->tag, (size_t)i), got = POISON;
        const ferry_options *options = FERRY_OPTIONS(.tag = user->tag);
        OK(ferry_group_start());
        OK(ferry_send(&sent, 1, U32, (rank + 1) % size, comm, options));
        OK(ferry_recv(&got, 1, U32, (rank + size - 1) % size, comm, options));
        OK(ferry_group_end(NULL));
        CHECK(got == pattern((rank + size - 1) % size, user->tag, (size_t)i));
    }
    return NULL;
}

CASE(threads_share_a_communicator, HOST_ONLY) {
    pthread_t threads[2];
    struct ring_user users[] = {{comm, rank, 0}, {comm, rank, 9}};
    for (int i = 0; i < 2; i++)
        CHECK(pthread_create(&threads[i], NULL, exchange_in_ring, &users[i]) == 0);
    for (int i = 0; i < 100; i++) {
        struct buffer buffer = buffer_with_pattern(varied_count(i), i);
        OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm, NULL));
        expect_sum(buffer, i);
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}

/* Programs hand work from one stream to another through a call, even an empty one. */
CASE(an_empty_call_still_follows_its_stream, DEVICE_ONLY) {
    struct buffer gate = buffer_poisoned(1), empty = buffer_poisoned(0);
    OK(ferry_all_reduce(empty.at, empty.at, 0, U32, FERRY_SUM, comm, BLOCKING));
    finish_stream();
    stream_hold(gate);
    ferry_request *request;
    OK(ferry_all_reduce(empty.at, empty.at, 0, U32, FERRY_SUM, comm, OPTIONS(.request = &request)));
    CHECK(ferry_wait(request, 200) == FERRY_PENDING);
    stream_let_go(gate);
    OK(ferry_wait(request, FERRY_FOREVER));
    ferry_request_free(request);
    buffer_free(gate);
    buffer_free(empty);
}
