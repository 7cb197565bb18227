/* Shrinking a communicator to the ranks that remain. */
#include "base/text.h"
#include "devices.h"

#include <signal.h>
#include <sys/time.h>

#define AFTER_A_DEATH (KILLS_A_RANK | ENDS_IN_ERROR | NEEDS_PEERS)

static ferry_result shrink_to(struct ranks remaining, ferry_comm **child,
                              const ferry_config *config) {
    int excluded[FERRY_MAX_RANKS], count = 0;
    for (int peer = size - 1; peer >= 0; peer--)
        if (!has_rank(&remaining, peer))
            excluded[count++] = peer;
    return ferry_comm_shrink(comm, excluded, count, child, config);
}

static void shrink_and_use(struct ranks remaining) {
    ferry_comm *child;
    OK(shrink_to(remaining, &child, NULL));
    expect_members(child, remaining);
    OK(ferry_comm_destroy(child));
}

/* A rank that sits one shrink out comes early to the next, often at the same root. */
CASE(a_healthy_communicator_shrinks_to_any_subset, ANYWHERE) {
    uint64_t random = 0;
    for (int round = 0; round < 16; round++) {
        struct ranks remaining = ranks_and(all_ranks(size), (struct ranks){{next_random(&random)}});
        sleep_for((round + rank) % 4 ? 0 : 5 * MILLISECOND);
        ferry_comm *child = NULL;
        if (has_rank(&remaining, rank)) {
            OK(shrink_to(remaining, &child, NULL));
            expect_members(child, remaining);
        }
        if (frees_must_wait())
            meet_all_ranks();
        OK(ferry_comm_destroy(child));
        if (frees_must_wait())
            meet_all_ranks();
    }
    shrink_and_use(all_ranks(size));
    expect_members(comm, all_ranks(size));
}

static void kill_during_a_sum(int victim) {
    struct buffer buffer = buffer_with_pattern(3 * chunk_words(), 0);
    OK(ferry_barrier(comm, NULL));
    if (rank == victim) {
        sleep_for(50 * MILLISECOND);
        raise(SIGKILL);
    }
    CHECK(outcome(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                                   BLOCKING)) == FERRY_PEER_LOST);
    buffer_free(buffer);
}

CASE(survivors_shrink_after_the_first_rank_is_killed, AFTER_A_DEATH) {
    kill_during_a_sum(0);
    shrink_and_use(without_rank(all_ranks(size), 0));
}

CASE(survivors_shrink_after_the_last_rank_is_killed, AFTER_A_DEATH) {
    kill_during_a_sum(size - 1);
    sleep_for(rank ? 0 : 300 * MILLISECOND);
    shrink_and_use(without_rank(all_ranks(size), size - 1));
}

/* Each generation outlives its parent, and errors keep using global ranks. */
CASE(a_communicator_shrinks_again_and_again_after_aborts, HOST_ONLY) {
    struct ranks remaining = all_ranks(size);
    for (int leaver = 0; comm; leaver++) {
        ferry_comm *child = NULL;
        char words[64];
        snprintf(words, sizeof words, "rank %d aborted", leaver);
        OK(ferry_barrier(comm, NULL));
        if (rank == leaver) {
            sleep_for(100 * MILLISECOND);
            OK(ferry_comm_abort(comm));
        }
        FAILS(ferry_barrier(comm, NULL), FERRY_ABORTED, words);
        remove_rank(&remaining, leaver);
        if (rank != leaver)
            OK(ferry_comm_shrink(comm, (int[]){0}, 1, &child, NULL));
        CHECK(ferry_comm_destroy(comm) == FERRY_ABORTED);
        if ((comm = child))
            expect_members(comm, remaining);
    }
}

/* Some survivors are already at their second attempt when the root makes its first. */
CASE(a_shrink_names_a_second_death_and_can_be_repeated, HOST_ONLY | AFTER_A_DEATH | THREE_OR_MORE) {
    kill_during_a_sum(size - 1);
    if (rank == 1)
        raise(SIGKILL);
    struct ranks remaining = without_rank(all_ranks(size), size - 1);
    ferry_comm *child;
    sleep_for(rank ? 0 : 300 * MILLISECOND);
    FAILS(shrink_to(remaining, &child, NULL), FERRY_PEER_LOST, "rank 1 (pid ");
    SAYS("ended during start-up");
    shrink_and_use(without_rank(remaining, 1));
}

/* The root has seen the death, and has left the dead rank out, before the others try with it. */
CASE(a_rank_that_still_counts_a_dead_one_does_not_fail_the_root,
     HOST_ONLY | AFTER_A_DEATH | THREE_OR_MORE) {
    kill_during_a_sum(size - 1);
    ferry_comm *child;
    if (rank) {
        sleep_for(100 * MILLISECOND);
        FAILS(shrink_to(all_ranks(size), &child, NULL), FERRY_PEER_LOST, "ended during start-up");
    }
    shrink_and_use(without_rank(all_ranks(size), size - 1));
}

