/* A group only collects calls. They start at its end, or when the thread would wait for them. */
#include "devices.h"

#include <sys/wait.h>

/* ---- What starts the collected calls ---- */

enum trigger { END, INNER_END, WAIT, JOIN, COMM_WAIT, SPLIT, DESTROY, REFUSAL, REFUSAL_FROM_ABOVE };

/* `receive` waits for a collected send. A split fills `other`, and a destroy empties it. */
static void pull_trigger(enum trigger trigger, bool is_grouped, ferry_request *receive,
                         ferry_comm **other) {
    ferry_request *request;
    switch (trigger) {
    case END:
        if (!is_grouped)
            break;
        OK(ferry_group_end(NULL));
        OK(ferry_group_start());
        break;
    case INNER_END:
        OK(ferry_group_start());
        OK(ferry_group_end(&request));
        ferry_request_free(request);
        break;
    case WAIT:
        ferry_wait(receive, 0);
        break;
    case JOIN:
        OK(ferry_join(receive, NULL));
        break;
    case COMM_WAIT:
        OK(ferry_comm_wait(comm, 0));
        break;
    case SPLIT:
        OK(ferry_comm_split(comm, 0, rank, other, NULL));
        break;
    case DESTROY:
        OK(ferry_comm_destroy(*other));
        *other = NULL;
        break;
    case REFUSAL:
        FAILS(ferry_broadcast(NULL, NULL, 0, U32, size, comm, BLOCKING), FERRY_INVALID_ARGUMENT,
              "root");
        break;
    case REFUSAL_FROM_ABOVE:
        OK(ferry_comm_refuse(comm, "no reason"));
    }
}

/* Ranks that are not grouped make the same calls at once, so calls out of order would not pair up.
 */
static void check_trigger(enum trigger trigger, bool is_grouped) {
    enum { WORDS = 900, CALLS = 6 };
    int salt = (int)trigger;
    struct buffer in = buffer_with_pattern(WORDS, salt), sum = buffer_poisoned(WORDS);
    struct buffer copy = buffer_poisoned(WORDS), later = buffer_poisoned(WORDS / 2);
    uint32_t sent[2], received[2] = {POISON, POISON};
    fill_pattern(sent, 2, rank, salt);
    ferry_comm *other = trigger == DESTROY ? duplicate_comm() : NULL;
    ferry_request *receives[2];
    atomic_int finished = 0;
    for (int i = 0; i < 2; i++)
        OK(ferry_recv(&received[i], 1, U32, rank, comm,
                      FERRY_OPTIONS(.request = &receives[i], COUNTED(&finished))));

    if (is_grouped)
        OK(ferry_group_start());
    OK(ferry_all_reduce(in.at, sum.at, WORDS, U32, FERRY_SUM, comm, OPTIONS(COUNTED(&finished))));
    OK(ferry_broadcast(sum.at, copy.at, WORDS, U32, size - 1, comm, OPTIONS(COUNTED(&finished))));
    OK(ferry_group_start());
    for (int i = 0; i < 2; i++)
        OK(ferry_send(&sent[i], 1, U32, rank, comm, FERRY_OPTIONS(COUNTED(&finished))));
    OK(ferry_group_end(NULL));
    sleep_for(10 * MILLISECOND);
    CHECK_THAT(!is_grouped || finished == 0, "a call started before trigger %d", trigger);

    pull_trigger(trigger, is_grouped, receives[1], &other);
    await_finishes(&finished, CALLS);
    OK(ferry_all_reduce(in.at, later.at, later.count, U32, FERRY_SUM, comm, BLOCKING));
    if (is_grouped)
        OK(ferry_group_end(NULL));

    join(receives[0]);
    join(receives[1]);
    check_pattern(received, 2, rank, salt);
    expect_sum(sum, salt);
    expect_sum(copy, salt);
    expect_sum(later, salt);
    buffer_free(in);
    if (trigger == SPLIT)
        expect_members(other, all_ranks(size));
    OK(ferry_comm_destroy(other));
}

CASE(collected_calls_start_in_order_when_the_thread_would_wait, ANYWHERE) {
    for (enum trigger trigger = END; trigger <= DESTROY; trigger++)
        check_trigger(trigger, rank % 2 == 0);
}

CASE(a_refusal_in_a_group_pairs_with_one_outside, ANYWHERE) {
    for (int parity = 0; parity < 2; parity++) {
        check_trigger(REFUSAL, rank % 2 == parity);
        check_trigger(REFUSAL_FROM_ABOVE, rank % 2 == parity);
    }
}

/* On "sim-ring", the send could not get past the gates of a stream-ordered all-reduce. */
CASE(a_grouped_send_is_not_stuck_behind_a_collective, DEVICE_ONLY | NEEDS_PEERS) {
    struct buffer sum = buffer_with_pattern(2 * chunk_words(), 0);
    struct buffer message = rank == 1 ? buffer_poisoned(1000) : buffer_with_pattern(1000, 1);
    if (rank == 1)
        OK(ferry_recv(message.at, 1000, U32, 0, comm, BLOCKING));
    OK(ferry_group_start());
    OK(ferry_all_reduce(sum.at, sum.at, sum.count, U32, FERRY_SUM, comm, BLOCKING));
    if (rank == 0)
        OK(ferry_send(message.at, 1000, U32, 1, comm, BLOCKING));
    OK(ferry_group_end(NULL));
    expect_sum(sum, 0);
    expect_pattern(message, rank == 1 ? 0 : rank, 1);
}

