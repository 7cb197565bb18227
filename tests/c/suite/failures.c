/* Disagreement, death, lateness and device faults end in an error that names the cause. */
#include "base/types.h"
#include "comm/comm.h"
#include "devices.h"

#include <signal.h>

#define FAULT (NEEDS_PEERS | ENDS_IN_ERROR)

static void says_last_rank(const char *format) {
    SAYS_FORMATTED(format, size - 1);
}

static ferry_result sum(struct buffer buffer) {
    return outcome(
        ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm, BLOCKING));
}

/* A kernel that agrees with each of its peers may end, with the right data, before the hosts have
 * found that two of those peers disagree. */
static ferry_result failure_of(ferry_result returned, bool agrees_with_each) {
    if (!agrees_with_each || !kernels_are_forced())
        return outcome(returned);
    await_failure(comm);
    return ferry_comm_error(comm);
}

static ferry_result disagree(int how, uint32_t *in, uint32_t *out, size_t count) {
    static uint32_t on_host[8];
    size_t counts[FERRY_MAX_RANKS] = {1 + IS_LAST, 2};
    void *blocks[FERRY_MAX_RANKS] = {out, out + 2};
    switch (how) {
    case 0:
        return ferry_all_reduce(in, out, count - IS_LAST, U32, FERRY_SUM, comm, BLOCKING);
    case 1:
        return ferry_all_reduce(in, out, count, IS_LAST ? FERRY_FLOAT32 : U32, FERRY_SUM, comm,
                                BLOCKING);
    case 2:
        return ferry_all_reduce(in, out, count, U32, IS_LAST ? FERRY_MAX : FERRY_SUM, comm,
                                BLOCKING);
    case 3:
        return ferry_broadcast(in, out, count, U32, IS_LAST, comm, BLOCKING);
    case 4:
        return IS_LAST ? ferry_barrier(comm, NULL)
                       : ferry_broadcast(in, out, count, U32, 0, comm, BLOCKING);
    case 5:
        counts[1] = 3;
        blocks[1] = out + 3;
        return ferry_all_gather_v(in, blocks, counts, U32, comm, BLOCKING);
    default:
        return IS_LAST ? ferry_all_reduce(on_host, on_host, 8, U32, FERRY_SUM, comm, NULL)
                       : ferry_all_reduce(in, out, 8, U32, FERRY_SUM, comm, BLOCKING);
    }
}

CASE(disagreement_is_named_on_every_rank, NEEDS_PEERS | MEETS_AN_ERROR) {
    static const char *const last_rank_said[] = {
        "rank %d called ",
        "float32, sum",
        "uint32, max",
        "uint32, root 1",
        "rank %d called barrier #1",
        "rank 0 sends 4 bytes to rank %d, which expects 8",
        "with 8 uint32, sum, in host memory",
    };
    ferry_comm *parent = comm;
    for (int i = 0; i < (device ? 14 : 12); i++) {
        OK(ferry_comm_split(parent, 0, rank, &comm, NULL));
        struct buffer in = buffer_with_pattern(i % 2 ? 12 * chunk_words() : 8, 0);
        struct buffer out = buffer_poisoned(in.count);
        atomic_store(&errors_reported, 0);
        bool agrees_with_each = i / 2 == 5 && rank != 0 && !IS_LAST;
        CHECK(failure_of(disagree(i / 2, in.at, out.at, in.count), agrees_with_each) ==
              FERRY_MISMATCH);
        says_last_rank(last_rank_said[i / 2]);
        if (size > 2 && i / 2 != 5)
            CHECK_THAT(strtol(ferry_last_error() + strlen("rank "), NULL, 10) == size - 1, "%s",
                       ferry_last_error());
        CHECK(sum(in) == FERRY_MISMATCH);
        CHECK(ferry_comm_destroy(comm) == FERRY_MISMATCH);
        expect_unwritten(out);
        expect_pattern(in, rank, 0);
    }
    comm = parent;
}

