/* How NCCL's communicators fail and end. */
#include "../../../nccl/comm.h"
#include "comm/comm.h"
#include "devices.h"
#include "graphs.h"
#include "nccl.h"
#include "sim/device.h"

#include <signal.h>
#include <sys/wait.h>

#define FAULT (NCCL_CASE | NEEDS_PEERS | MEETS_AN_ERROR)

/* The quick rank has aborted before the slow one receives its last message. */
CASE(nccl_a_closing_abort_spares_a_slower_peer, NCCL_CASE | NEEDS_PEERS | OWN_PROCESS) {
    ncclComm_t nccl = nccl_open();
    struct buffer sum = buffer_with_pattern(3000, 0), message = buffer_with_pattern(10, 1);
    if (rank > 0)
        sleep_for(100 * MILLISECOND);
    NCCL(ncclAllReduce(sum.at, sum.at, sum.count, ncclUint32, ncclSum, nccl, stream));
    if (rank == 0) {
        NCCL(ncclSend(message.at, message.count, ncclUint32, 1, nccl, stream));
        NCCL(ncclCommAbort(nccl));
    }
    meet_all_ranks();
    sleep_for(100 * MILLISECOND);
    if (rank == 1)
        NCCL(ncclRecv(message.at, message.count, ncclUint32, 0, nccl, stream));
    expect_sum(sum, 0);
    expect_pattern(message, rank == 1 ? 0 : rank, 1);
    ncclResult_t state = ncclSuccess;
    if (rank > 0)
        NCCL(ncclCommGetAsyncError(nccl, &state));
    CHECK(state == ncclSuccess);
    NCCL(ncclCommAbort(rank > 0 ? nccl : NULL));
}

/* In host order the call fails itself. Otherwise the stream stands still until the abort. */
static void notice_and_abort(ncclComm_t nccl, ncclResult_t returned, ncclResult_t expected,
                             const char *words) {
    void *event;
    bool done = false;
    CHECK(returned == ncclSuccess || returned == expected);
    GIVES(nccl_await_change(nccl, ncclSuccess), expected, words);
    CHECK(!strstr(nccl_thread_error(), "graph") && strstr(ncclGetLastError(NULL), "ferry: "));
    OK(device_record(owner, stream, &event));
    sleep_for(100 * MILLISECOND);
    OK(DEVICE_CALL(owner, event_query, event, &done));
    CHECK(!done || returned != ncclSuccess);
    DEVICE_OP(owner, event_release, event);
    NCCL(ncclCommAbort(nccl));
    finish_stream();
}

CASE(nccl_a_mismatch_holds_the_stream_until_the_abort, FAULT | OWN_PROCESS) {
    ncclComm_t nccl = nccl_open();
    struct buffer sum = buffer_with_pattern(16, 0);
    ncclResult_t returned =
        ncclAllReduce(sum.at, sum.at, IS_LAST ? 15 : 16, ncclUint32, ncclSum, nccl, stream);
    notice_and_abort(nccl, returned, ncclInvalidUsage, "15 uint32");
    buffer_free(sum);
}

CASE(nccl_a_message_of_another_length_is_named, FAULT | OWN_PROCESS) {
    ncclComm_t nccl = nccl_open();
    struct buffer buffer = rank == 0 ? buffer_with_pattern(16, 0) : buffer_poisoned(16);
    if (rank == 0) {
        NCCL(ncclSend(buffer.at, 15, ncclUint32, 1, nccl, stream));
        finish_stream();
    }
    meet_all_ranks();
    if (rank == 1) {
        ncclResult_t returned = ncclRecv(buffer.at, 16, ncclUint32, 0, nccl, stream);
        notice_and_abort(nccl, returned, ncclInvalidUsage, "rank 0 sent 60 bytes to rank 1");
        buffer_pull(buffer);
        check_poison(buffer.host, buffer.count);
    }
    nccl_close(rank == 1 ? NULL : nccl);
    buffer_free(buffer);
}

