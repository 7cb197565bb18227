/* A communicator from a launcher's variables. On one host, MASTER_ADDR, MASTER_PORT and the token
 * only name a socket. The port itself always stays free, as torchrun's own store listens there.
 *
 * Jobs on one port are kept apart by their tokens, and by their launchers' runs, which end the
 * socket's name. With neither, rank 0 refuses ranks that may be another job's. */
#include "base/text.h"
#include "bootstrap/launcher.h"
#include "bootstrap/same_job.h"
#include "comm/create.h"
#include "net/tcp.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Reading the list of all sockets is slow on a busy host. */
#define SEARCH_INTERVAL (200 * MILLISECOND)
#define TIME_TO_END (500 * MILLISECOND)
#define RUN_ENDING "-run"
#define SAME_JOB                                                                                   \
    "use the same build of Ferry, with the same launcher, MASTER_ADDR, MASTER_PORT and "           \
    "FERRY_JOB_TOKEN"

struct env_start {
    struct start start;
    int claim; /* see claim_rank */
};

static const struct call call = {.name = "comm_create_from_env"};

static ferry_result read_text(const char *name, const char **value) {
    *value = getenv(name);
    if (*value && **value)
        return FERRY_OK;
    return refuse(&call, "%s is not set; start the program with `ferry run -n N`", name);
}

static ferry_result read_number(const char *name, int lowest, int highest, int *value) {
    const char *text;
    uint64_t number;
    TRY(read_text(name, &text));
    if (!parse_number(text, &number) || number < (uint64_t)lowest || number > (uint64_t)highest)
        return refuse(&call, "%s is \"%.100s\"; it must be from %d to %d", name, text, lowest,
                      highest);
    *value = (int)number;
    return FERRY_OK;
}

static ferry_result read_address(struct address *address) {
    const char *master, *token;
    int port;
    TRY(read_text("MASTER_ADDR", &master));
    TRY(read_number("MASTER_PORT", 0, UINT16_MAX, &port));
    TRY(ferry_setting(setting_name(SETTING_JOB_TOKEN), &token));
    *address = (struct address){0};
    snprintf(address->name, sizeof address->name, "ferry-%u-%d-%016" PRIx64, geteuid(), port,
             fingerprint(fingerprint(0, master), token));
    memcpy(address->token, token, strlen(token));
    return FERRY_OK;
}

/* Leaves none if the job is on one host. */
static ferry_result read_door(int size, const struct address *address, union ip *door) {
    int here = size, master_port;
    if (getenv("LOCAL_WORLD_SIZE"))
        TRY(read_number("LOCAL_WORLD_SIZE", 1, INT32_MAX, &here));
    if (here >= size)
        return FERRY_OK;
    if (!*address->token)
        return refuse(&call,
                      "only %d of the %d ranks are on this host, so %s must be set, to the same "
                      "secret on every host",
                      here, size, setting_name(SETTING_JOB_TOKEN));
    const char *master, *setting;
    uint64_t port;
    TRY(read_text("MASTER_ADDR", &master));
    TRY(ferry_setting(setting_name(SETTING_MEETING_PORT), &setting));
    if (!parse_number(setting, &port) || !port) {
        TRY(read_number("MASTER_PORT", 0, UINT16_MAX - 1, &master_port));
        port = (uint64_t)master_port + 1;
    }
    *door = ip_with_port(ip_resolve(master), (int)port);
    return ip_is_set(door)
               ? FERRY_OK
               : refuse(&call, "MASTER_ADDR is \"%.100s\", which names no host", master);
}

/* ---- Two jobs on one port ---- */

static ferry_result fail_duplicate(int rank) {
    return fail(FERRY_SYSTEM_ERROR,
                "another job is starting with the same MASTER_PORT, as two processes claim to be "
                "rank %d; give each job its own port or its own %s",
                rank, setting_name(SETTING_JOB_TOKEN));
}

/* A shutdown frees no name, but it also holds in a child that was forked meanwhile. */
static void release_claim(int *claim) {
    if (*claim >= 0)
        shutdown(*claim, SHUT_RDWR);
    socket_hang_up(claim);
}

/* During start-up each rank listens at a name of its own. A second process with that rank connects
 * there, and then both fail, as nothing says which of them belongs with the other ranks. */
static ferry_result claim_rank(const struct address *address, int rank, int *claim) {
    char name[SOCKET_NAME_BYTES];
    snprintf(name, sizeof name, "%.60s.%d", address->name, rank);
    if (socket_listen(name, claim) == FERRY_OK) {
        /* A rank's last descriptor must serve to tell the others that it has too few. */
        int spare = fcntl(*claim, F_DUPFD_CLOEXEC, 0);
        if (spare < 0)
            release_claim(claim);
        socket_hang_up(&spare);
        return FERRY_OK;
    }
    int holder = errno == EADDRINUSE ? socket_connect(name, false) : -1;
    if (holder < 0)
        return FERRY_OK;
    close(holder);
    return fail_duplicate(rank);
}

static ferry_result check_claim(struct start *start) {
    int claim = ((struct env_start *)start)->claim;
    for (int callers = 0; callers < MOST_STRANGERS && socket_is_readable(claim); callers++) {
        int duplicate = socket_accept(claim);
        if (duplicate >= 0) {
            close(duplicate);
            return fail_duplicate(start->meeting.rank);
        }
    }
    return FERRY_OK;
}