CASE(bytes_match_any_type, ANYWHERE) {
    struct buffer buffer = buffer_with_pattern(10, 0);
    OK(ferry_broadcast(buffer.at, buffer.at, rank ? 40 : 10, rank ? FERRY_UINT8 : U32, 0, comm,
                       BLOCKING));
    OK(ferry_broadcast(buffer.at, buffer.at, rank ? 10 : 40,
                       rank % 2 ? U32
                       : rank   ? FERRY_FLOAT32
                                : FERRY_UINT8,
                       0, comm, BLOCKING));
    OK(ferry_broadcast(NULL, NULL, 0, rank ? FERRY_INT64 : U32, 0, comm, BLOCKING));
    struct buffer in = buffer_poisoned(20);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    OK(ferry_send(buffer.at, 40, FERRY_UINT8, next, comm, BLOCKING));
    OK(ferry_send(buffer.at, 20, FERRY_BFLOAT16, next, comm, BLOCKING));
    OK(ferry_send(NULL, 0, FERRY_FLOAT16, next, comm, BLOCKING));
    OK(ferry_recv(in.at, 10, U32, previous, comm, BLOCKING));
    OK(ferry_recv(in.at + 10, 40, FERRY_UINT8, previous, comm, BLOCKING));
    OK(ferry_recv(NULL, 0, U32, previous, comm, BLOCKING));
    buffer_pull(in);
    check_pattern(in.host, 10, 0, 0);
    check_pattern(in.host + 10, 10, 0, 0);
    buffer_free(in);
    expect_pattern(buffer, 0, 0);
}

static ferry_result move_as(ferry_dtype dtype, int how, uint32_t *in, uint32_t *out) {
    size_t count = 4 / dtype_size(dtype), counts[FERRY_MAX_RANKS];
    void *ins[FERRY_MAX_RANKS], *outs[FERRY_MAX_RANKS];
    for (int peer = 0; peer < size; peer++) {
        counts[peer] = count;
        ins[peer] = in + peer;
        outs[peer] = out + peer;
    }
    switch (how) {
    case 0:
        return ferry_broadcast(in, out, count, dtype, size - 1, comm, BLOCKING);
    case 1:
        return ferry_gather(in, out, count, dtype, size - 1, comm, BLOCKING);
    case 2:
        return ferry_scatter(in, out, count, dtype, size - 1, comm, BLOCKING);
    case 3:
        return ferry_all_gather(in, out, count, dtype, comm, BLOCKING);
    default:
        return ferry_all_to_all_v((const void *const *)ins, counts, outs, counts, dtype, comm,
                                  BLOCKING);
    }
}

/* Rank 0's bytes, which match both of the other types, must not hide that those differ. */
CASE(calls_that_only_move_data_compare_types, NEEDS_PEERS | MEETS_AN_ERROR) {
    ferry_comm *parent = comm;
    ferry_dtype dtype = IS_LAST ? FERRY_BFLOAT16 : rank || size == 2 ? FERRY_FLOAT16 : FERRY_UINT8;
    for (int how = 0; how < 5; how++) {
        OK(ferry_comm_split(parent, 0, rank, &comm, NULL));
        struct buffer in = buffer_with_pattern((size_t)size, 0), out = buffer_poisoned(in.count);
        atomic_store(&errors_reported, 0);
        FAILS(failure_of(move_as(dtype, how, in.at, out.at), dtype == FERRY_UINT8), FERRY_MISMATCH,
              "2 bfloat16");
        SAYS("2 float16");
        CHECK(ferry_comm_destroy(comm) == FERRY_MISMATCH);
        expect_unwritten(out);
        buffer_free(in);
    }
    comm = parent;
}

CASE(a_message_of_another_type_is_named, FAULT) {
    struct buffer buffer = rank ? buffer_poisoned(4) : buffer_with_pattern(4, 0);
    if (rank == 0)
        ferry_send(buffer.at, 4, U32, 1, comm, BLOCKING); /* may finish before the error */
    if (rank == 1)
        CHECK(ferry_recv(buffer.at, 4, FERRY_FLOAT32, 0, comm, BLOCKING) == FERRY_MISMATCH);
    FAILS(ferry_barrier(comm, NULL), FERRY_MISMATCH,
          "rank 0 sent uint32 to rank 1, whose recv takes float32");
    buffer_pull(buffer);
    check_poison(buffer.host, rank ? 4 : 0);
    buffer_free(buffer);
}

CASE(a_message_of_the_wrong_length_is_named, FAULT) {
    struct buffer buffer = buffer_poisoned(4);
    if (rank == 0)
        ferry_send(buffer.at, 3, U32, 1, comm, BLOCKING); /* may finish before the error */
    if (rank == 1)
        CHECK(ferry_recv(buffer.at, 4, U32, 0, comm, BLOCKING) == FERRY_MISMATCH);
    FAILS(ferry_barrier(comm, NULL), FERRY_MISMATCH,
          "rank 0 sent 12 bytes to rank 1, whose recv takes 16");
    buffer_free(buffer);
}

