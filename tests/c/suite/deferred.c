/* Creation that is nonblocking, or inside a group. */
#include "comm/comm.h"
#include "suite.h"

#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { OWN_RANKS = 4, WORDS = 3000 };

/* All-reduces on communicators that one thread drives. comms[i] is global rank i. */
static void sum_in_one_thread(ferry_comm *comms[OWN_RANKS], int stride) {
    uint32_t *words = allocate(sizeof *words * OWN_RANKS * WORDS);
    OK(ferry_group_start());
    for (int i = 0; i < OWN_RANKS; i++) {
        uint32_t *own = words + (size_t)i * WORDS;
        fill_pattern(own, WORDS, i, stride);
        if (comms[i])
            OK(ferry_all_reduce(own, own, WORDS, U32, FERRY_SUM, comms[i], NULL));
    }
    OK(ferry_group_end(NULL));
    for (int i = 0; i < OWN_RANKS; i++)
        for (size_t at = 0; at < WORDS && comms[i]; at++) {
            uint32_t sum = 0;
            for (int peer = i % stride; peer < OWN_RANKS; peer += stride)
                sum += comms[peer] ? pattern(peer, stride, at) : 0;
            CHECK(words[(size_t)i * WORDS + at] == sum);
        }
    free(words);
}

static void destroy_all(ferry_comm *comms[OWN_RANKS]) {
    for (int i = 0; i < OWN_RANKS; i++)
        OK(ferry_comm_destroy(comms[i]));
}

CASE(one_thread_creates_splits_and_shrinks_several_ranks, HOST_ONLY | ONE_HOST) {
    ferry_comm *all[OWN_RANKS], *halves[OWN_RANKS], *rest[OWN_RANKS] = {NULL};
    ferry_unique_id id;
    OK(ferry_unique_id_create(&id, NULL));
    OK(ferry_group_start());
    for (int i = OWN_RANKS - 1; i >= 0; i--) {
        OK(ferry_group_start());
        OK(ferry_comm_create_from_id(&all[i], OWN_RANKS, &id, i, NULL));
        OK(ferry_group_end(NULL));
        CHECK(all[i] == NULL);
    }
    OK(ferry_group_end(NULL));
    sum_in_one_thread(all, 1);

    OK(ferry_group_start());
    for (int i = 0; i < OWN_RANKS; i++)
        OK(ferry_comm_split(all[i], i == 1 ? FERRY_NO_COLOR : i % 2, -i, &halves[i], NULL));
    for (int i = 1; i < OWN_RANKS; i++)
        OK(ferry_comm_shrink(all[i], (int[]){0}, 1, &rest[i], NULL));
    OK(ferry_group_end(NULL));
    CHECK(halves[1] == NULL && ferry_comm_rank(halves[0]) == 1 && ferry_comm_rank(rest[1]) == 0);
    sum_in_one_thread(halves, 2);
    sum_in_one_thread(rest, 1);
    destroy_all(all);
    destroy_all(halves);
    destroy_all(rest);
}

CASE(a_group_leaves_null_for_a_creation_that_fails, HOST_ONLY | ONE_HOST) {
    ferry_unique_id shared, own;
    ferry_comm *first, *second, *alone;
    OK(ferry_unique_id_create(&shared, NULL));
    OK(ferry_unique_id_create(&own, NULL));
    OK(ferry_group_start());
    OK(ferry_comm_create_from_id(&first, 2, &shared, 0, NULL));
    OK(ferry_comm_create_from_id(&second, 3, &shared, 1, NULL));
    OK(ferry_comm_create_from_id(&alone, 1, &own, 0, NULL));
    uint32_t word = pattern(rank, 0, 0);
    OK(ferry_all_reduce(&word, &word, 1, U32, FERRY_SUM, comm, NULL));
    ferry_request *request;
    FAILS(ferry_group_end(&request), FERRY_MISMATCH, "rank 1 gives the size as 3");
    check_sum(&word, 1, 0);
    CHECK(!request && !first && !second && ferry_comm_size(alone) == 1);
    OK(ferry_comm_destroy(alone));
}

