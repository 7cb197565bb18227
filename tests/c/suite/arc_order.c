/* Kernels on Level Zero, where no stream waits for another, and the driver ends no wait. */
#include "comm/comm.h"
#include "device/ze_cards.h"
#include "devices.h"
#include "graphs.h"

#include <signal.h>

/* Otherwise the proof's timing decides, which on the software driver is a matter of chance. */
static void take_eager_kernels(void) {
    comm->submitter.path.takes_proved_kernels = true;
}

static uint64_t eager_launches(void) {
    return comm->sched.exec.kernels.eager_rounds;
}

static void sum_in(void *in_stream, struct buffer buffer, ferry_request **request) {
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                        FERRY_OPTIONS(.device = device, .stream = in_stream, .request = request)));
}

static void expect_all_ones(struct buffer buffer) {
    buffer_pull(buffer);
    for (size_t at = 0; at < buffer.count; at++)
        CHECK_THAT(buffer.host[at] == UINT32_MAX, "word %zu of %zu", at, buffer.count);
    buffer_free(buffer);
}

/* The card is held, so a call that waited for it would never return. */
CASE(a_small_synchronous_call_does_not_wait_for_the_card, ARC_ONLY) {
    struct buffer small = buffer_with_pattern(1000, 0), large = buffer_with_pattern(20000, 1);
    take_eager_kernels();
    finish_stream();
    OK(ferry_barrier(comm, NULL));
    stream_hold(small);
    sum_in(stream, small, NULL);
    stream_let_go(small);
    sum_in(stream, large, NULL);
    expect_sum(small, 0);
    expect_sum(large, 1);
    CHECK(eager_launches() == (kernels_are_forced() ? 2 : 1));
}

CASE(a_late_rank_is_awaited_off_the_card, ARC_ONLY | NEEDS_PEERS) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    take_eager_kernels();
    OK(ferry_barrier(comm, NULL));
    sleep_for(IS_LAST ? SECOND : 0);
    sum_in(stream, buffer, NULL);
    expect_sum(buffer, 0);
    CHECK(eager_launches() == 0);
}

CASE(a_mismatch_of_small_calls_is_returned_by_the_call, ARC_ONLY | NEEDS_PEERS | ENDS_IN_ERROR) {
    struct buffer buffer = buffer_poisoned(IS_LAST ? 100 : 101);
    take_eager_kernels();
    FAILS(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm, BLOCKING),
          FERRY_MISMATCH, "with 100 uint32");
    expect_unwritten(buffer);
}

/* Rank 0 begins with the other group's call. A kernel that waited for it would hold that up. */
CASE(groups_may_be_called_in_different_orders, ARC_ONLY | NEEDS_PEERS) {
    ferry_comm *other = duplicate_comm();
    prove_kernels(other);
    take_eager_kernels();
    other->submitter.path.takes_proved_kernels = true;
    for (size_t count = 100; count < 1000000; count *= 100) {
        struct buffer first = buffer_with_pattern(count, 0), second = buffer_with_pattern(100, 1);
        ferry_request *request;
        if (rank)
            sum_in(stream, second, NULL);
        OK(ferry_all_reduce(first.at, first.at, count, U32, FERRY_SUM, other,
                            OPTIONS(.request = &request)));
        if (!rank)
            sum_in(stream, second, NULL);
        join(request);
        expect_sum(first, 0);
        expect_sum(second, 1);
    }
    OK(ferry_comm_destroy(other));
}

/* Each call sums the result of the one before, so the data shows their order. */
CASE(kernels_in_any_streams_follow_each_other, ARC_ONLY) {
    void *streams[] = {stream, stream_create(), NULL, NULL};
    OK(DEVICE_CALL(owner, queue_create, &streams[2])); /* on the copy engine */
    struct buffer buffer = buffer_with_pattern(500, 0);
    uint32_t growth = 1;
    finish_stream();
    take_eager_kernels();
    sum_in(stream, buffer, NULL);
    for (int call = 0; call < 40; call++, growth *= (uint32_t)size) {
        sleep_for(pattern(rank, 0, (size_t)call) % 4 ? 0 : 2 * MILLISECOND);
        size_t own = pattern(rank, 1, (size_t)call) % COUNT_OF(streams);
        sum_in(streams[call % 8 < 5 ? (size_t)call / 3 % 2 : own], buffer, NULL);
    }
    OK(ferry_barrier(comm, NULL));
    buffer_pull(buffer);
    for (size_t at = 0; at < buffer.count; at++) {
        uint32_t sum = 0;
        for (int peer = 0; peer < size; peer++)
            sum += pattern(peer, 0, at);
        CHECK_THAT(buffer.host[at] == sum * growth, "word %zu", at);
    }
    uint64_t most = eager_launches();
    OK(ferry_all_reduce(&most, &most, 1, FERRY_UINT64, FERRY_MAX, comm, NULL));
    CHECK(most > 5 && most == eager_launches());
    DEVICE_OP(owner, queue_destroy, streams[1]);
    DEVICE_OP(owner, queue_destroy, streams[2]);
    buffer_free(buffer);
}