/* The killed rank's forked child lives on, as a DataLoader's workers would. */
CASE(a_killed_rank_is_named, FAULT | KILLS_A_RANK) {
    struct buffer buffer = buffer_with_pattern(12 * chunk_words(), 0);
    ferry_request *request;
    OK(sum(buffer));
    OK(ferry_barrier(comm, NULL));
    if (IS_LAST) {
        pid_t runner = getppid();
        if (fork() == 0) {
            close(STDOUT_FILENO);
            close(STDERR_FILENO);
            while (kill(runner, 0) == 0)
                sleep_for(20 * MILLISECOND);
            _exit(0);
        }
        sleep_for(100 * MILLISECOND);
        OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                            OPTIONS(.request = &request)));
        raise(SIGKILL);
    }
    /* A kernel may get all that it needs, and end before the failure is reported. */
    ferry_result result =
        ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm, BLOCKING);
    CHECK((result == FERRY_OK ? sum(buffer) : result) == FERRY_PEER_LOST);
    says_last_rank("rank %d (pid ");
    SAYS(") ended during all_reduce #");
    buffer_free(buffer);
}

CASE(a_receive_sees_its_sender_die, FAULT | KILLS_A_RANK) {
    struct buffer buffer = buffer_poisoned(4);
    if (IS_LAST)
        raise(SIGKILL);
    int peer = device || rank % 2 ? size - 1 : FERRY_ANY_RANK;
    FAILS(ferry_recv(buffer.at, 4, U32, peer, comm, BLOCKING), FERRY_PEER_LOST, "'s recv from ");
    says_last_rank("rank %d (pid ");
    buffer_free(buffer);
}

/* The variable CUT holds a command that cuts the cable. The message fits the channel, but not the
 * socket. */
CASE(a_send_into_a_cut_cable_fails, FAULT | BY_NAME) {
    struct buffer buffer = buffer_with_pattern(8 * MIB, 0);
    OK(ferry_barrier(comm, NULL));
    if (rank == 0) {
        sleep_for(200 * MILLISECOND);
        CHECK(system(getenv("CUT")) == 0); // NOLINT(cert-env33-c)
        FAILS(ferry_send(buffer.at, buffer.count, U32, 1, comm, NULL), FERRY_TIMEOUT, "cut off");
    }
    meet_all_ranks();
    OK(ferry_comm_abort(comm));
    buffer_free(buffer);
}

CASE(a_late_rank_is_named, FAULT) {
    struct buffer buffer = buffer_with_pattern(12 * chunk_words(), 0);
    OK(sum(buffer));
    OK(ferry_barrier(comm, NULL));
    while (IS_LAST && ferry_comm_error(comm) == FERRY_OK)
        sleep_for(10 * MILLISECOND);
    FAILS(outcome(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                                   OPTIONS(.timeout_ms = 1500))),
          FERRY_TIMEOUT, "timed out after 1.5 s in all_reduce #3");
    says_last_rank("waiting for rank %d, which last finished barrier #2");
    buffer_free(buffer);
}

CASE(a_first_wait_lasts_its_whole_timeout, HOST_ONLY | FAULT) {
    uint32_t word;
    int64_t start = clock_now();
    if (rank == 0) {
        CHECK(ferry_recv(&word, 1, U32, 1, comm, OPTIONS(.timeout_ms = 700)) == FERRY_TIMEOUT);
        CHECK(clock_now() - start >= 700 * MILLISECOND);
    }
    while (ferry_comm_error(comm) == FERRY_OK)
        sleep_for(10 * MILLISECOND);
}

CASE(a_rank_that_left_is_named, NEEDS_PEERS | MEETS_AN_ERROR) {
    struct buffer buffer = buffer_with_pattern(8, 0);
    if (!IS_LAST) {
        FAILS(sum(buffer), FERRY_PEER_LOST, ") left during all_reduce #1");
        says_last_rank("rank %d (pid ");
    }
    CHECK((ferry_comm_destroy(comm) == FERRY_OK) == IS_LAST);
    comm = NULL;
    buffer_free(buffer);
}

CASE(abort_reaches_every_rank, FAULT) {
    struct buffer buffer = buffer_with_pattern(8, 0);
    if (IS_LAST) {
        ferry_request *request;
        OK(ferry_recv(buffer.at, 8, U32, 0, comm, OPTIONS(.request = &request)));
        sleep_for(50 * MILLISECOND);
        OK(ferry_comm_abort(comm));
        CHECK(ferry_wait(request, FERRY_FOREVER) == FERRY_ABORTED);
        ferry_request_free(request);
    }
    CHECK(sum(buffer) == FERRY_ABORTED);
    says_last_rank("rank %d aborted");
    buffer_free(buffer);
}

