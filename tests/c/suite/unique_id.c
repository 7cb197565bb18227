/* Communicators from a unique id. */
#include "base/crc32c.h"
#include "net/socket.h"
#include "suite.h"

#include <signal.h>
#include <sys/wait.h>

static void wait_until_counts_are(int descriptors, int threads) {
    while (count_entries("/proc/self/fd") != descriptors ||
           count_entries("/proc/self/task") != threads)
        sleep_for(MILLISECOND);
}

static void create_sum_and_destroy(const ferry_unique_id *id) {
    ferry_comm *made;
    OK(ferry_comm_create_from_id(&made, size, id, rank, NULL));
    expect_members(made, all_ranks(size));
    OK(ferry_comm_destroy(made));
}

CASE(any_rank_may_make_the_id, ANYWHERE) {
    for (int maker = 0; maker < size; maker++) {
        ferry_unique_id id = shared_id(maker);
        sleep_for((maker + rank) % 3 * MILLISECOND);
        create_sum_and_destroy(&id);
    }
}

CASE(an_id_leaves_nothing_behind_and_serves_once, HOST_ONLY | OWN_PROCESS) {
    ferry_comm *made;
    OK(ferry_comm_split(comm, 0, 0, &made, NULL)); /* starts what the process keeps for good */
    OK(ferry_comm_destroy(made));
    int descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    ferry_unique_id id = shared_id(size - 1);
    create_sum_and_destroy(&id);
    wait_until_counts_are(descriptors, threads);
    OK(ferry_barrier(comm, NULL));
    FAILS(ferry_comm_create_from_id(&made, size, &id, rank, NULL), FERRY_PEER_LOST,
          "an id serves one communicator");
}

CASE(the_maker_of_an_id_need_not_be_a_rank, HOST_ONLY | NEEDS_PEERS) {
    ferry_unique_id id = shared_id(0);
    if (rank) {
        ferry_comm *made;
        OK(ferry_comm_create_from_id(&made, size - 1, &id, rank - 1, NULL));
        expect_members(made, without_rank(all_ranks(size), 0));
        OK(ferry_comm_destroy(made));
    }
    OK(ferry_barrier(comm, NULL));
}

CASE(a_rank_that_never_uses_the_id_is_named, HOST_ONLY | NEEDS_PEERS) {
    ferry_config config = {sizeof config, .timeout_ms = 1500};
    for (int absent = 0; absent < size; absent += size - 1) {
        ferry_unique_id id = shared_id(absent);
        ferry_comm *made;
        char words[64];
        snprintf(words, sizeof words, "in start-up waiting for rank %d", absent);
        if (rank != absent)
            FAILS(ferry_comm_create_from_id(&made, size, &id, rank, &config), FERRY_TIMEOUT, words);
        OK(ferry_barrier(comm, NULL));
    }
}

/* The maker forks a child that outlives it, as a launcher's ranks may. */
CASE(the_death_of_an_ids_maker_is_named, HOST_ONLY | NO_COMM | ONE_HOST) {
    int channel[2];
    ferry_unique_id id;
    ferry_comm *made;
    CHECK(pipe(channel) == 0);
    pid_t parent = getpid(), maker = fork();
    if (maker == 0) {
        OK(ferry_unique_id_create(&id, NULL));
        CHECK(write(channel[1], &id, sizeof id) == sizeof id);
        sleep_for(300 * MILLISECOND); /* so that its root has a client when it forks */
        if (fork() == 0) {
            CHECK(write(channel[1], "", 1) == 1);
            while (kill(parent, 0) == 0)
                sleep_for(20 * MILLISECOND);
            _exit(0);
        }
        pause();
    }
    CHECK(read(channel[0], &id, sizeof id) == sizeof id);
    OK(ferry_comm_create_from_id(&made, 2, &id, rank % 2, NONBLOCKING));
    CHECK(read(channel[0], &(char){0}, 1) == 1 && ferry_comm_wait(made, 50) == FERRY_PENDING);
    CHECK(kill(maker, SIGKILL) == 0 && waitpid(maker, NULL, 0) == maker);
    FAILS(ferry_comm_destroy(made), FERRY_PEER_LOST,
          "the process that made the unique id has ended");
    FAILS(ferry_comm_create_from_id(&made, 2, &id, 0, NULL), FERRY_PEER_LOST, "has ended");
}

CASE(an_id_expires_only_while_no_rank_waits, HOST_ONLY | NO_COMM) {
    ferry_unique_id used, unused;
    ferry_comm *first, *second;
    ferry_config patient = {sizeof patient, .timeout_ms = 60000, .flags = FERRY_NONBLOCKING};
    setenv("FERRY_TIMEOUT", "1", true);
    OK(ferry_unique_id_create(&used, NULL));
    OK(ferry_comm_create_from_id(&first, 2, &used, 1, &patient));
    int threads = count_entries("/proc/self/task");
    OK(ferry_unique_id_create(&unused, NULL));
    while (count_entries("/proc/self/task") != threads)
        sleep_for(10 * MILLISECOND);
    FAILS(ferry_comm_create_from_id(&second, 1, &unused, 0, NULL), FERRY_PEER_LOST, "expires");
    OK(ferry_comm_create_from_id(&second, 2, &used, 0, &patient));
    OK(ferry_comm_destroy(first));
    OK(ferry_comm_destroy(second));
}