CASE(a_list_that_is_not_immediate_captures, ARC_ONLY) {
    const struct ze_open_card *card = owner->context;
    struct buffer small = buffer_poisoned(100), large = buffer_aligned(50000);
    struct ze_command_list_desc desc = {.stype = L0_STRUCTURE_TYPE_COMMAND_LIST_DESC};
    ze_command_list list;
    CHECK(!ze.zeCommandListCreate(card->context, card->card.device, &desc, &list));
    sum_in(list, small, NULL);
    sum_in(list, large, NULL);
    CHECK(!ze.zeCommandListClose(list));
    for (int salt = 0; salt < 25; salt++) {
        buffer_refill(small, salt);
        buffer_refill(large, salt + 100);
        CHECK(!ze.zeCommandListImmediateAppendCommandListsExp(stream, 1, &list, NULL, 0, NULL));
        pull_sum(small, salt);
        pull_sum(large, salt + 100);
    }
    CHECK(!ze.zeCommandListDestroy(list));
    buffer_free(small);
    buffer_free(large);
}

/* A rank that comes after the abort may still find all the inputs that it needs. */
static void expect_sum_or_all_ones(struct buffer buffer, int salt) {
    buffer_pull(buffer);
    for (size_t at = 0; at < buffer.count; at++) {
        uint32_t sum = 0;
        for (int peer = 0; peer < size; peer++)
            sum += pattern(peer, salt, at);
        CHECK_THAT(buffer.host[at] == sum || buffer.host[at] == UINT32_MAX, "word %zu of %zu", at,
                   buffer.count);
    }
    buffer_free(buffer);
}

CASE(an_aborted_replay_leaves_nothing_that_looks_like_a_sum,
     ARC_ONLY | NEEDS_PEERS | ENDS_IN_ERROR) {
    struct buffer buffers[] = {buffer_with_pattern(101, 0), buffer_with_pattern(50001, 1)};
    struct graph *graphs[] = {graph_of_sum(buffers[0], comm), graph_of_sum(buffers[1], comm)};
    /* An abort takes a moment to end rank 0's kernel, and until then the sum could be finished. */
    while (rank &&
           !kernel_load(&kernel_mailbox(&comm->arena, KERNEL_REPLAYS, 0)->report.ended.word))
        sleep_for(MICROSECOND);
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        graph_launch(graphs[i], stream);
        sleep_for(rank || i ? 0 : 200 * MILLISECOND);
        OK(ferry_comm_abort(comm));
        if (rank)
            expect_sum_or_all_ones(buffers[i], (int)i);
        else
            expect_all_ones(buffers[i]);
        graph_destroy(graphs[i]);
    }
}

CASE(a_card_that_hangs_in_a_replay_is_named, ARC_ONLY | NEEDS_PEERS | ENDS_IN_ERROR | OWN_PROCESS) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    struct graph *graph = graph_of_sum(buffer, comm);
    devices_stay_open();
    if (rank == 0) {
        graph_launch(graph, stream);
        while (!kernel_watch_is_replaying(&comm->sched.kernel_watch))
            sleep_for(MILLISECOND);
        ze_inject("lost");
        DEVICE_OP(owner, memory_allocate, 8, &(void *){NULL}); /* the fault fires in a call */
    }
    await_failure(comm);
    SAYS("on rank 0, the device failed in a kernel: zeDeviceGetStatus");
    graph_destroy(graph);
}

