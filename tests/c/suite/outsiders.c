/* Processes that connect to a job's socket during start-up get no arena, and hold nobody up. */
#include "bootstrap/join.h"
#include "comm/create.h"
#include "suite.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#define OWN_START (HOST_ONLY | NO_COMM | NEEDS_PEERS | ONE_HOST)
#define TOKEN "secret"

enum { ANOTHER_USER = 65534 };

static struct bootstrap_address job_address(void) {
    struct bootstrap_address address = {.token = TOKEN};
    setenv("FERRY_JOB_TOKEN", TOKEN, true);
    snprintf(address.name, sizeof address.name, "ferry-%u-1-%016" PRIx64, geteuid(),
             fingerprint(fingerprint(0, getenv("MASTER_ADDR")), TOKEN));
    return address;
}

static void start_and_sum(void) {
    OK(ferry_comm_create_from_env(&comm,
                                  &(ferry_config){sizeof(ferry_config), .timeout_ms = 30000}));
    struct buffer buffer = buffer_with_pattern(100, 0);
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, FERRY_UINT32, FERRY_SUM, comm, NULL));
    expect_sum(buffer, 0);
}

static pid_t fork_outsider(bool as_another_user) {
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid)
        return pid;
    CHECK(!as_another_user || setuid(ANOTHER_USER) == 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return 0;
}

static void expect_success(pid_t pid) {
    int status = -1;
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
}

static void end_outsider(pid_t pid) {
    int status;
    CHECK(kill(pid, SIGKILL) == 0 && waitpid(pid, &status, 0) == pid && status == SIGKILL);
}

/* Connects without the library's check of which user listens. */
static int connect_raw(const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path + 1, name, strlen(name));
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
    for (;; sleep_for(MILLISECOND)) {
        int connection = socket(AF_UNIX, SOCK_SEQPACKET, 0);
        CHECK(connection >= 0);
        if (connect(connection, (struct sockaddr *)&address, length) == 0)
            return connection;
        close(connection);
    }
}

/* Sends garbage of every length, and leaves some connections silent. Writes to `begun` once it has
 * sent every length. */
static void flood(const char *name, int begun) {
    int connections[200];
    char garbage[2048];
    for (uint64_t turn = 0;; turn++) {
        int *connection = &connections[turn % COUNT_OF(connections)], passed = -1;
        if (turn >= COUNT_OF(connections)) {
            socket_receive(*connection, garbage, sizeof garbage, &passed);
            CHECK(passed < 0 && !memmem(garbage, sizeof garbage, TOKEN, strlen(TOKEN)));
            close(*connection);
        }
        *connection = connect_raw(name);
        random_fill(garbage, sizeof garbage, turn);
        if (turn % 2)
            socket_send(*connection, garbage, turn / 2 % sizeof garbage, turn % 3 ? -1 : begun, 0);
        if (turn == 2 * sizeof garbage)
            CHECK(write(begun, "", 1) == 1);
    }
}

static void start_under_flood(bool as_another_user) {
    struct bootstrap_address address = job_address();
    int begun[2];
    pid_t outsider = 0;
    if (IS_LAST) {
        CHECK(pipe(begun) == 0);
        if (!(outsider = fork_outsider(as_another_user)))
            flood(address.name, begun[1]);
        CHECK(read(begun[0], &(char){0}, 1) == 1);
    }
    start_and_sum();
    if (IS_LAST)
        end_outsider(outsider);
}

CASE(a_flood_of_garbage_holds_nobody_up, OWN_START) {
    start_under_flood(false);
}

CASE(a_flood_does_not_use_up_the_descriptors, OWN_START) {
    if (rank == 0)
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){24, 24}) == 0);
    start_under_flood(false);
}

CASE(another_users_flood_holds_nobody_up, OWN_START | BY_NAME) {
    start_under_flood(true);
}

struct given_address {
    struct rendezvous base;
    struct bootstrap_address address;
};

static ferry_result join_at_given_address(struct bootstrap *bootstrap) {
    ferry_result result;
    bootstrap->address = ((struct given_address *)bootstrap->rendezvous)->address;
    while ((result = join_as_client(bootstrap, NULL)) == FERRY_PENDING)
        sleep_for(MILLISECOND);
    CHECK(result != FERRY_OK);
    return result;
}