/* The last rank starts only after the others' calls have returned. */
static ferry_comm *create_with_last_rank_late(const ferry_unique_id *id) {
    ferry_comm *made = NULL;
    if (!IS_LAST) {
        OK(ferry_comm_create_from_id(&made, size, id, rank, NONBLOCKING));
        CHECK(ferry_comm_error(made) == FERRY_PENDING);
        CHECK(ferry_comm_wait(made, 30) == FERRY_PENDING);
    }
    OK(ferry_barrier(comm, NULL));
    sleep_for(IS_LAST ? 50 * MILLISECOND : 0);
    if (IS_LAST)
        OK(ferry_comm_create_from_id(&made, size, id, rank, NONBLOCKING));
    return made;
}

CASE(calls_wait_for_a_nonblocking_creation, NEEDS_PEERS) {
    for (int first_call = 0; first_call < 4; first_call++) {
        ferry_unique_id id = shared_id(0);
        ferry_comm *made = create_with_last_rank_late(&id), *child = NULL;
        if (first_call == 0)
            OK(ferry_comm_wait(made, FERRY_FOREVER));
        if (first_call == 1)
            OK(ferry_barrier(made, BLOCKING));
        if (first_call == 2)
            OK(ferry_comm_split(made, 0, 0, &child, NULL));
        expect_members(made, all_ranks(size));
        OK(ferry_comm_error(made));
        OK(ferry_comm_destroy(child));
        OK(ferry_comm_destroy(made));
    }
}

CASE(a_collective_refused_during_creation_still_counts, HOST_ONLY | NEEDS_PEERS) {
    ferry_unique_id id = shared_id(0);
    ferry_comm *made = create_with_last_rank_late(&id);
    if (rank == 0)
        FAILS(ferry_barrier(made, FERRY_OPTIONS(.timeout_ms = -1)), FERRY_INVALID_ARGUMENT,
              "timeout_ms");
    FAILS(ferry_barrier(made, NULL), FERRY_MISMATCH, "was refused on rank 0");
    CHECK(ferry_comm_destroy(made) == FERRY_MISMATCH);
}

static void *call_in_vain(void *target) {
    CHECK(ferry_barrier(target, NULL) == FERRY_ABORTED);
    return NULL;
}

/* One rank never comes, and every other aborts. Another thread is inside a call meanwhile. */
CASE(abort_ends_a_creation_that_waits, HOST_ONLY) {
    ferry_unique_id id;
    for (int own = 0; own < 2; own++) {
        ferry_comm *made;
        pthread_t caller;
        OK(ferry_unique_id_create(&id, NULL));
        OK(ferry_comm_create_from_id(&made, 2, &id, own, NONBLOCKING));
        CHECK(pthread_create(&caller, NULL, call_in_vain, made) == 0);
        while (!atomic_load(&made->users))
            sleep_for(MILLISECOND);
        OK(ferry_comm_abort(made));
        FAILS(ferry_comm_destroy(made), FERRY_ABORTED, own ? "rank 1 aborted" : "rank 0 aborted");
        pthread_join(caller, NULL);
    }
}

static void *split_in_vain(void *target) {
    ferry_comm *child;
    CHECK(is_failure(ferry_comm_split(target, 0, 0, &child, NULL)));
    return NULL;
}

/* The abort often comes too late to end the creation, so the waiting call goes on with the handle.
 * The other rank never splits. */
