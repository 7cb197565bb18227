/* Errors name the rank that is really at fault, by its global rank. */
#include "comm/comm.h"
#include "devices.h"

#include <signal.h>

#define FAULT (NEEDS_PEERS | ENDS_IN_ERROR)

/* A GPU goes on with a kernel while its process is stopped. */
CASE(a_rank_that_stops_in_mid_call_is_named, FAULT | OWN_PROCESS | COPY_PATH) {
    pid_t stopping = getpid();
    struct buffer buffer = buffer_with_pattern(24 * chunk_words(), 0);
    ferry_request *request;
    OK(ferry_broadcast(&stopping, &stopping, 1, FERRY_INT32, size - 1, comm, NULL));
    sleep_for(IS_LAST ? 0 : 400 * MILLISECOND);
    if (IS_LAST && fork() == 0) {
        sleep_for(200 * MILLISECOND);
        _exit(kill(stopping, SIGSTOP));
    }
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                        OPTIONS(.request = &request, .timeout_ms = IS_LAST ? 0 : 800)));
    CHECK(ferry_wait(request, FERRY_FOREVER) == FERRY_TIMEOUT);
    SAYS_FORMATTED(
        "in all_reduce #2 waiting for rank %d, which last finished broadcast #1 and is stopped",
        size - 1);
    /* Only one rank sends SIGCONT, as a second could cancel LeakSanitizer's own stop at exit. */
    if (rank == 0)
        CHECK(kill(stopping, SIGCONT) == 0);
    ferry_request_free(request);
    buffer_free(buffer);
}

/* Rank 0 never sends, as if its GPU could not get past the gate. */
CASE(a_gate_in_a_cycle_of_waits_is_named, DEVICE_ONLY | FAULT | OWN_QUEUES) {
    struct buffer buffer = buffer_with_pattern(4, 0);
    uint32_t word;
    bool is_gated = in_stream_order();
    OK(ferry_broadcast(&is_gated, &is_gated, 1, FERRY_BOOL, 0, comm, NULL));
    OK(ferry_barrier(comm, NULL));
    if (rank == 0)
        outcome(ferry_all_reduce(buffer.at, buffer.at, 4, U32, FERRY_SUM, comm, BLOCKING));
    else
        ferry_recv(&word, 1, U32, 0, comm, FERRY_OPTIONS(.timeout_ms = 1500));
    await_failure(comm);
    SAYS("timed out");
    CHECK_THAT(!strstr(ferry_last_error(), "rank 0's GPU waits at a gate") == !is_gated, "%s",
               ferry_last_error());
    buffer_free(buffer);
}

/* Rank 0's send is queued behind the gate of its all-reduce, and rank 1 wants the message first. In
 * host order, which the error advises, the same calls succeed. */
CASE(a_send_behind_a_gate_is_explained, SIM_ONLY | NEEDS_PEERS | MEETS_AN_ERROR | OWN_QUEUES) {
    devices_reopen("sim-ring");
    ferry_comm *own = duplicate_comm();
    struct buffer sum = buffer_with_pattern(4, 0), message = buffer_with_pattern(4, 1);
    ferry_request *requests[2] = {NULL};
    if (rank == 0) {
        OK(ferry_all_reduce(sum.at, sum.at, 4, U32, FERRY_SUM, own,
                            OPTIONS(.request = &requests[0])));
        OK(ferry_send(message.at, 4, U32, 1, own, OPTIONS(.request = &requests[1])));
    }
    OK(ferry_barrier(comm, NULL));
    if (rank == 1)
        ferry_recv(message.at, 4, U32, 0, own, OPTIONS(.timeout_ms = in_stream_order() ? 500 : 0));
    if (rank != 0)
        ferry_all_reduce(sum.at, sum.at, 4, U32, FERRY_SUM, own, OPTIONS(.request = &requests[0]));
    for (int i = 0; i < 2 && requests[i]; i++) {
        ferry_wait(requests[i], FERRY_FOREVER);
        ferry_request_free(requests[i]);
    }
    if (in_stream_order()) {
        FAILS(ferry_comm_destroy(own), FERRY_TIMEOUT, "rank 0's GPU waits at a gate");
        SAYS("FERRY_ORDER=host");
        buffer_free(sum);
        buffer_free(message);
        return;
    }
    OK(ferry_comm_destroy(own));
    expect_sum(sum, 0);
    expect_pattern(message, rank == 1 ? 0 : rank, 1);
}

CASE(a_chain_of_waits_is_followed_to_its_end, HOST_ONLY | FAULT | THREE_OR_MORE) {
    uint32_t word;
    OK(ferry_barrier(comm, NULL));
    if (!IS_LAST)
        ferry_recv(&word, 1, U32, rank + 1, comm, OPTIONS(.timeout_ms = rank ? 0 : 1000));
    await_failure(comm);
    SAYS_FORMATTED(
        "rank 0 timed out after 1 s in recv from rank 1 waiting for rank 1, which last finished "
        "barrier #1 and waits for rank 2 in recv from rank 2; rank %d last finished barrier #1",
        size - 1);
}

CASE(a_death_is_seen_while_another_rank_is_late, FAULT | THREE_OR_MORE | KILLS_A_RANK) {
    struct buffer buffer = buffer_with_pattern(chunk_words(), 0);
    ferry_request *request;
    OK(ferry_barrier(comm, NULL));
    if (rank == 0 || IS_LAST) {
        OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                            OPTIONS(.request = &request)));
        sleep_for(100 * MILLISECOND);
        if (IS_LAST)
            raise(SIGKILL);
        ferry_wait(request, FERRY_FOREVER);
        ferry_request_free(request);
    }
    await_failure(comm);
    SAYS_FORMATTED("rank %d (pid ", size - 1);
    buffer_free(buffer);
}