CASE(a_captured_group_is_refused_if_its_receives_overlap, ARC_ONLY | NEEDS_PEERS | ENDS_IN_ERROR) {
    struct buffer buffer = buffer_poisoned(150);
    if (rank == 0) {
        capture_begin(stream);
        OK(ferry_group_start());
        for (size_t at = 0; at <= 50; at += 50)
            OK(ferry_recv(buffer.at + at, 100, U32, 1, comm, BLOCKING));
        FAILS(ferry_group_end(NULL), FERRY_UNSUPPORTED, "must not overlap");
        graph_destroy(capture_end(stream));
    }
    await_failure(comm);
    SAYS("the receives of a captured group must not overlap");
    expect_unwritten(buffer);
}

/* A trap would reset the card. The next communicator takes the same memory for its state. */
CASE(a_graph_that_outlives_its_communicator_poisons_its_outputs, ARC_ONLY) {
    ferry_comm *gone = duplicate_comm();
    struct buffer buffers[] = {buffer_with_pattern(101, 0), buffer_with_pattern(50001, 1)};
    struct graph *graphs[] = {graph_of_sum(buffers[0], gone), graph_of_sum(buffers[1], gone)};
    OK(ferry_comm_destroy(gone));
    ferry_comm *next = duplicate_comm();
    prove_kernels(next);
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        graph_launch(graphs[i], stream);
        expect_all_ones(buffers[i]);
        graph_destroy(graphs[i]);
    }
    OK(ferry_comm_destroy(next));
}

/* ---- A process that ends while its kernel waits ---- */

/* The others never replay, and they see in the shared mailbox that rank 0's kernel has ended. */
static void end_during_a_wait(void (*end)(void)) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    struct graph *graph = graph_of_sum(buffer, comm);
    const struct kernel_report *report = &kernel_mailbox(&comm->arena, KERNEL_REPLAYS, 0)->report;
    meet_all_ranks();
    if (rank == 0) {
        devices_stay_open();
        graph_launch(graph, stream);
        while (!kernel_load(&report->stalls[0][1]))
            sleep_for(MILLISECOND);
        end();
    }
    while (!arena_has_departed(&comm->arena, 0))
        sleep_for(MILLISECOND);
    CHECK(kernel_load(&report->ended.word) == KERNEL_FIRST_ROUND);
    FAILS(ferry_comm_error(comm), FERRY_ABORTED, "rank 0 (pid ");
    graph_destroy(graph);
    buffer_free(buffer);
}

#define ENDING (ARC_ONLY | NEEDS_PEERS | ENDS_IN_ERROR | KILLS_A_RANK)

static void terminate(void) {
    kill(getpid(), SIGTERM);
    for (;;)
        pause();
}

CASE(a_fatal_signal_first_ends_the_kernels, ENDING) {
    end_during_a_wait(terminate);
}

static void exit_with_failure(void) {
    exit(STATUS_OF_A_FAILING_RANK);
}

CASE(a_failing_exit_first_ends_the_kernels, ENDING) {
    end_during_a_wait(exit_with_failure);
}

static void *exit_at_once(void *unused) {
    (void)unused;
    ferry_prepare_exit();
    _exit(STATUS_OF_A_FAILING_RANK);
}

/* The stream goes on with undefined results, which the main thread must never get to see. */
static void exit_on_another_thread(void) {
    pthread_t thread;
    const struct kernel_report *report = kernel_own_report(&comm->arena, KERNEL_REPLAYS);
    CHECK(pthread_create(&thread, NULL, exit_at_once, NULL) == 0);
    while (!kernel_load(&report->ended.word))
        sleep_for(MILLISECOND);
    CHECK_THAT(false, "the main thread has gone on");
}

CASE(preparing_to_exit_ends_the_kernels_and_stops_the_main_thread, ENDING) {
    end_during_a_wait(exit_on_another_thread);
}

static struct sigaction replaced;

static void call_replaced_handler(int number) {
    replaced.sa_handler(number);
}

CASE(a_signal_that_the_program_handles_ends_nothing, ARC_ONLY | OWN_PROCESS) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    CHECK(sigaction(SIGTERM, &(struct sigaction){.sa_handler = call_replaced_handler}, &replaced) ==
          0);
    raise(SIGTERM);
    sum_in(stream, buffer, NULL);
    expect_sum(buffer, 0);
}