CASE(destroy_waits_for_a_call_that_began_during_creation, HOST_ONLY | ONE_HOST) {
    uint64_t random = (uint64_t)rank << 32;
    for (int round = 0; round < 40; round++) {
        ferry_unique_id id;
        ferry_comm *made[2];
        pthread_t caller;
        OK(ferry_unique_id_create(&id, NULL));
        OK(ferry_comm_create_from_id(&made[0], 2, &id, 0, NONBLOCKING));
        CHECK(pthread_create(&caller, NULL, split_in_vain, made[0]) == 0);
        while (!atomic_load(&made[0]->users))
            sleep_for(100 * MICROSECOND);
        OK(ferry_comm_create_from_id(&made[1], 2, &id, 1, NONBLOCKING));
        sleep_for((int64_t)(next_random(&random) % 3000) * MICROSECOND);
        for (int own = 0; own < 2; own++) {
            OK(ferry_comm_abort(made[own]));
            CHECK(is_failure(ferry_comm_destroy(made[own])));
        }
        pthread_join(caller, NULL);
    }
}

/* The last rank has reported success by then, so the root's creation usually succeeds. */
CASE(an_abort_during_the_last_exchange_reaches_the_others, HOST_ONLY | NEEDS_PEERS | ONE_HOST) {
    ferry_unique_id id = shared_id(0);
    ferry_comm *made;
    char words[64];
    snprintf(words, sizeof words, "rank %d aborted the communicator", size - 1);
    arena_mapping_delay = rank ? 0 : 800 * MILLISECOND;
    ferry_result result =
        ferry_comm_create_from_id(&made, size, &id, rank, IS_LAST ? NONBLOCKING : NULL);
    if (IS_LAST) {
        sleep_for(500 * MILLISECOND);
        OK(ferry_comm_abort(made));
    }
    FAILS(result == FERRY_OK ? ferry_barrier(made, NULL) : result, FERRY_ABORTED, words);
    ferry_comm_destroy(made);
    OK(ferry_barrier(comm, NULL));
}

CASE(a_second_unfinished_creation_from_the_environment_is_refused,
     HOST_ONLY | NO_COMM | NEEDS_PEERS | OWN_PROCESS) {
    ferry_comm *first = NULL, *second, *made;
    OK(ferry_comm_create(&made, size, &store, rank, NULL));
    if (!IS_LAST) {
        OK(ferry_comm_create_from_env(&first, NONBLOCKING));
        FAILS(ferry_comm_create_from_env(&second, NONBLOCKING), FERRY_INVALID_ARGUMENT,
              "an earlier call for rank");
    }
    OK(ferry_barrier(made, NULL));
    if (IS_LAST)
        OK(ferry_comm_create_from_env(&first, NULL));
    expect_members(first, all_ranks(size));
    OK(ferry_comm_destroy(first));
    OK(ferry_comm_destroy(made));
}

CASE(an_aborted_creation_fails_the_ranks_that_have_joined, HOST_ONLY | NEEDS_PEERS) {
    for (int aborter = 0; aborter < size; aborter += size - 1) {
        ferry_unique_id id = shared_id(0);
        ferry_comm *made;
        char words[64];
        snprintf(words, sizeof words, "rank %d aborted the communicator", aborter);
        OK(ferry_comm_create_from_id(&made, size + 1, &id, rank, NONBLOCKING));
        OK(ferry_barrier(comm, NULL));
        sleep_for(700 * MILLISECOND);
        if (rank == aborter)
            OK(ferry_comm_abort(made));
        CHECK(ferry_comm_wait(made, FERRY_FOREVER) != FERRY_OK);
        SAYS(words);
        CHECK(ferry_comm_rank(made) == -1 && ferry_comm_size(made) == -1);
        CHECK(ferry_barrier(made, NULL) == ferry_comm_error(made));
        CHECK(ferry_comm_destroy(made) != FERRY_OK);
        OK(ferry_barrier(comm, NULL));
    }
}