/* The other ranks post a sum and a barrier and are then kept from polling, until rank 0 has been
 * through both and has failed. */
static void fail_after_two_calls(size_t count, ferry_result expected) {
    struct buffer in = buffer_with_pattern(count, 0), out = buffer_poisoned(count);
    ferry_request *requests[2] = {0};
    atomic_fetch_add(&comm->progress.pollers, 1);
    for (int turn = 0; turn < 2; turn++) {
        if (turn == (rank == 0)) {
            OK(ferry_all_reduce(in.at, out.at, count, U32, FERRY_SUM, comm,
                                OPTIONS(.request = &requests[0])));
            OK(ferry_barrier(comm, OPTIONS(.request = &requests[1])));
            for (int polls = 0; polls < 4; polls++)
                sched_poll(&comm->sched, 0);
        }
        meet_all_ranks();
    }
    if (rank == 0)
        OK(ferry_comm_abort(comm));
    meet_all_ranks();
    atomic_fetch_sub(&comm->progress.pollers, 1);
    for (int i = 0; i < 2; i++) {
        CHECK_THAT(ferry_wait(requests[i], FERRY_FOREVER) == expected, "%s", ferry_last_error());
        ferry_request_free(requests[i]);
    }
    if (expected == FERRY_OK)
        pull_sum(out, 0);
    FAILS(ferry_barrier(comm, NULL), FERRY_ABORTED, "rank 0 aborted");
    buffer_free(in);
    buffer_free(out);
}

CASE(small_calls_that_a_rank_has_passed_outlive_its_failure, HOST_ONLY | ONE_HOST | FAULT) {
    /* A verified call ends with every rank's checksum, so rank 0 has not passed it. */
    fail_after_two_calls(9, setting_is("FERRY_VERIFY", "0") ? FERRY_OK : FERRY_ABORTED);
}

CASE(a_barrier_fails_with_the_collective_before_it, HOST_ONLY | ONE_HOST | FAULT) {
    fail_after_two_calls(20 * chunk_words(), FERRY_ABORTED);
}

CASE(a_device_fault_reaches_every_rank, FAULT | NO_HARDWARE) {
    struct buffer buffer = buffer_with_pattern(chunk_words(), 0);
    ferry_request *request = NULL;
    sleep_for(IS_LAST ? 0 : 100 * MILLISECOND);
    ferry_result result = ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                                           OPTIONS(.request = &request));
    if (IS_LAST)
        device_break();
    result = request ? ferry_wait(request, FERRY_FOREVER) : result;
    if (result == FERRY_OK && !IS_LAST) /* its input had left the card in time */
        result = ferry_barrier(comm, NULL);
    FAILS(result, FERRY_DEVICE_ERROR, device_fault_words(size - 1));
    says_last_rank("on rank %d");
    ferry_request_free(request);
    buffer_free(buffer);
}

/* If the rank only skipped the call, its next one would be summed with the others' first. */
CASE(a_device_fault_before_a_call_reaches_every_rank, FAULT | NO_HARDWARE) {
    struct buffer buffer = buffer_with_pattern(8, 0);
    finish_stream();
    if (IS_LAST)
        device_break();
    FAILS(sum(buffer), FERRY_DEVICE_ERROR, device_fault_words(size - 1));
    CHECK(ferry_comm_error(comm) == FERRY_DEVICE_ERROR);
    buffer_free(buffer);
}

CASE(a_failed_call_still_follows_earlier_work, FAULT | SIM_ONLY) {
    struct buffer buffer = buffer_with_pattern(8, 0), copy = buffer_poisoned(8);
    struct buffer gate = buffer_poisoned(1);
    ferry_request *request;
    if (IS_LAST && in_stream_order()) {
        stream_hold(gate);
        OK(DEVICE_CALL(owner, copy, stream, copy.at, buffer.at, 32, FERRY_ON_DEVICE));
        OK(ferry_all_reduce(buffer.at, buffer.at, 8, U32, FERRY_SUM, comm,
                            OPTIONS(.request = &request)));
        OK(ferry_comm_abort(comm));
        sleep_for(100 * MILLISECOND);
        stream_let_go(gate);
        CHECK(ferry_wait(request, FERRY_FOREVER) == FERRY_ABORTED);
        ferry_request_free(request);
        buffer_pull(copy);
        check_pattern(copy.host, 8, rank, 0);
    } else if (IS_LAST) {
        OK(ferry_comm_abort(comm));
    }
    while (ferry_comm_error(comm) == FERRY_OK)
        sleep_for(MILLISECOND);
    buffer_free(buffer);
    buffer_free(copy);
    buffer_free(gate);
}