CASE(nccl_an_abort_releases_a_stuck_stream, FAULT | NEEDS_KERNELS | OWN_PROCESS) {
    if (!in_stream_order())
        return;
    ncclComm_t nccl = nccl_open();
    struct buffer never = buffer_poisoned(16);
    if (rank == 0) {
        NCCL(ncclRecv(never.at, never.count, ncclUint32, 1, nccl, stream));
        NCCL(ncclCommAbort(nccl));
        finish_stream();
    } else {
        GIVES(nccl_await_change(nccl, ncclSuccess), ncclRemoteError, "rank 0 aborted");
        GIVES(ncclSend(never.at, 1, ncclUint32, 0, nccl, stream), ncclRemoteError,
              "rank 0 aborted");
        NCCL(ncclCommDestroy(nccl));
    }
    buffer_free(never);
}

/* Each communicator has a call in the one stream, and the program aborts the last one first. */
CASE(nccl_several_communicators_are_aborted_in_any_order, FAULT | OWN_PROCESS) {
    enum { COMMS = 5 };
    ncclComm_t comms[COMMS];
    struct buffer stuck = buffer_with_pattern(16, 0);
    for (int at = 0; at < COMMS; at++)
        comms[at] = nccl_open();
    for (int at = 0; rank == 0 && in_stream_order() && at < 3; at++)
        NCCL(
            ncclAllReduce(stuck.at, stuck.at, stuck.count, ncclUint32, ncclSum, comms[at], stream));
    meet_all_ranks();
    if (rank == 1)
        NCCL(ncclCommRevoke(comms[0], 0));
    if (rank == 0) {
        await_failure(comms[0]->ferry);
        for (int at = COMMS; at--;)
            NCCL(ncclCommAbort(comms[at]));
        finish_stream();
    }
    meet_all_ranks();
    for (int at = 0; rank > 0 && at < COMMS; at++)
        NCCL(ncclCommDestroy(comms[at]));
    buffer_free(stuck);
}

static void *abort_soon(void *nccl) {
    while (!atomic_load(&((ncclComm_t)nccl)->is_finalized))
        sleep_for(MILLISECOND);
    NCCL(ncclCommAbort(nccl));
    return NULL;
}

/* First the peer fails the communicator, and then a thread of this rank's. */
CASE(nccl_a_finalize_that_waits_returns_the_failure, FAULT | OWN_PROCESS) {
    if (!in_stream_order())
        return;
    struct buffer stuck = buffer_with_pattern(16, 0);
    for (int turn = 0; turn < 2; turn++) {
        ncclComm_t nccl = nccl_open();
        pthread_t thread;
        if (rank == 0)
            NCCL(ncclAllReduce(stuck.at, stuck.at, stuck.count, ncclUint32, ncclSum, nccl, stream));
        meet_all_ranks();
        if (rank == 1 && !turn) {
            sleep_for(200 * MILLISECOND);
            NCCL(ncclCommRevoke(nccl, 0));
            CHECK(nccl_await_change(nccl, ncclInProgress) == ncclSuccess);
        }
        if (rank == 0 && !turn) {
            GIVES(ncclCommFinalize(nccl), ncclRemoteError, "rank 1 aborted");
            GIVES(ncclCommDestroy(nccl), ncclRemoteError, "rank 1 aborted");
        } else if (rank == 0) {
            CHECK(pthread_create(&thread, NULL, abort_soon, nccl) == 0);
            GIVES(ncclCommFinalize(nccl), ncclRemoteError, "rank 0 aborted");
            pthread_join(thread, NULL);
        }
        nccl_close(rank ? nccl : NULL);
    }
    buffer_free(stuck);
}

/* A server in a process of its own, whose peer dies. It returns if it gets a result to use. */
static void serve(ncclUniqueId id, int its_rank, int how) {
    ncclComm_t nccl;
    devices_open("sim");
    NCCL(ncclCommInitRank(&nccl, 2, id, its_rank));
    struct buffer tokens = buffer_with_pattern(16, 0);
    struct graph *graph = NULL;
    NCCL(ncclAllReduce(tokens.at, tokens.at, tokens.count, ncclUint32, ncclSum, nccl, stream));
    finish_stream();
    if (its_rank == 1) {
        sleep_for(100 * MILLISECOND);
        raise(SIGKILL);
    }
    if (how == 0)
        NCCL(ncclRecv(tokens.at, tokens.count, ncclUint32, 1, nccl, stream));
    else
        CALL_OR_REPLAY(&graph, how == 2,
                       NCCL(ncclAllReduce(tokens.at, tokens.at, tokens.count, ncclUint32, ncclSum,
                                          nccl, stream)));
    finish_stream();
}