/* An abort may meet the creation at any step, or come after it. */
CASE(an_abort_at_any_moment_of_creation_sticks, HOST_ONLY) {
    uint64_t random = (uint64_t)rank << 32;
    for (int round = 0; round < 12; round++) {
        ferry_unique_id id = shared_id(round % size);
        ferry_comm *made;
        OK(ferry_comm_create_from_id(&made, size, &id, rank, NONBLOCKING));
        sleep_for((int64_t)(next_random(&random) % (1U << round)) * 20 * MICROSECOND);
        OK(ferry_comm_abort(made));
        CHECK(is_failure(ferry_comm_wait(made, FERRY_FOREVER)));
        CHECK(is_failure(ferry_comm_destroy(made)));
        OK(ferry_barrier(comm, NULL));
    }
}

CASE(nonblocking_splits_keep_their_place_among_collectives, ANYWHERE) {
    ferry_comm *parent, *evens_or_odds, *without_first;
    OK(ferry_comm_split(comm, 0, 0, &parent, NULL));
    struct buffer buffer = buffer_with_pattern(WORDS, 0);
    sleep_for(IS_LAST ? 50 * MILLISECOND : 0);
    OK(ferry_comm_split(parent, rank % 2, 0, &evens_or_odds, NONBLOCKING));
    OK(ferry_all_reduce(buffer.at, buffer.at, WORDS, U32, FERRY_SUM, parent, BLOCKING));
    OK(ferry_comm_split(parent, rank ? 0 : FERRY_NO_COLOR, 0, &without_first, NONBLOCKING));
    OK(ferry_comm_destroy(parent));
    expect_sum(buffer, 0);

    struct ranks same_parity = {0};
    for (int peer = rank % 2; peer < size; peer += 2)
        add_rank(&same_parity, peer);
    expect_members(evens_or_odds, same_parity);
    CHECK((without_first == NULL) == (rank == 0));
    if (rank)
        expect_members(without_first, without_rank(all_ranks(size), 0));
    OK(ferry_barrier(comm, NULL)); /* see frees_must_wait */
    OK(ferry_comm_destroy(evens_or_odds));
    OK(ferry_comm_destroy(without_first));
}

CASE(aborting_a_split_that_some_have_not_made_aborts_the_parent,
     HOST_ONLY | NEEDS_PEERS | ENDS_IN_ERROR) {
    ferry_comm *child;
    if (rank == 0) {
        OK(ferry_comm_split(comm, 0, 0, &child, NONBLOCKING));
        OK(ferry_comm_abort(child));
        FAILS(ferry_comm_destroy(child), FERRY_ABORTED, "rank 0 aborted");
    }
    while (ferry_comm_error(comm) == FERRY_OK)
        sleep_for(MILLISECOND);
    FAILS(ferry_comm_split(comm, 0, 0, &child, NULL), FERRY_ABORTED, "rank 0 aborted");
}

/* The software device ends the test if the thread that waits for the late rank calls its driver. */
CASE(a_split_in_the_background_calls_no_driver, SIM_ONLY | NEEDS_PEERS) {
    ferry_comm *child;
    struct buffer buffer = buffer_with_pattern(WORDS, 0);
    OK(ferry_all_reduce(buffer.at, buffer.at, WORDS, U32, FERRY_SUM, comm, BLOCKING));
    expect_sum(buffer, 0);
    sleep_for(IS_LAST ? 100 * MILLISECOND : 0);
    OK(ferry_comm_split(comm, 0, rank, &child, NONBLOCKING));
    expect_members(child, all_ranks(size));
    OK(ferry_comm_destroy(child));
}

CASE(a_split_keeps_its_own_timeout, HOST_ONLY | NEEDS_PEERS | ENDS_IN_ERROR) {
    ferry_comm *child;
    if (rank == 0)
        FAILS(ferry_comm_split(comm, 0, 0, &child,
                               &(ferry_config){sizeof(ferry_config), .timeout_ms = 200}),
              FERRY_TIMEOUT, "after 0.2 s");
    while (ferry_comm_error(comm) == FERRY_OK)
        sleep_for(MILLISECOND);
}

