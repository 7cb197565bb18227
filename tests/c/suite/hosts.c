/* Cases for tests/test_hosts_*.py, which lay the cables and watch them. */
#include "comm/comm.h"
#include "net/net.h"
#include "suite.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define SECRET "a tensor that nobody else may read. "

static void send_secrets(ferry_comm *on) {
    enum { LENGTH = sizeof SECRET - 1 };
    for (size_t count = 2; count <= 20000; count *= 100) {
        char *text = allocate(count * LENGTH);
        for (size_t at = 0; at < count && rank == 0; at++)
            memcpy(text + at * LENGTH, SECRET, LENGTH);
        OK(ferry_broadcast(text, text, count * LENGTH, FERRY_UINT8, 0, on, NULL));
        if (rank < 2)
            OK(rank
                   ? ferry_send(text, count * LENGTH, FERRY_UINT8, 0, on, NULL)
                   : ferry_recv(memset(text, 0, LENGTH), count * LENGTH, FERRY_UINT8, 1, on, NULL));
        CHECK(!memcmp(text, SECRET, LENGTH) &&
              !memcmp(text + (count - 1) * LENGTH, SECRET, LENGTH));
        free(text);
    }
}

/* Rank 0 prints each communicator's token, for the test to look for. */
CASE(secrets_cross_in_every_kind_of_communicator, BY_NAME) {
    ferry_comm *made[4];
    ferry_unique_id id = shared_id(0);
    OK(ferry_comm_create(&made[0], size, &store, rank, NULL));
    OK(ferry_comm_create_from_id(&made[1], size, &id, rank, NULL));
    OK(ferry_comm_split(comm, 0, rank, &made[2], NULL));
    OK(ferry_comm_shrink(comm, NULL, 0, &made[3], NULL));
    send_secrets(comm);
    for (size_t i = 0; i < COUNT_OF(made); i++) {
        CHECK(rank || dprintf(STDOUT_FILENO, "%s\n", made[i]->shrink.address.token) > 0);
        send_secrets(made[i]);
        OK(ferry_comm_destroy(made[i]));
    }
}

/* Rank 1 knows all that is in the store, as an eavesdropper would. */
CASE(the_store_alone_lets_nobody_in, BY_NAME | NO_COMM) {
    ferry_comm *made;
    setenv("FERRY_JOB_TOKEN", rank ? "a guess" : "the secret", true);
    FAILS(ferry_comm_create(&made, size, &store, rank, NULL), FERRY_PEER_LOST,
          "rank 0 has refused rank 1's token; FERRY_JOB_TOKEN must be the same");
    char value[2048];
    store.get(NULL, "ferry/address", value, sizeof value);
    CHECK(*value && !strstr(value, "the secret"));
}

/* Rank 0 prints how many descriptors and threads the groups have added. */
CASE(a_thousand_groups, BY_NAME) {
    enum { GROUPS = 1000 };
    static ferry_comm *groups[GROUPS];
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){GROUPS + 200, GROUPS + 200}) == 0);
    int descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    for (int i = 0; i < GROUPS; i++)
        OK(ferry_comm_split(comm, 0, i % 2 ? rank : -rank, &groups[i], NULL));
    static uint32_t words[GROUPS][3];
    OK(ferry_group_start());
    for (int i = 0; i < GROUPS; i++) {
        fill_pattern(words[i], 3, rank, i);
        OK(ferry_all_reduce(words[i], words[i], 3, U32, FERRY_SUM, groups[i], NULL));
    }
    OK(ferry_group_end(NULL));
    CHECK(rank || dprintf(STDOUT_FILENO, "%d %d\n", count_entries("/proc/self/fd") - descriptors,
                          count_entries("/proc/self/task") - threads) > 0);
    for (int i = 0; i < GROUPS; i++) {
        check_sum(words[i], 3, i);
        OK(ferry_comm_destroy(groups[i]));
    }
}