/* A receive, an all-reduce and a replay, side by side. */
CASE(nccl_a_server_that_never_asks_for_errors_ends, HOST_ONLY | NO_COMM | BY_NAME) {
    pid_t servers[3];
    ncclUniqueId ids[3];
    int status;
    log_capture();
    for (int how = 0; how < 3; how++)
        NCCL(ncclGetUniqueId(&ids[how]));
    for (int child = 0; child < 6; child++) {
        pid_t pid = fork();
        if (!pid) {
            sim_device_let_copies_race(true);
            serve(ids[child / 2], child % 2, child / 2);
            _exit(EXIT_SUCCESS);
        }
        if (child % 2 == 0)
            servers[child / 2] = pid;
    }
    bool all_ended = true;
    for (int how = 0; how < 3; how++)
        all_ended &= waitpid(servers[how], &status, 0) > 0 && status == W_EXITCODE(EXIT_FAILURE, 0);
    const char *said = log_release(), *rest = said;
    CHECK_THAT(all_ended && strstr(said, "rank 1 (pid") && strstr(said, "in a graph"), "%s", said);
    for (int how = 0; how < 3; how++)
        CHECK_THAT((rest = strstr(rest + 1, "ending this process")), "%s", said);
}

/* Rank 1 stays until rank 0 has ended. */
CASE(nccl_a_posted_receive_does_not_hold_up_an_exit, HOST_ONLY | NO_COMM | BY_NAME) {
    ncclUniqueId id;
    pid_t ranks[2];
    int status;
    unsetenv("FERRY_TIMEOUT");
    NCCL(ncclGetUniqueId(&id));
    for (int its_rank = 0; its_rank < 2; its_rank++) {
        if ((ranks[its_rank] = fork()))
            continue;
        ncclComm_t nccl;
        devices_open("sim");
        NCCL(ncclCommInitRank(&nccl, 2, id, its_rank));
        alarm(60);
        if (its_rank == 1)
            pause();
        NCCL(ncclRecv(buffer_poisoned(16).at, 16, ncclUint32, 1, nccl, stream));
        exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(ranks[0], &status, 0) > 0 && kill(ranks[1], SIGKILL) == 0 && status == 0);
}

/* The communicator's own timeout stands for FERRY_TIMEOUT's default, which runs out meanwhile. */
CASE(nccl_an_idle_server_does_not_time_out, NCCL_CASE | NEEDS_PEERS | OWN_PROCESS) {
    unsetenv("FERRY_TIMEOUT");
    ncclComm_t nccl = nccl_open();
    struct buffer work = buffer_with_pattern(16, 0), order = buffer_with_pattern(16, 1);
    int64_t usual = nccl->ferry->timeout;
    nccl->ferry->timeout = 50 * MILLISECOND;
    sleep_for(rank ? 0 : 300 * MILLISECOND);
    NCCL(ncclBcast(order.at, order.count, ncclUint32, 0, nccl, stream));
    sleep_for(rank ? 0 : 300 * MILLISECOND);
    if (rank < 2)
        NCCL(rank ? ncclRecv(work.at, 16, ncclUint32, 0, nccl, stream)
                  : ncclSend(work.at, 16, ncclUint32, 1, nccl, stream));
    expect_pattern(order, 0, 1);
    expect_pattern(work, rank == 1 ? 0 : rank, 0);
    nccl->ferry->timeout = usual;
    nccl_close(nccl);
}

CASE(nccl_calls_keep_a_timeout_that_the_user_has_set, FAULT | OWN_PROCESS) {
    ncclComm_t nccl = nccl_open();
    struct buffer never = buffer_poisoned(16);
    CHECK(getenv("FERRY_TIMEOUT"));
    int64_t usual = nccl->ferry->timeout;
    nccl->ferry->timeout = 300 * MILLISECOND;
    if (rank == 0) {
        ncclResult_t returned = ncclRecv(never.at, never.count, ncclUint32, 1, nccl, stream);
        nccl->ferry->timeout = usual;
        notice_and_abort(nccl, returned, ncclRemoteError,
                         "timed out after 0.3 s in recv from rank 1");
    }
    nccl_close(rank ? nccl : NULL);
    buffer_free(never);
}