/* ---- Calls that cannot start ---- */

static ferry_result end_group_and_wait(bool takes_request) {
    if (!takes_request)
        return ferry_group_end(NULL);
    ferry_request *request;
    OK(ferry_group_end(&request));
    ferry_result result = ferry_wait(request, FERRY_FOREVER);
    ferry_request_free(request);
    return result;
}

/* Each rank has a communicator to itself, so that no peer's failure comes first. */
CASE(a_device_that_breaks_in_a_group_fails_its_end_or_request, NO_HARDWARE | MEETS_AN_ERROR) {
    ferry_comm *alone;
    struct buffer buffer = buffer_with_pattern(8, 0);
    atomic_int finished = 0;
    bool sends = rank >= 2;
    OK(ferry_comm_split(comm, rank, 0, &alone, NULL));
    finish_stream();
    OK(ferry_group_start());
    OK(ferry_all_reduce(buffer.at, buffer.at, 8, U32, FERRY_SUM, alone,
                        OPTIONS(COUNTED(&finished))));
    OK(ferry_barrier(alone, FERRY_OPTIONS(COUNTED(&finished))));
    if (sends)
        OK(ferry_send(buffer.at, 8, U32, 0, alone, OPTIONS(COUNTED(&finished))));
    device_break();
    FAILS(end_group_and_wait(rank % 2), FERRY_DEVICE_ERROR, device_fault_words(rank));
    CHECK(finished == 2 + sends);
    CHECK(ferry_comm_destroy(alone) == FERRY_DEVICE_ERROR);
    CHECK(finished == 2 + sends);
    buffer_free(buffer);
}

static void *abort_comm(void *target) {
    OK(ferry_comm_abort(target));
    return NULL;
}

static void *destroy_comm(void *target) {
    OK(ferry_comm_destroy(target));
    return NULL;
}

static void run_in_thread(void *(*run)(void *), ferry_comm *target) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, target) == 0 && pthread_join(thread, NULL) == 0);
}

CASE(another_thread_may_abort_while_a_group_is_open, MEETS_AN_ERROR) {
    for (int takes_request = 0; takes_request < 2; takes_request++) {
        ferry_comm *own = duplicate_comm();
        struct buffer in = buffer_with_pattern(chunk_words() + 1, 0),
                      out = buffer_poisoned(in.count);
        atomic_int finished = 0;
        if (rank == 0) {
            OK(ferry_group_start());
            for (int i = 0; i < 2; i++)
                OK(ferry_all_reduce(in.at, out.at, in.count, U32, FERRY_SUM, own,
                                    OPTIONS(COUNTED(&finished))));
            OK(ferry_send(NULL, 0, U32, 0, own, FERRY_OPTIONS(COUNTED(&finished))));
            run_in_thread(abort_comm, own);
            FAILS(end_group_and_wait(takes_request), FERRY_ABORTED, "rank 0 aborted");
            CHECK(finished == 3);
        }
        await_failure(own);
        CHECK(ferry_comm_destroy(own) == FERRY_ABORTED);
        expect_unwritten(out);
        expect_pattern(in, rank, 0);
    }
}

/* The group's call on another communicator still runs. */
CASE(another_thread_may_destroy_while_a_group_is_open, ANYWHERE) {
    for (int takes_request = 0; takes_request < 2; takes_request++) {
        ferry_comm *own = duplicate_comm();
        struct buffer in = buffer_with_pattern(100, 0);
        struct buffer lost = buffer_poisoned(100), kept = buffer_poisoned(100);
        atomic_int finished = 0;
        OK(ferry_group_start());
        OK(ferry_all_reduce(in.at, lost.at, 100, U32, FERRY_SUM, own, OPTIONS(COUNTED(&finished))));
        OK(ferry_all_reduce(in.at, kept.at, 100, U32, FERRY_SUM, comm,
                            OPTIONS(COUNTED(&finished))));
        run_in_thread(destroy_comm, own);
        FAILS(end_group_and_wait(takes_request), FERRY_ABORTED,
              "destroyed before this call's group ended");
        CHECK(finished == 2);
        expect_sum(kept, 0);
        buffer_pull(lost);
        check_poison(lost.host, 100);
        buffer_free(lost);
        buffer_free(in);
    }
}

CASE(a_forked_child_does_not_start_its_parents_group, HOST_ONLY | OWN_PROCESS) {
    struct buffer in = buffer_with_pattern(100, 0), out = buffer_poisoned(100);
    atomic_int finished = 0;
    OK(ferry_group_start());
    OK(ferry_all_reduce(in.at, out.at, 100, U32, FERRY_SUM, comm, OPTIONS(COUNTED(&finished))));
    for (int takes_request = 0; takes_request < 2; takes_request++) {
        pid_t child = fork();
        if (child == 0) {
            FAILS(end_group_and_wait(takes_request), FERRY_INVALID_ARGUMENT, "forked");
            CHECK(finished == 0);
            check_poison(out.host, 100);
            _exit(EXIT_SUCCESS);
        }
        int status = -1;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    OK(ferry_group_end(NULL));
    CHECK(finished == 1);
    expect_sum(out, 0);
    buffer_free(in);
}