static ferry_result check_one_job(struct meeting *meeting) {
    for (int rank = 1; rank < meeting->size; rank++) {
        struct pollfd peer = meeting->hall.sockets[rank];
        int pid = socket_peer_pid(peer.fd);
        ferry_result result =
            launcher_started_both(meeting->size, pid) ? FERRY_OK : check_same_job(rank, pid);
        /* /proc shows nothing of a rank that is ending. The next round names its death. */
        if (result != FERRY_OK && !socket_wait(&peer, 1, clock_now() + TIME_TO_END))
            return result;
    }
    return FERRY_OK;
}

/* The run counts beside a token too, as all jobs below one `ferry run` inherit the same. */
static void tell_jobs_apart(struct meeting *meeting) {
    char *name = meeting->address.name;
    uint64_t run = launcher_run_id(meeting->size);
    if (run)
        snprintf(name + strlen(name), SOCKET_NAME_BYTES - strlen(name), RUN_ENDING "%016" PRIx64,
                 run);
    if (!token_names_one_job(meeting->address.token))
        meeting->all_came = check_one_job;
}

/* ---- Meeting ---- */

/* Anyone can take a name that can be foreseen. Rank 0 then adds a random ending to it. */
static ferry_result listen_at(const char *name, int *listener) {
    ferry_result result = socket_listen(name, listener);
    if (result == FERRY_OK || errno != EADDRINUSE)
        return result;
    int occupant = socket_connect(name, true);
    if (occupant >= 0) {
        close(occupant);
        return fail_duplicate(0);
    }
    char ending[TOKEN_BYTES], other_name[SOCKET_NAME_BYTES];
    TRY(random_token(ending));
    snprintf(other_name, sizeof other_name, "%.60s-%s", name, ending);
    return socket_listen(other_name, listener);
}

static ferry_result join_under_any_ending(struct start *start) {
    struct address *address = &start->meeting.address, usual = *address;
    char prefix[SOCKET_NAME_BYTES];
    snprintf(prefix, sizeof prefix, "%.60s-", usual.name);
    ferry_result result = FERRY_PENDING;
    FILE *list = socket_list_open();
    if (!list)
        return result;
    start->meeting.address_is_a_guess = true;
    while (result == FERRY_PENDING && socket_list_next(list, prefix, address->name))
        if (!strstr(address->name + strlen(usual.name), RUN_ENDING))
            result = start_join(start, NULL);
    start->meeting.address_is_a_guess = false;
    fclose(list);
    *address = usual;
    return result;
}

/* MASTER_ADDR may resolve to another address here than on the other hosts. */
static ferry_result chair(struct start *start, const union ip *door) {
    int listener, door_listener = -1;
    TRY(listen_at(start->meeting.address.name, &listener));
    union ip everywhere = ip_with_port(ip_resolve(NULL), ip_port(door));
    if (!ip_is_set(door) || tcp_listen(&everywhere, &door_listener) == FERRY_OK)
        return start_chair(start, listener, door_listener);
    close(listener);
    return fail(FERRY_SYSTEM_ERROR, "%s; %s chooses another", ferry_last_error(),
                setting_name(SETTING_MEETING_PORT));
}

static ferry_result explain(const struct start *start, const union ip *door, ferry_result result) {
    if (result == FERRY_TIMEOUT && ip_is_set(door))
        return fail(result, "%s at %s, port %d (%s)", ferry_last_error(), ip_text(door).string,
                    ip_port(door), strerror(start->meeting.absence));
    if (result == FERRY_TIMEOUT)
        return fail(result, "%s, which must " SAME_JOB "; on several hosts, set LOCAL_WORLD_SIZE",
                    ferry_last_error());
    return result;
}

static ferry_result join(struct start *start, const union ip *door) {
    for (int64_t next_search = clock_now() + SEARCH_INTERVAL;;) {
        ferry_result result = start_join(start, NULL);
        if (result == FERRY_PENDING && clock_now() >= next_search) {
            result = join_under_any_ending(start);
            next_search = clock_now() + SEARCH_INTERVAL;
        }
        if (result == FERRY_PENDING && ip_is_set(door))
            result = start_join(start, door);
        if (result != FERRY_PENDING)
            return result;
        TRY(explain(start, door, start_pause(start)));
    }
}

ferry_result ferry_comm_create_from_env(ferry_comm **comm, const ferry_config *config) {
    if (!comm)
        return refuse(&call, "%s is NULL", "comm");
    *comm = NULL;
    int size, rank;
    struct address address;
    TRY(check_config(call.name, config));
    TRY(read_number("WORLD_SIZE", 1, FERRY_MAX_RANKS, &size));
    TRY(read_number("RANK", 0, size - 1, &rank));
    TRY(read_address(&address));
    union ip door = {.v6 = {0}};
    TRY(read_door(size, &address, &door));
    struct env_start own;
    struct start *start = &own.start;
    start_begin(start, rank, size, config);
    start->last_check = check_claim;
    start->meeting.address = address;
    start->meeting.token_advice = "; FERRY_JOB_TOKEN must be the same for all ranks";
    if (rank == 0)
        start->meeting.absence_advice = "; every rank must " SAME_JOB;
    if (!ip_is_set(&door))
        tell_jobs_apart(&start->meeting);
    ferry_result result = claim_rank(&start->meeting.address, rank, &own.claim);
    if (result == FERRY_OK)
        result = rank ? join(start, &door) : chair(start, &door);
    release_claim(&own.claim);
    return start_end(start, result, comm);
}
