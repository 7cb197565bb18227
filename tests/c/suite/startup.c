/* Making communicators, and what they cost. */
#include "comm/comm.h"
#include "suite.h"

#include <pthread.h>

#define OWN_START (HOST_ONLY | NO_COMM)

static void check_sums_on(ferry_comm *made) {
    uint32_t words[3];
    fill_pattern(words, 3, rank, 0);
    OK(ferry_all_reduce(words, words, 3, U32, FERRY_SUM, made, NULL));
    check_sum(words, 3, 0);
}

CASE(one_store_serves_again_and_nothing_leaks, OWN_START) {
    int descriptors = 0, threads = 0;
    for (int round = 0; round < 30; round++) {
        ferry_comm *made;
        sleep_for((round + rank) % 3 * MILLISECOND);
        OK(ferry_comm_create(&made, size, &store, rank, NULL));
        CHECK(ferry_comm_rank(made) == rank && ferry_comm_size(made) == size);
        check_sums_on(made);
        OK(ferry_comm_destroy(made));
        if (round == 0) {
            descriptors = count_entries("/proc/self/fd");
            threads = count_entries("/proc/self/task");
        }
    }
    CHECK(count_entries("/proc/self/fd") == descriptors);
    CHECK(count_entries("/proc/self/task") == threads);
}

CASE(bad_arguments_at_start, OWN_START) {
    ferry_comm *made;
    ferry_store broken = {"disk full", store.set, store.get};
    FAILS(ferry_comm_create(NULL, 1, &store, 0, NULL), FERRY_INVALID_ARGUMENT, "comm is NULL");
    FAILS(ferry_comm_create(&made, 513, &store, 0, NULL), FERRY_INVALID_ARGUMENT, "size is 513");
    FAILS(ferry_comm_create(&made, 2, &store, 2, NULL), FERRY_INVALID_ARGUMENT, "rank is 2");
    FAILS(ferry_comm_create(&made, 1, NULL, 0, NULL), FERRY_INVALID_ARGUMENT, "store is NULL");
    FAILS(ferry_comm_create(&made, 1, &store, 0, &(ferry_config){0}), FERRY_INVALID_ARGUMENT,
          "config->size");
    ferry_config listed = {sizeof listed, .job_ranks = (int[]){4, 7, 4}};
    FAILS(ferry_comm_create(&made, 3, &store, 0, &listed), FERRY_INVALID_ARGUMENT, "has 4 twice");
    listed.job_ranks = (int[]){4, -1};
    FAILS(ferry_comm_create(&made, 2, &store, 0, &listed), FERRY_INVALID_ARGUMENT,
          "[1] is negative");
    FAILS(ferry_comm_create(&made, size, &broken, rank, NULL), FERRY_SYSTEM_ERROR, "disk full");
    setenv("LOCAL_WORLD_SIZE", "1", true);
    setenv("WORLD_SIZE", "64", true);
    unsetenv("FERRY_JOB_TOKEN");
    FAILS(ferry_comm_create_from_env(&made, NULL), FERRY_INVALID_ARGUMENT,
          "FERRY_JOB_TOKEN must be set");
    setenv("RANK", "1x", true);
    FAILS(ferry_comm_create_from_env(&made, NULL), FERRY_INVALID_ARGUMENT, "RANK is \"1x\"");
    unsetenv("WORLD_SIZE");
    FAILS(ferry_comm_create_from_env(&made, NULL), FERRY_INVALID_ARGUMENT, "WORLD_SIZE is not set");
    CHECK(made == NULL);
}

static void fail_with_bad_setting(int culprit) {
    ferry_comm *made;
    if (rank == culprit)
        setenv("FERRY_ORDER", "sideways", true);
    FAILS(ferry_comm_create(&made, size, &store, rank, NULL), FERRY_INVALID_ARGUMENT,
          "FERRY_ORDER is \"sideways\"; it must be one of stream, host");
}

CASE(the_first_rank_failing_to_start_fails_all, OWN_START) {
    fail_with_bad_setting(0);
}

CASE(the_last_rank_failing_to_start_fails_all, OWN_START) {
    fail_with_bad_setting(size - 1);
}

CASE(a_rank_that_never_starts_is_named, OWN_START | NEEDS_PEERS) {
    ferry_comm *made;
    char words[64];
    snprintf(words, sizeof words, "in start-up waiting for rank %d", size - 1);
    if (!IS_LAST)
        FAILS(ferry_comm_create_from_env(&made,
                                         &(ferry_config){sizeof(ferry_config), .timeout_ms = 1000}),
              FERRY_TIMEOUT, words);
}

CASE(the_earliest_deadline_names_the_rank_that_is_missing, OWN_START | THREE_OR_MORE) {
    ferry_comm *made;
    char words[64];
    snprintf(words, sizeof words, "in start-up waiting for rank %d", size - 1);
    sleep_for(rank == 1 ? 0 : 1200 * MILLISECOND);
    if (!IS_LAST)
        FAILS(ferry_comm_create_from_env(&made,
                                         &(ferry_config){sizeof(ferry_config), .timeout_ms = 2200}),
              FERRY_TIMEOUT, words);
}

CASE(a_rank_that_comes_too_late_learns_why_from_the_store,
     HOST_ONLY | THREE_OR_MORE | OWN_PROCESS) {
    ferry_comm *made;
    if (IS_LAST)
        OK(ferry_barrier(comm, NULL));
    if (rank == 1)
        setenv("FERRY_ORDER", "sideways", true);
    ferry_config config = {sizeof config, .timeout_ms = IS_LAST ? 1500 : 0};
    CHECK(ferry_comm_create(&made, size, &store, rank, &config) != FERRY_OK);
    SAYS(IS_LAST ? "rank 0 gave up before this rank came: rank 1 cannot start: FERRY_ORDER"
                 : "FERRY_ORDER");
    if (!IS_LAST)
        OK(ferry_barrier(comm, NULL));
}

