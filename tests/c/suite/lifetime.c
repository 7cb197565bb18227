/* Communicators meet exit, fork, stop signals and other threads. */
#include "comm/comm.h"
#include "devices.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

/* The last rank leaves without waiting, by exit or by destroy, and the others come late. */
static void leave_early(bool by_exit) {
    struct buffer buffer = buffer_with_pattern(3 * chunk_words(), 0);
    ferry_request *request;
    sleep_for(IS_LAST ? 0 : 200 * MILLISECOND);
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                        OPTIONS(.request = &request)));
    if (IS_LAST && by_exit) {
        devices_stay_open();
        exit(EXIT_SUCCESS);
    }
    ferry_request_free(request);
    OK(ferry_comm_destroy(comm));
    comm = NULL;
    expect_sum(buffer, 0);
}

CASE(exit_finishes_what_a_rank_owes, NEEDS_PEERS | OWN_PROCESS) {
    leave_early(true);
}

CASE(destroy_finishes_what_a_rank_owes, NEEDS_PEERS) {
    leave_early(false);
}

CASE(a_forked_child_is_refused_and_harmless, HOST_ONLY | OWN_PROCESS) {
    pid_t child = fork();
    if (child == 0) {
        FAILS(ferry_barrier(comm, NULL), FERRY_INVALID_ARGUMENT, "forked");
        OK(ferry_comm_destroy(comm));
        exit(EXIT_SUCCESS);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    sleep_for(IS_LAST ? 100 * MILLISECOND : 0);
    OK(ferry_barrier(comm, NULL));
}

CASE(a_forked_child_may_free_a_request_that_outlived_its_communicator, HOST_ONLY | OWN_PROCESS) {
    ferry_request *request;
    OK(ferry_barrier(comm, OPTIONS(.request = &request)));
    OK(ferry_comm_destroy(comm));
    comm = NULL;
    pid_t child = fork();
    ferry_request_free(request);
    if (child == 0)
        _exit(EXIT_SUCCESS);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void meet_once_more(void) {
    sleep_for(IS_LAST ? 200 * MILLISECOND : 0);
    OK(ferry_barrier(comm, NULL));
    OK(ferry_comm_destroy(comm));
}

CASE(a_later_exit_handler_can_still_make_calls, HOST_ONLY | NO_COMM) {
    CHECK(atexit(meet_once_more) == 0);
    OK(ferry_comm_create_from_env(&comm, NULL));
    exit(EXIT_SUCCESS);
}

static void exit_now(void *context, ferry_result result, const char *message) {
    (void)context, (void)message;
    exit(result == FERRY_MISMATCH ? EXIT_SUCCESS : EXIT_FAILURE);
}

CASE(the_error_handler_may_exit, NEEDS_PEERS | NO_COMM | SIM_ONLY | ENDS_IN_ERROR) {
    OK(ferry_comm_create_from_env(&comm,
                                  &(ferry_config){sizeof(ferry_config), .on_error = exit_now}));
    struct buffer buffer = buffer_with_pattern(8, 0);
    ferry_result result = ferry_broadcast(buffer.at, buffer.at, 8, U32, IS_LAST, comm, BLOCKING);
    finish_stream();
    CHECK(result == FERRY_MISMATCH); /* so no stream-ordered call was in flight */
    buffer_free(buffer);
}

static void *abort_soon(void *target) {
    sleep_for(5 * MILLISECOND);
    OK(ferry_comm_abort(target));
    return NULL;
}

static void *receive_in_vain(void *target) {
    uint32_t word;
    CHECK(ferry_recv(&word, 1, U32, 0, target, NULL) == FERRY_ABORTED);
    return NULL;
}

/* Whichever thread destroys, the other is still inside Ferry. */
CASE(destroy_may_follow_abort_at_once, HOST_ONLY) {
    for (int i = 0; i < 20; i++) {
        ferry_comm *own;
        pthread_t other;
        OK(ferry_comm_split(comm, rank, 0, &own, NULL));
        CHECK(pthread_create(&other, NULL, i % 2 ? abort_soon : receive_in_vain, own) == 0);
        while (i % 2 == 0 && !sched_is_busy(&own->sched))
            sleep_for(MILLISECOND);
        (i % 2 ? receive_in_vain : abort_soon)(own);
        CHECK(ferry_comm_destroy(own) == FERRY_ABORTED);
        pthread_join(other, NULL);
    }
}

struct last_call {
    ferry_comm *comm;
    uint32_t input[5], output[5];
    atomic_int finishes;
};

static void *make_last_call(void *context) {
    struct last_call *call = context;
    OK(ferry_all_reduce(call->input, call->output, COUNT_OF(call->input), U32, FERRY_SUM,
                        call->comm, FERRY_OPTIONS(COUNTED(&call->finishes))));
    return NULL;
}

/* The last rank comes late, so that its call ends at once and never takes a reference. */
CASE(destroy_may_come_while_a_blocking_call_returns, HOST_ONLY) {
    for (int salt = 0; salt < 20; salt++) {
        struct last_call call = {duplicate_comm(),
                                 .output = {POISON, POISON, POISON, POISON, POISON}};
        fill_pattern(call.input, COUNT_OF(call.input), rank, salt);
        pthread_t other;
        sleep_for(IS_LAST ? 2 * MILLISECOND : 0);
        CHECK(pthread_create(&other, NULL, make_last_call, &call) == 0);
        while (!atomic_load(&call.finishes))
            sched_yield();
        OK(ferry_comm_destroy(call.comm));
        pthread_join(other, NULL);
        check_sum(call.output, COUNT_OF(call.output), salt);
    }
}

CASE(time_spent_stopped_is_no_timeout, HOST_ONLY | NEEDS_PEERS | OWN_PROCESS) {
    pid_t waiter = getpid();
    uint32_t word = 5;
    OK(ferry_broadcast(&waiter, &waiter, 1, FERRY_INT32, 0, comm, NULL));
    if (rank == 0)
        OK(ferry_recv(&word, 1, U32, 1, comm, OPTIONS(.timeout_ms = 2000)));
    if (rank != 1)
        return;
    sleep_for(100 * MILLISECOND);
    CHECK(kill(waiter, SIGSTOP) == 0);
    sleep_for(2100 * MILLISECOND);
    CHECK(kill(waiter, SIGCONT) == 0);
    sleep_for(100 * MILLISECOND);
    OK(ferry_send(&word, 1, U32, 0, comm, NULL));
}

/* Rank 0's call is in flight until the others make theirs. */
CASE(flush_waits_for_the_calls_in_flight, NEEDS_PEERS) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    ferry_request *request;
    OK(ferry_comm_flush(comm, 0));
    if (rank > 0)
        meet_all_ranks();
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                        OPTIONS(.request = &request)));
    if (rank == 0) {
        CHECK(ferry_comm_flush(comm, 0) == FERRY_PENDING &&
              ferry_comm_flush(comm, 30) == FERRY_PENDING);
        meet_all_ranks();
    }
    OK(ferry_comm_flush(comm, FERRY_FOREVER));
    OK(ferry_wait(request, 0));
    ferry_request_free(request);
    expect_sum(buffer, 0);
}