CASE(a_damaged_id_is_refused, HOST_ONLY | OWN_PROCESS) {
    ferry_unique_id id = shared_id(0), changed = {{0}};
    ferry_comm *made;
    FAILS(ferry_unique_id_create(NULL, NULL), FERRY_INVALID_ARGUMENT, "id is NULL");
    FAILS(ferry_comm_create_from_id(&made, 1, NULL, 0, NULL), FERRY_INVALID_ARGUMENT, "id is NULL");
    FAILS(ferry_comm_create_from_id(&made, 2, &id, 2, NULL), FERRY_INVALID_ARGUMENT, "rank is 2");
    FAILS(ferry_comm_create_from_id(&made, 1, &changed, 0, NULL), FERRY_INVALID_ARGUMENT,
          "not from ferry_unique_id_create");
    for (size_t at = 0; at < sizeof id; at++) {
        changed = id;
        changed.bytes[at] ^= 1;
        FAILS(ferry_comm_create_from_id(&made, size, &changed, rank, NULL), FERRY_INVALID_ARGUMENT,
              "not all of its 128 bytes were copied");
    }
    setenv("FERRY_INTERFACE", "none", true);
    FAILS(ferry_unique_id_create(&changed, NULL), FERRY_INVALID_ARGUMENT,
          "FERRY_INTERFACE is \"none\"");
    unsetenv("FERRY_INTERFACE");
    create_sum_and_destroy(&id);
}

enum { CHECKSUM_AT = 36, BUILD_ID_AT = 40 };

static ferry_unique_id forged(ferry_unique_id id, size_t at) {
    id.bytes[at] ^= 1;
    memset(id.bytes + CHECKSUM_AT, 0, sizeof(uint32_t));
    uint32_t checksum = crc32c(UINT32_MAX, id.bytes, sizeof id);
    memcpy(id.bytes + CHECKSUM_AT, &checksum, sizeof checksum);
    return id;
}

CASE(an_id_admits_no_other_build_and_no_other_token, HOST_ONLY) {
    ferry_unique_id id = shared_id(0), other = forged(id, BUILD_ID_AT);
    ferry_comm *made;
    FAILS(ferry_comm_create_from_id(&made, size, &other, rank, NULL), FERRY_MISMATCH,
          "made by another version of Ferry");
    size_t end_of_token = sizeof id - 1;
    while (!id.bytes[end_of_token])
        end_of_token--;
    other = forged(id, end_of_token);
    FAILS(ferry_comm_create_from_id(&made, size, &other, rank, NULL), FERRY_PEER_LOST, "unique id");
    create_sum_and_destroy(&id);
}

CASE(silent_connections_do_not_block_an_id, HOST_ONLY | ONE_HOST) {
    ferry_unique_id id = shared_id(0);
    const char *name = memmem(id.bytes, sizeof id, "ferry-", 6);
    int sockets[2 * MAX_UNAUTHENTICATED] = {0};
    for (size_t i = 0; i < COUNT_OF(sockets) && IS_LAST; i++)
        while ((sockets[i] = socket_connect(name, true)) < 0)
            sleep_for(MILLISECOND);
    create_sum_and_destroy(&id);
    for (size_t i = 0; i < COUNT_OF(sockets) && IS_LAST; i++)
        close(sockets[i]);
}

CASE(an_id_for_one_host_says_so_on_another, HOST_ONLY | SEVERAL_HOSTS) {
    if (rank == 0)
        setenv("FERRY_INTERFACE", "lo", true);
    ferry_unique_id id = shared_id(0);
    ferry_comm *made;
    if (IS_LAST)
        FAILS(ferry_comm_create_from_id(&made, size, &id, rank, NULL), FERRY_UNSUPPORTED,
              "made on another host");
    OK(ferry_barrier(comm, NULL));
}

CASE(the_variable_of_a_config_chooses_an_ids_interface, HOST_ONLY | SEVERAL_HOSTS) {
    ferry_config config = {sizeof config, .interface_variable = "NCCL_SOCKET_IFNAME"};
    ferry_unique_id id;
    ferry_comm *made;
    unsetenv("FERRY_INTERFACE");
    setenv("NCCL_SOCKET_IFNAME", "none", true);
    FAILS(ferry_unique_id_create(&id, &config), FERRY_INVALID_ARGUMENT,
          "NCCL_SOCKET_IFNAME is \"none\"");
    setenv("NCCL_SOCKET_IFNAME", "=lo", true);
    OK(ferry_unique_id_create(&id, &config));
    OK(ferry_broadcast(&id, &id, sizeof id, FERRY_UINT8, 0, comm, NULL));
    if (IS_LAST)
        FAILS(ferry_comm_create_from_id(&made, size, &id, rank, NULL), FERRY_UNSUPPORTED,
              "made on another host");
    setenv("NCCL_SOCKET_IFNAME", "^lo", true);
    OK(ferry_unique_id_create(&id, &config));
    OK(ferry_broadcast(&id, &id, sizeof id, FERRY_UINT8, 0, comm, NULL));
    create_sum_and_destroy(&id);
}