CASE(a_nonblocking_creation_copies_its_config, HOST_ONLY | NEEDS_PEERS) {
    ferry_unique_id *id = allocate(sizeof *id);
    ferry_config *config = allocate(sizeof *config);
    int *members = allocate((size_t)size * sizeof *members);
    char *name = strdup("copied");
    *id = shared_id(0);
    for (int i = 0; i < size; i++)
        members[i] = 10 * i + 7;
    *config = (ferry_config){sizeof *config, .store_host = name, .name = name, .job_ranks = members,
                             .flags = FERRY_NONBLOCKING};
    ferry_comm *made;
    OK(ferry_comm_create_from_id(&made, size, id, rank, config));
    free(memset(id, 0, sizeof *id));
    free(memset(config, 0xff, sizeof *config));
    free(memset(members, 0, (size_t)size * sizeof *members));
    free(memset(name, 'x', 6));
    OK(ferry_comm_wait(made, FERRY_FOREVER));
    OK(ferry_barrier(comm, NULL));
    if (rank == 0)
        OK(ferry_comm_abort(made));
    FAILS(ferry_barrier(made, NULL), FERRY_ABORTED, "rank 7 aborted the communicator");
    SAYS("group \"copied\"");
    CHECK(ferry_comm_destroy(made) == FERRY_ABORTED);
}

CASE(a_forked_child_does_not_wait_for_its_parents_creation, HOST_ONLY | OWN_PROCESS | NEEDS_PEERS) {
    ferry_unique_id id = shared_id(0);
    ferry_comm *made = create_with_last_rank_late(&id);
    pid_t child = fork();
    if (child == 0) {
        FAILS(ferry_comm_wait(made, FERRY_FOREVER), FERRY_INVALID_ARGUMENT, "forked");
        FAILS(ferry_barrier(made, NULL), FERRY_INVALID_ARGUMENT, "forked");
        CHECK(ferry_comm_rank(made) == -1 || ferry_comm_rank(made) == rank);
        OK(ferry_comm_destroy(made));
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    expect_members(made, all_ranks(size));
    OK(ferry_comm_destroy(made));
}

/* Rank 0 or rank 1 forks a worker while it waits for rank 2, and is then killed. */
CASE(a_worker_forked_during_creation_does_not_hide_a_death,
     HOST_ONLY | NO_COMM | ONE_HOST | OWN_PROCESS) {
    for (int victim = 0; victim < 2; victim++) {
        ferry_unique_id id;
        ferry_comm *made;
        int channel[2];
        CHECK(pipe(channel) == 0);
        /* The id comes later, as ASan's locks do not survive a fork while a thread is starting. */
        pid_t dying = fork();
        if (dying == 0) {
            close(channel[1]);
            CHECK(read(channel[0], &id, sizeof id) == sizeof id);
            OK(ferry_comm_create_from_id(&made, 3, &id, victim, NONBLOCKING));
            sleep_for(700 * MILLISECOND);
            if (fork() == 0)
                _exit((int)read(channel[0], &(char){0}, 1));
            raise(SIGKILL);
        }
        OK(ferry_unique_id_create(&id, NULL));
        CHECK(write(channel[1], &id, sizeof id) == sizeof id);
        FAILS(ferry_comm_create_from_id(&made, 3, &id, 1 - victim, NULL), FERRY_PEER_LOST,
              victim ? "rank 1" : "rank 0");
        CHECK(waitpid(dying, NULL, 0) == dying);
        close(channel[0]);
        close(channel[1]);
    }
}

CASE(a_forked_child_keeps_a_socket_that_took_over_one_of_ferrys_numbers, HOST_ONLY | OWN_PROCESS) {
    int pairs[16][2], status = -1;
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pairs[i]) == 0);
    pid_t child = fork();
    if (child == 0) {
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            CHECK(write(pairs[i][0], "a", 1) == 1 && read(pairs[i][1], &(char){0}, 1) == 1);
        _exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}