CASE(ranks_that_disagree_on_the_size_are_named, OWN_START | NEEDS_PEERS) {
    ferry_comm *made;
    FAILS(ferry_comm_create(&made, size + IS_LAST, &store, rank, NULL), FERRY_MISMATCH,
          "gives the size as");
}

static void start_with_members(const int *members, int own) {
    ferry_comm *made;
    ferry_config config = {sizeof config, .timeout_ms = 20000, .job_ranks = members};
    CHECK(ferry_comm_create(&made, size, &store, own, &config) != FERRY_OK);
}

CASE(ranks_that_disagree_on_the_members_are_named, OWN_START | NEEDS_PEERS) {
    int members[FERRY_MAX_RANKS];
    for (int i = 0; i < size; i++)
        members[i] = 10 * i;
    members[size - 1] += IS_LAST;
    start_with_members(members, rank);
    char words[64];
    snprintf(words, sizeof words, "rank %d gives the group's members as [0, ", 10 * size - 9);
    SAYS(words);
    snprintf(words, sizeof words, ", %d], but rank 0 as [0, 10", 10 * size - 9);
    SAYS(words);
}

CASE(two_ranks_that_each_put_themselves_first_are_named, OWN_START | NEEDS_PEERS) {
    int members[FERRY_MAX_RANKS] = {10 * rank, 10 * !rank};
    for (int i = 2; i < size; i++)
        members[i] = 10 * i;
    if (rank > 1)
        return;
    start_with_members(members, 0);
    SAYS(" as [0, 10");
    SAYS(" as [10, 0");
}

CASE(rank_0_chooses_the_slot_size, OWN_START) {
    setenv("FERRY_SLOT_BYTES", rank ? "1M" : "4K", true);
    OK(ferry_comm_create_from_env(&comm, NULL));
    CHECK(chunk_words() == KIB);
    struct buffer buffer = buffer_with_pattern(50000, 0);
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm, NULL));
    expect_sum(buffer, 0);
}

/* The bounds follow from the arena's layout, and do not depend on timing. */
CASE(the_arena_is_sparse_and_bounded, NO_COMM) {
    setenv("FERRY_SLOT_BYTES", "1M", true);
    unsetenv("FERRY_VERIFY");
    OK(ferry_comm_create_from_env(&comm, NULL));
    CHECK(arena_bytes_in_memory() < (size_t)size * 64 * KIB);
    /* The first calls may take another path than the last two. Between hosts, chunks of host memory
     * reach their full size only in a call that has 32. */
    const size_t chunks[] = {device ? 9 : 32, 1, 1, device ? 20 : 70};
    size_t used[COUNT_OF(chunks)];
    for (size_t i = 0; i < COUNT_OF(chunks); i++) {
        struct buffer buffer = buffer_with_pattern(chunk_words() * chunks[i], 0);
        OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm, BLOCKING));
        expect_sum(buffer, 0);
        for (int call = 0; call < RECORDED_OPS; call++)
            OK(ferry_barrier(comm, NULL));
        used[i] = arena_bytes_in_memory();
    }
    const struct arena *arena = &comm->arena;
    size_t late_flight_records = (size_t)(size - count_ranks(arena->topology.here)) *
                                 round_up(sizeof(struct rank_block), 4 * KIB); /* in pages */
    size_t slots = 5 * ((size_t)topology_host_size(&arena->topology, arena->topology.host) * MIB +
                        arena->recv_buffer_bytes);
    size_t mailboxes = atomic_load(&comm->sched.exec.kernels.channels)
                           ? kernel_region(arena, KERNEL_EAGER).bytes
                           : 0;
    CHECK_THAT(used[3] - used[2] <= late_flight_records &&
                   used[3] < slots + mailboxes + (size_t)size * 256 * KIB,
               "%zu, %zu", used[2], used[3]);
}

/* Rank 0 is gone long before rank 1 sends to rank 2. */
static void *be_rank_in_thread(void *number) {
    int own = *(int *)number;
    uint32_t word = (uint32_t)own;
    ferry_comm *made;
    OK(ferry_comm_create(&made, 3, &store, own, NULL));
    sleep_for(own == 1 ? 200 * MILLISECOND : 0);
    if (own)
        OK(own == 1 ? ferry_send(&word, 1, U32, 2, made, NULL)
                    : ferry_recv(&word, 1, U32, 1, made, NULL));
    CHECK(word == (own != 0));
    OK(ferry_comm_destroy(made));
    return NULL;
}

CASE(ranks_may_be_threads, OWN_START) {
    int numbers[] = {0, 1, 2};
    pthread_t threads[3];
    for (int i = 0; i < 3 && rank == 0; i++)
        CHECK(pthread_create(&threads[i], NULL, be_rank_in_thread, &numbers[i]) == 0);
    for (int i = 0; i < 3 && rank == 0; i++)
        pthread_join(threads[i], NULL);
}

CASE(a_rank_with_no_way_to_rank_0_says_so_through_the_store, OWN_START | SEVERAL_HOSTS) {
    ferry_comm *made;
    if (IS_LAST)
        setenv("FERRY_INTERFACE", "none", true);
    CHECK(ferry_comm_create(&made, size, &store, rank, NULL) != FERRY_OK);
    SAYS("cannot start: FERRY_INTERFACE is \"none\"");
}
