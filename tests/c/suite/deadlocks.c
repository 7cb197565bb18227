/* A deadlock ends long before its timeout, and what only looks like one does not. These run by
 * name, as a sanitizer's own thread keeps a deadlock from being certain. */
#include "comm/comm.h"
#include "suite.h"

#include <signal.h>
#include <sys/wait.h>

#define PATIENCE (1200 * MILLISECOND)
/* By now a cycle of a few ranks would have been found. */
#define LONG_ENOUGH (4 * SECOND)

static void be_impatient(ferry_comm *on) {
    on->sched.deadlock.patience = PATIENCE;
    on->timeout = SECOND * 24 * 3600;
}

static ferry_result send_to_next(void) {
    struct buffer buffer = buffer_with_pattern(20 * chunk_words(), 0);
    ferry_result result = ferry_send(buffer.at, buffer.count, U32, NEXT, comm, BLOCKING);
    buffer_free(buffer);
    return result;
}

CASE(deadlock_of_sends_around_a_ring, BY_NAME | ENDS_IN_ERROR) {
    be_impatient(comm);
    FAILS(send_to_next(), FERRY_TIMEOUT, " is deadlocked in send to rank ");
    SAYS(", which has finished no call and waits for rank ");
}

CASE(deadlock_of_receives_from_any_rank, BY_NAME | ENDS_IN_ERROR) {
    be_impatient(comm);
    FAILS(ferry_recv(NULL, 0, U32, FERRY_ANY_RANK, comm, FERRY_OPTIONS(.tag = rank % 2)),
          FERRY_TIMEOUT, " is deadlocked in recv from any rank");
}

/* The ranks that are not in the cycle wait for it, and learn of it too. */
CASE(deadlock_across_communicators, BY_NAME | MEETS_AN_ERROR) {
    ferry_comm *groups[] = {duplicate_comm(), duplicate_comm()};
    be_impatient(groups[0]);
    be_impatient(groups[1]);
    CHECK(ferry_barrier(groups[rank == 1], NULL) != FERRY_OK);
    SAYS(" is deadlocked in barrier #1");
    ferry_comm_destroy(groups[0]);
    ferry_comm_destroy(groups[1]);
}

static void *receive_late(void *on) {
    static uint32_t words[1];
    sleep_for(LONG_ENOUGH + 2 * SECOND);
    OK(ferry_recv(words, 1, U32, 1, on, FERRY_OPTIONS(.tag = 1)));
    CHECK(words[0] == 101);
    return NULL;
}

CASE(a_cycle_that_another_thread_breaks_gets_only_a_line, BY_NAME) {
    uint32_t word = 100 + (uint32_t)rank;
    pthread_t thread;
    be_impatient(comm);
    if (rank > 1)
        return;
    bool has_thread = rank == 0;
    CHECK(!has_thread || pthread_create(&thread, NULL, receive_late, comm) == 0);
    log_capture();
    ferry_result result = ferry_send(&word, 1, U32, !rank, comm, FERRY_OPTIONS(.tag = 1));
    if (rank == 1 && result == FERRY_OK)
        result = ferry_recv(&word, 1, U32, 0, comm, FERRY_OPTIONS(.tag = 1));
    const char *said = log_release();
    OK(result);
    CHECK(word == 100 && (!has_thread || pthread_join(thread, NULL) == 0));
    CHECK_THAT(strstr(said, " seems to be deadlocked in send to rank ") &&
                   strchr(said, '\n') == strrchr(said, '\n'),
               "%s", said);
}

/* Ranks 0 and 1 wait for each other, but rank 0 takes a message from rank 2 as well. */
CASE(a_cycle_with_a_way_out_is_no_deadlock, BY_NAME) {
    be_impatient(comm);
    log_capture();
    ferry_result result = FERRY_OK;
    if (rank == 0) {
        result = ferry_recv(NULL, 0, U32, FERRY_ANY_RANK, comm, NULL);
        result = result ? result : ferry_send(NULL, 0, U32, 1, comm, NULL);
    } else if (rank == 1) {
        result = ferry_recv(NULL, 0, U32, 0, comm, NULL);
    } else if (rank == 2) {
        sleep_for(LONG_ENOUGH);
        result = ferry_send(NULL, 0, U32, 0, comm, NULL);
    }
    result = result ? result : ferry_barrier(comm, NULL);
    const char *said = log_release();
    OK(result);
    CHECK_THAT(!*said, "%s", said);
}

/* Rank 0 waits for room behind rank 1, which has made the same calls and waits for rank 0's
 * message. All that holds them up is the last rank. */
CASE(collectives_behind_a_late_rank_are_no_deadlock, BY_NAME) {
    enum { CALLS = 40 };
    ferry_request *requests[CALLS];
    be_impatient(comm);
    sleep_for(IS_LAST ? LONG_ENOUGH : 0);
    log_capture();
    for (int i = 0; i < CALLS; i++)
        ferry_barrier(comm, FERRY_OPTIONS(.request = &requests[i]));
    if (rank == 1)
        ferry_recv(NULL, 0, U32, 0, comm, NULL);
    ferry_result result = ferry_wait(requests[CALLS - 1], FERRY_FOREVER);
    if (rank == 0)
        ferry_send(NULL, 0, U32, 1, comm, NULL);
    const char *said = log_release();
    OK(result);
    CHECK_THAT(!*said, "%s", said);
    for (int i = 0; i < CALLS; i++)
        join(requests[i]);
}

/* The last rank has posted as many calls as there are headers. The others then lack room. */
CASE(ranks_behind_a_stopped_one_are_no_deadlock, BY_NAME) {
    ferry_request *requests[HEADER_COUNT] = {0};
    pid_t last = comm->arena.blocks[size - 1].pid;
    be_impatient(comm);
    for (int i = 0; i < HEADER_COUNT && IS_LAST; i++)
        OK(ferry_barrier(comm, FERRY_OPTIONS(.request = &requests[i])));
    while (IS_LAST &&
           atomic_load(&arena_header(&comm->arena, rank, HEADER_COUNT)->sequence) != HEADER_COUNT)
        sleep_for(MILLISECOND);
    pid_t waker = IS_LAST ? fork() : -1;
    if (!waker) {
        sleep_for(LONG_ENOUGH);
        _exit(kill(last, SIGCONT));
    }
    if (IS_LAST)
        CHECK(raise(SIGSTOP) == 0 && waitpid(waker, NULL, 0) == waker);
    else
        sleep_for(SECOND / 2);
    for (int i = 0; i < HEADER_COUNT; i++)
        IS_LAST ? join(requests[i]) : (void)ferry_barrier(comm, NULL);
    OK(ferry_barrier(comm, NULL));
}