/* Data for the failed communicator is still on the shared connection when its arena goes. */
CASE(a_failure_leaves_the_other_communicators_alone, HOST_ONLY | NEEDS_PEERS | MEETS_AN_ERROR) {
    struct buffer lost = buffer_with_pattern(30 * chunk_words(), 0);
    for (int round = 0; round < 4; round++) {
        ferry_comm *failing = duplicate_comm();
        struct buffer kept = buffer_with_pattern(7 * chunk_words(), round);
        ferry_request *requests[2] = {NULL};
        meet_all_ranks();
        ferry_all_reduce(lost.at, lost.at, lost.count, U32, FERRY_SUM, failing,
                         OPTIONS(.request = &requests[0]));
        OK(ferry_all_reduce(kept.at, kept.at, kept.count, U32, FERRY_SUM, comm,
                            OPTIONS(.request = &requests[1])));
        if (rank == round % size)
            OK(ferry_comm_abort(failing));
        await_failure(failing);
        FAILS(ferry_comm_destroy(failing), FERRY_ABORTED, "aborted");
        ferry_request_free(requests[0]);
        join(requests[1]);
        expect_sum(kept, round);
    }
    buffer_free(lost);
}

/* A rank's last communicator closes its links, while a faster peer is asking to use them again. */
CASE(communicators_come_and_go_one_after_another, HOST_ONLY | NO_COMM | NEEDS_PEERS) {
    for (int round = 0; round < 12; round++) {
        ferry_comm *next;
        OK(ferry_comm_create(&next, size, &store, rank, round % 3 ? NONBLOCKING : NULL));
        sleep_for((int64_t)(scramble((uint64_t)round * 8 + rank) % 3000) * MICROSECOND);
        OK(ferry_comm_destroy(comm));
        expect_members(comm = next, all_ranks(size));
    }
}

/* The root of the first start dies, or gives up, and its address stays in the store. */
static void restart_after(bool root_is_killed) {
    ferry_comm *made;
    if (rank == 0 && !root_is_killed) {
        CHECK(ferry_comm_create(&made, size, &store, 0,
                                &(ferry_config){sizeof(ferry_config), .timeout_ms = 50}) ==
              FERRY_TIMEOUT);
    } else if (rank == 0) {
        pid_t first = fork();
        if (!first)
            _exit((int)ferry_comm_create(&made, size, &store, 0, NULL));
        for (char value[2048] = ""; !*value; sleep_for(MILLISECOND))
            store.get(NULL, "ferry/address", value, sizeof value);
        CHECK(first > 0 && kill(first, SIGKILL) == 0 && waitpid(first, NULL, 0) == first);
    }
    meet_all_ranks();
    sleep_for(rank ? 0 : SECOND);
    OK(ferry_comm_create(&comm, size, &store, rank, NULL));
    expect_members(comm, all_ranks(size));
}

CASE(a_restart_passes_over_a_dead_roots_address, HOST_ONLY | NO_COMM | NEEDS_PEERS) {
    restart_after(true);
}

CASE(a_restart_passes_over_a_failed_start, HOST_ONLY | NO_COMM | NEEDS_PEERS) {
    restart_after(false);
}

/* Each rank is another user, and so on a host of its own. */
CASE(ranks_of_different_users, BY_NAME | NO_COMM) {
    CHECK(rank == 0 || setuid(65000 + (uid_t)rank) == 0);
    OK(ferry_comm_create(&comm, size, &store, rank, NULL));
    CHECK(comm->arena.topology.hosts == size);
    expect_members(comm, all_ranks(size));
    ferry_comm *child = duplicate_comm();
    expect_members(child, all_ranks(size));
    OK(ferry_comm_destroy(child));
}

CASE(the_interface_comes_from_the_given_variable, BY_NAME | NO_COMM) {
    ferry_config config = {sizeof config, .interface_variable = getenv("VARIABLE")};
    OK(ferry_comm_create(&comm, size, &store, rank, &config));
    expect_members(comm, all_ranks(size));
    union ip ip = net_ip(comm->net);
    CHECK(rank || dprintf(STDOUT_FILENO, "%s\n", ip_text(&ip).string) > 0);
}