/* Puts ranks 0 and 1 in one communicator, and ranks 1 and 2 in another. */
static void split_in_pairs(ferry_comm *pairs[2]) {
    OK(ferry_comm_split(comm, rank < 2 ? 0 : FERRY_NO_COLOR, 0, &pairs[0], NULL));
    OK(ferry_comm_split(comm, rank == 1 || rank == 2 ? 0 : FERRY_NO_COLOR, -rank, &pairs[1],
                        &(ferry_config){sizeof(ferry_config), .name = "far \"end\""}));
    OK(ferry_barrier(comm, NULL));
}

CASE(a_wait_in_another_communicator_is_named, HOST_ONLY | THREE_OR_MORE | OWN_PROCESS) {
    ferry_comm *pairs[2];
    split_in_pairs(pairs);
    if (rank == 0)
        FAILS(ferry_barrier(pairs[0], OPTIONS(.timeout_ms = 1000)), FERRY_TIMEOUT,
              "waiting for rank 1, which has finished no call and waits in another group, in "
              "barrier #1, for rank 2 (in the group of ranks 0 and 1)");
    if (rank == 0)
        OK(ferry_send(NULL, 0, U32, 2, comm, NULL));
    if (rank == 2)
        OK(ferry_recv(NULL, 0, U32, 0, comm, NULL));
    if (pairs[1])
        OK(ferry_barrier(pairs[1], NULL));
    ferry_comm_destroy(pairs[0]);
    OK(ferry_comm_destroy(pairs[1]));
}

CASE(a_death_is_named_across_communicators, HOST_ONLY | THREE_OR_MORE | KILLS_A_RANK) {
    ferry_comm *pairs[2];
    split_in_pairs(pairs);
    if (rank == 2)
        raise(SIGKILL);
    if (rank < 2) {
        FAILS(ferry_barrier(pairs[rank], NULL), FERRY_PEER_LOST, "rank 2 (pid ");
        SAYS(") ended during barrier #1 (in group \"far \\\"end\\\"\" of ranks 1 and 2)");
    }
    ferry_comm_destroy(pairs[0]);
    ferry_comm_destroy(pairs[1]);
}

CASE(survivors_build_a_new_communicator_and_do_not_wait_for_the_dead,
     HOST_ONLY | FAULT | KILLS_A_RANK) {
    ferry_comm *made;
    ferry_config config = {sizeof config, .parent = comm};
    OK(ferry_barrier(comm, NULL));
    if (IS_LAST)
        raise(SIGKILL);
    FAILS(ferry_comm_create_from_env(&made, &config), FERRY_PEER_LOST, ") ended during start-up");
    SAYS_FORMATTED("rank %d (pid ", size - 1);
    CHECK(ferry_barrier(comm, NULL) == FERRY_PEER_LOST);
    OK(ferry_comm_create(&made, --size, &store, rank, &config));
    struct buffer buffer = buffer_with_pattern(1000, 0);
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, made, NULL));
    expect_sum(buffer, 0);
    OK(ferry_comm_destroy(made));
}

static bool always(void *context) {
    (void)context;
    return true;
}

CASE(waits_can_be_interrupted, HOST_ONLY | NEEDS_PEERS) {
    ferry_comm *made;
    ferry_config config = {sizeof config, .is_interrupted = rank ? NULL : always};
    OK(ferry_barrier(comm, NULL));
    OK(ferry_comm_split(comm, 0, 0, &made, &config));
    if (!IS_LAST)
        ferry_barrier(made, NULL);
    await_failure(made);
    CHECK(ferry_comm_destroy(made) == FERRY_INTERRUPTED);
    SAYS_FORMATTED("rank 0 was interrupted in barrier #1 waiting for rank %d,", size - 1);
    if (rank == 0)
        FAILS(ferry_comm_create(&made, 2, &store, 1, &config), FERRY_INTERRUPTED,
              "rank 1 was interrupted in start-up waiting for rank 0");
}

CASE(a_receive_that_nobody_waits_for_is_not_interrupted_and_shifts_no_blame,
     HOST_ONLY | NEEDS_PEERS) {
    ferry_comm *made;
    ferry_request *request = NULL;
    OK(ferry_comm_split(
        comm, 0, 0, &made,
        &(ferry_config){sizeof(ferry_config), .is_interrupted = IS_LAST ? always : NULL}));
    if (IS_LAST)
        OK(ferry_recv(NULL, 0, U32, 0, made, OPTIONS(.request = &request)));
    else
        ferry_barrier(made, OPTIONS(.timeout_ms = 1000));
    await_failure(made);
    SAYS_FORMATTED("waiting for rank %d, which has finished no call (in", size - 1);
    CHECK(ferry_comm_destroy(made) == FERRY_TIMEOUT);
    ferry_request_free(request);
}

CASE(sends_left_over_at_destroy_fail_at_once, NEEDS_PEERS) {
    struct buffer buffer = buffer_with_pattern(12 * chunk_words(), 0);
    ferry_request *request;
    OK(ferry_send(buffer.at, buffer.count, U32, (rank + 1) % size, comm,
                  OPTIONS(.request = &request)));
    OK(ferry_barrier(comm, NULL));
    sleep_for(100 * MILLISECOND);
    FAILS(ferry_comm_destroy(comm), FERRY_PEER_LOST, "'s send to rank ");
    comm = NULL;
    ferry_request_free(request);
    buffer_free(buffer);
}