static ferry_result join_as_last_rank(struct bootstrap_address address) {
    struct given_address *given =
        rendezvous_allocate(sizeof *given, (struct rendezvous){.join = join_at_given_address});
    struct creation *creation;
    CHECK(given);
    given->address = address;
    OK(creation_allocate(&given->base, &(ferry_config){0}, &creation));
    creation_set_members(creation, size - 1, size, NULL);
    return creation_run(creation, &(ferry_comm *){NULL});
}

CASE(a_wrong_token_gets_no_arena, OWN_START) {
    struct bootstrap_address address = job_address();
    address.token[0] ^= 1;
    if (IS_LAST)
        FAILS(join_as_last_rank(address), FERRY_PEER_LOST, "token");
    start_and_sum();
}

/* The test itself acts as rank 0, and asks the first connection to retry. */
CASE(a_rank_with_no_token_comes_again_when_told_to, OWN_START | BY_NAME) {
    char name[SOCKET_NAME_BYTES], message[4096];
    unsetenv("FERRY_JOB_TOKEN");
    snprintf(name, sizeof name, "ferry-%u-1-%016" PRIx64, geteuid(),
             fingerprint(fingerprint(0, getenv("MASTER_ADDR")), ""));
    if (rank == 0) {
        int listener;
        OK(socket_listen(name, &listener));
        CHECK(socket_wait(&(struct pollfd){listener, POLLIN, 0}, 1, ETERNITY));
        int client = accept(listener, NULL, NULL);
        ssize_t length = read(client, message, sizeof message);
        size_t result_at = round_up(TOKEN_BYTES, sizeof(int32_t)) + 3 * sizeof(int32_t);
        memcpy(message + result_at, &(int32_t){FERRY_PENDING}, sizeof(int32_t));
        close(listener);
        CHECK(length > 0 && socket_send(client, message, (size_t)length, -1, 0) &&
              close(client) == 0);
    }
    start_and_sum();
}

/* Another user is refused even with the token. The outsider relays a real rank's message over its
 * own connection. */
CASE(another_user_gets_no_arena, OWN_START | BY_NAME) {
    struct bootstrap_address address = job_address();
    if (IS_LAST) {
        struct bootstrap_address overheard = address;
        int listener;
        char message[4096];
        snprintf(overheard.name, sizeof overheard.name, "overheard-%d", getpid());
        OK(socket_listen(overheard.name, &listener));
        pid_t sender = fork_outsider(false);
        if (!sender)
            _exit((int)join_as_last_rank(overheard));
        CHECK(socket_wait(&(struct pollfd){listener, POLLIN, 0}, 1, ETERNITY));
        ssize_t length = read(accept(listener, NULL, NULL), message, sizeof message);
        CHECK(length > 0 && strcmp(message, TOKEN) == 0);
        end_outsider(sender);
        pid_t outsider = fork_outsider(true);
        if (!outsider) {
            int connection = connect_raw(address.name);
            socket_send(connection, message, (size_t)length, -1, 0);
            _exit(read(connection, message, sizeof message) > 0);
        }
        expect_success(outsider);
    }
    start_and_sum();
}

CASE(another_user_cannot_take_the_address, OWN_START | BY_NAME) {
    struct bootstrap_address address = job_address();
    pid_t outsider = rank == 0 ? fork_outsider(true) : -1;
    if (!outsider) {
        int listener;
        OK(socket_listen(address.name, &listener));
        while (socket_wait(&(struct pollfd){listener, POLLIN, 0}, 1, ETERNITY)) {
            int client = accept(listener, NULL, NULL);
            CHECK(read(client, &(char){0}, 1) <= 0);
            close(client);
        }
    }
    close(connect_raw(address.name));
    start_and_sum();
    if (rank == 0)
        end_outsider(outsider);
}

/* Not even the arena's own user can open it through /proc, or shrink it under the ranks. */
CASE(the_arena_cannot_be_opened_or_cut, HOST_ONLY) {
    struct stat status;
    int fd = comm->arena.fd;
    CHECK(fstat(fd, &status) == 0 && (status.st_mode & 0777) == 0);
    CHECK(ftruncate(fd, 0) != 0 && errno == EPERM);
}

CASE(two_jobs_may_share_a_port, OWN_START | THREE_OR_MORE) {
    bool second = rank >= 2;
    setenv("FERRY_JOB_TOKEN", second ? "second" : "first", true);
    set_number("WORLD_SIZE", size = second ? size - 2 : 2);
    set_number("RANK", rank -= second ? 2 : 0);
    sleep_for(rank ? 100 * MILLISECOND : 0);
    start_and_sum();
}
