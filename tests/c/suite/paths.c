/* How eager calls come to take the kernel path, or stay off it. */
#include "comm/comm.h"
#include "devices.h"

static uint64_t kernels_launched(const ferry_comm *on) {
    return on->sched.exec.kernels.eager_rounds;
}

/* On CUDA, ranks that are processes may share the card. proofs.c has the cases for Arc. */
static bool may_switch(void) {
    return in_stream_order() && (!is_on_cuda() || ranks_are_threads);
}

static void sum_in_turn(ferry_comm *on, int calls) {
    struct buffer buffer = buffer_poisoned(100);
    for (int salt = 0; salt < calls; salt++) {
        buffer_refill(buffer, salt);
        OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, on, BLOCKING));
        pull_sum(buffer, salt);
    }
    buffer_free(buffer);
}

static void check_all_have_launched(uint64_t kernels) {
    uint64_t most = kernels;
    OK(ferry_all_reduce(&most, &most, 1, FERRY_UINT64, FERRY_MAX, comm, NULL));
    CHECK_THAT(most == kernels, "rank %d has launched %d of %d", rank, (int)kernels, (int)most);
}

CASE(small_calls_switch_to_the_kernel_path, AUTO_PATH) {
    sum_in_turn(comm, 10);
    check_all_have_launched(kernels_launched(comm));
    CHECK(!may_switch() || kernels_launched(comm) >= 7);
}

/* Some ranks are many calls ahead while the others make their offers. */
CASE(ranks_that_are_far_apart_switch_at_the_same_call, AUTO_PATH) {
    enum { CALLS = 12 };
    struct buffer buffers[CALLS];
    ferry_request *requests[CALLS];
    for (int i = 0; i < CALLS; i++)
        buffers[i] = buffer_poisoned(50);
    for (int round = 0; round < 8; round++) {
        ferry_comm *own = duplicate_comm();
        for (int i = 0; i < CALLS; i++) {
            buffer_refill(buffers[i], round * CALLS + i);
            sleep_for(pattern(rank, round, (size_t)i) % 4 ? 0 : 3 * MILLISECOND);
            OK(ferry_all_reduce(buffers[i].at, buffers[i].at, 50, U32, FERRY_SUM, own,
                                OPTIONS(.request = &requests[i])));
        }
        for (int i = 0; i < CALLS; i++) {
            join(requests[i]);
            pull_sum(buffers[i], round * CALLS + i);
        }
        sum_in_turn(own, 4);
        check_all_have_launched(kernels_launched(own));
        CHECK(!may_switch() || kernels_launched(own));
        OK(ferry_comm_destroy(own));
    }
    for (int i = 0; i < CALLS; i++)
        buffer_free(buffers[i]);
}

/* CUDA's driver gives the streams one hardware queue in a few of a hundred rounds, unless the first
 * launches take turns. A rank's first kernel then stands behind the other rank's later ones. */
CASE(threads_launch_into_new_streams_at_the_same_moment, NEEDS_KERNELS | SHARED_CARD) {
    enum { CALLS = 20, WORDS = 256 };
    struct buffer sums = buffer_poisoned((size_t)CALLS * WORDS);
    sum_in_turn(comm, 10);
    for (int round = 0; round < (is_on_cuda() ? 400 : 4); round++) {
        void *fresh = stream_create();
        buffer_refill(sums, round);
        finish_stream();
        /* The ranks spin here, and so leave closer together than from a barrier that sleeps. */
        OK(ferry_barrier(comm, NULL));
        for (uint32_t *at = sums.at; at < sums.at + sums.count; at += WORDS) {
            ferry_request *request;
            OK(ferry_all_reduce(
                at, at, WORDS, U32, FERRY_SUM, comm,
                FERRY_OPTIONS(.device = device, .stream = fresh, .request = &request)));
            CHECK(ferry_request_is_stream_ordered(request));
            OK(ferry_join(request, fresh));
            ferry_request_free(request);
        }
        OK(device_drain(owner, fresh, 100 * SECOND));
        OK(ferry_barrier(comm, NULL));
        pull_sum(sums, round);
        DEVICE_OP(owner, queue_destroy, fresh);
    }
    buffer_free(sums);
}

static void expect_copies(void) {
    sum_in_turn(comm, 10);
    CHECK(kernels_launched(comm) == 0);
}

CASE(a_rank_in_host_order_keeps_all_on_the_copy_path, AUTO_PATH | NO_COMM) {
    if (rank == size - 1)
        setenv("FERRY_ORDER", "host", true);
    OK(ferry_comm_create_from_env(&comm, NULL));
    expect_copies();
}

CASE(a_rank_without_kernels_keeps_all_on_the_copy_path, AUTO_PATH | SIM_ONLY) {
    if (rank == 0)
        device->capabilities &= ~CAPABILITY_KERNELS;
    expect_copies();
}

CASE(two_processes_on_one_card_keep_to_the_copy_path,
     AUTO_PATH | SIM_ONLY | NEEDS_PEERS | OWN_PROCESS) {
    if (rank == 0 || rank == size - 1)
        device->card_id = 1;
    expect_copies();
}

/* A rank has a receive in flight as it makes two collectives, and the sender makes them only after
 * its send. A kernel that waited in the receiver's one ring would hold up the receive's copies. */
CASE(a_kernel_does_not_hold_up_messages_in_host_order,
     NEEDS_KERNELS | SIM_ONLY | NEEDS_PEERS | OWN_PROCESS) {
    devices_reopen("sim-ring");
    ferry_comm *comms[] = {duplicate_comm(), duplicate_comm()};
    struct buffer message = buffer_poisoned(20 * chunk_words());
    struct buffer sums[] = {buffer_poisoned(100), buffer_poisoned(20000)};
    sum_in_turn(comms[0], 4);
    sum_in_turn(comms[1], 4);
    for (int salt = 0; salt < 2 * size; salt++) {
        int receiver = salt % size, sender = (salt + 1) % size;
        uint64_t before = kernels_launched(comms[1]);
        ferry_request *received = NULL, *summed[2];
        buffer_refill(message, salt);
        buffer_refill(sums[0], salt);
        buffer_refill(sums[1], salt + 100);
        if (rank == receiver)
            OK(ferry_recv(message.at, message.count, U32, sender, comms[salt / size],
                          OPTIONS(.request = &received)));
        sleep_for(rank == sender ? 20 * MILLISECOND : 0);
        if (rank == sender)
            OK(ferry_send(message.at, message.count, U32, receiver, comms[salt / size], BLOCKING));
        for (int i = 0; i < 2; i++)
            OK(ferry_all_reduce(sums[i].at, sums[i].at, sums[i].count, U32, FERRY_SUM, comms[i],
                                OPTIONS(.request = &summed[i])));
        CHECK(!may_switch() || kernels_launched(comms[1]) == before + 1);
        if (rank == receiver)
            join(received);
        join(summed[0]);
        join(summed[1]);
        pull_pattern(message, rank == receiver ? sender : rank, salt);
        pull_sum(sums[0], salt);
        pull_sum(sums[1], salt + 100);
    }
    for (int i = 0; i < 2; i++) {
        OK(ferry_comm_destroy(comms[i]));
        buffer_free(sums[i]);
    }
    buffer_free(message);
}