static void die(int signal) {
    (void)signal;
    raise(SIGKILL);
}

/* SUITE_SEED chooses the victim and the moment. */
CASE(survivors_recover_from_a_kill_at_any_moment_of_a_shrink, HOST_ONLY | KILLS_A_RANK | BY_NAME) {
    uint64_t random = 0;
    CHECK(parse_number(getenv("SUITE_SEED"), &random));
    random <<= 8;
    int victim = (int)(next_random(&random) % (uint64_t)size);
    long span = getenv("SUITE_HOSTS") ? 200000 : 5000;
    struct itimerval fuse = {.it_value.tv_usec = 1 + (long)(next_random(&random) % span)};
    if (rank == victim)
        CHECK(signal(SIGALRM, die) != SIG_ERR && setitimer(ITIMER_REAL, &fuse, NULL) == 0);
    ferry_comm *child;
    ferry_result result;
    while ((result = shrink_to(all_ranks(size), &child, NULL)) == FERRY_OK)
        ferry_comm_destroy(child);
    CHECK_THAT(result == FERRY_PEER_LOST, "%s", ferry_last_error());
    shrink_and_use(without_rank(all_ranks(size), victim));
}

CASE(ranks_that_exclude_different_ranks_are_named, HOST_ONLY | THREE_OR_MORE) {
    struct ranks pair = all_ranks(2), three = all_ranks(3);
    ferry_comm *child;
    if (rank < 2)
        FAILS(shrink_to(rank ? three : pair, &child, NULL), FERRY_MISMATCH,
              "rank 1 gives the group's members as [0, 1, 2], but rank 0 as [0, 1]");
    OK(ferry_barrier(comm, NULL));
    if (rank == 2)
        FAILS(shrink_to(three, &child, &(ferry_config){sizeof(ferry_config), .timeout_ms = 300}),
              FERRY_TIMEOUT, "waiting for rank 0; all ranks that remain must exclude the same");
    OK(ferry_barrier(comm, NULL));
    shrink_and_use(all_ranks(size));
}

CASE(an_excluded_rank_that_cannot_start_fails_no_other_shrink,
     HOST_ONLY | THREE_OR_MORE | OWN_PROCESS) {
    ferry_comm *child = NULL;
    if (rank == 0)
        OK(shrink_to(all_ranks(2), &child, NONBLOCKING));
    OK(ferry_barrier(comm, NULL));
    if (rank == 2) {
        setenv("FERRY_ORDER", "sideways", true);
        FAILS(shrink_to(without_rank(all_ranks(3), 1), &child, NULL), FERRY_INVALID_ARGUMENT,
              "sideways");
        sleep_for(100 * MILLISECOND);
    }
    OK(ferry_barrier(comm, NULL));
    if (rank == 1)
        OK(shrink_to(all_ranks(2), &child, NULL));
    if (rank < 2) {
        expect_members(child, all_ranks(2));
        OK(ferry_comm_destroy(child));
    }
}

CASE(a_shrink_that_waits_can_be_aborted_and_repeated, HOST_ONLY | NEEDS_PEERS) {
    for (int early = 0; early < size; early += size - 1) {
        ferry_comm *child, *second;
        if (rank == early) {
            OK(shrink_to(all_ranks(size), &child, NONBLOCKING));
            FAILS(shrink_to(all_ranks(size), &second, NULL), FERRY_INVALID_ARGUMENT,
                  "an earlier shrink");
            CHECK(ferry_comm_wait(child, 30) == FERRY_PENDING);
            OK(ferry_comm_abort(child));
            CHECK(ferry_comm_destroy(child) == FERRY_ABORTED);
        }
        OK(ferry_barrier(comm, NULL));
        shrink_and_use(all_ranks(size));
    }
}

CASE(bad_arguments_to_shrink, HOST_ONLY) {
    ferry_comm *child = comm;
    FAILS(ferry_comm_shrink(NULL, NULL, 0, &child, NULL), FERRY_INVALID_ARGUMENT, "comm is NULL");
    CHECK(child == NULL);
    FAILS(ferry_comm_shrink(comm, NULL, 0, NULL, NULL), FERRY_INVALID_ARGUMENT, "child is NULL");
    FAILS(ferry_comm_shrink(comm, NULL, 1, &child, NULL), FERRY_INVALID_ARGUMENT,
          "excluded is NULL");
    FAILS(ferry_comm_shrink(comm, &rank, -1, &child, NULL), FERRY_INVALID_ARGUMENT,
          "count is negative");
    FAILS(ferry_comm_shrink(comm, &size, 1, &child, NULL), FERRY_INVALID_ARGUMENT,
          "an excluded rank is");
    /* A shrink is no collective of the parent, so one rank's refusal does not put it out of step.
     */
    if (IS_LAST)
        FAILS(ferry_comm_shrink(comm, &rank, 1, &child, NULL), FERRY_INVALID_ARGUMENT,
              "must not make the call");
    expect_members(comm, all_ranks(size));
}
