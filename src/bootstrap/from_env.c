/* On one host, MASTER_ADDR, MASTER_PORT and the token only name a Unix socket. The port itself
 * always stays free, as torchrun's own store listens there.
 *
 * Two jobs on one port are kept apart by their tokens, and by their launchers' run ids, which are
 * part of the socket's name. If a job has neither, its root refuses ranks that may be another's. */
#include "bootstrap/from_env.h"

#include "base/settings.h"
#include "bootstrap/join.h"
#include "bootstrap/known_address.h"
#include "bootstrap/launcher.h"
#include "bootstrap/same_job.h"
#include "net/tcp.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* How long a rank that /proc no longer shows may take to close its socket. */
#define EXIT_DURATION (500 * MILLISECOND)
#define SAME_JOB                                                                                   \
    "use the same build of Ferry, with the same launcher, MASTER_ADDR, MASTER_PORT and "           \
    "FERRY_JOB_TOKEN"

#define refuse(format, ...)                                                                        \
    fail(FERRY_INVALID_ARGUMENT, "ferry_comm_create_from_env: " format, __VA_ARGS__)

struct env_rendezvous {
    struct rendezvous base;
    struct bootstrap_address address;
    union ip root_ip; /* none if the job is on one host */
    int claim;        /* see claim_rank */
};

/* ---- The variables ---- */

static ferry_result read_text(const char *name, const char **value) {
    *value = getenv(name);
    if (*value && **value)
        return FERRY_OK;
    return refuse("%s is not set; start the program with `ferry run -n N`", name);
}

static ferry_result read_number(const char *name, int lowest, int highest, int *value) {
    const char *text;
    uint64_t number;
    TRY(read_text(name, &text));
    if (!parse_number(text, &number) || number < (uint64_t)lowest || number > (uint64_t)highest)
        return refuse("%s is \"%.100s\"; it must be from %d to %d", name, text, lowest, highest);
    *value = (int)number;
    return FERRY_OK;
}

static ferry_result read_address(struct bootstrap_address *address) {
    const char *master, *token;
    int port;
    TRY(read_text("MASTER_ADDR", &master));
    TRY(read_number("MASTER_PORT", 0, UINT16_MAX, &port));
    TRY(ferry_setting(setting_name(SETTING_JOB_TOKEN), &token));
    *address = (struct bootstrap_address){0};
    snprintf(address->name, sizeof address->name, "ferry-%u-%d-%016" PRIx64, geteuid(), port,
             fingerprint(fingerprint(0, master), token));
    memcpy(address->token, token, strlen(token));
    return FERRY_OK;
}

static ferry_result read_root_ip(int size, const char *token, union ip *root_ip) {
    int local_size = size, master_port;
    *root_ip = IP_NONE;
    if (getenv("LOCAL_WORLD_SIZE"))
        TRY(read_number("LOCAL_WORLD_SIZE", 1, INT32_MAX, &local_size));
    if (local_size >= size)
        return FERRY_OK;
    if (!*token)
        return refuse("only %d of the %d ranks are on this host, so %s must be set, to the same "
                      "secret on every host",
                      local_size, size, setting_name(SETTING_JOB_TOKEN));
    const char *master, *setting;
    uint64_t port;
    TRY(read_text("MASTER_ADDR", &master));
    TRY(ferry_setting(setting_name(SETTING_MEETING_PORT), &setting));
    if (!parse_number(setting, &port) || !port) {
        TRY(read_number("MASTER_PORT", 0, UINT16_MAX - 1, &master_port));
        port = (uint64_t)master_port + 1;
    }
    *root_ip = ip_with_port(ip_resolve(master), (int)port);
    return ip_is_set(root_ip) ? FERRY_OK
                              : refuse("MASTER_ADDR is \"%.100s\", which names no host", master);
}

/* ---- Two jobs on one port ---- */

static ferry_result fail_duplicate(int rank) {
    return fail(FERRY_SYSTEM_ERROR,
                "another job is starting with the same MASTER_PORT, as two processes claim to be "
                "rank %d; give each job its own port or its own %s",
                rank, setting_name(SETTING_JOB_TOKEN));
}

static void release_claim(struct rendezvous *rendezvous) {
    socket_close_listener(&((struct env_rendezvous *)rendezvous)->claim);
}

/* During start-up each rank listens under a name of its own. A second process with the same rank
 * connects there, and both fail, as nothing says which of them belongs with the other ranks. The
 * caller's thread takes the claim, as background threads would not keep the order of the calls. */
static ferry_result claim_rank(struct env_rendezvous *env, int rank) {
    char name[SOCKET_NAME_BYTES];
    snprintf(name, sizeof name, "%.60s.%d", env->address.name, rank);
    if (socket_listen(name, &env->claim) == FERRY_OK)
        return FERRY_OK;
    int holder = errno == EADDRINUSE ? socket_connect(name, false) : -1;
    if (holder < 0)
        return FERRY_OK;
    bool is_own = socket_peer_pid(holder) == getpid();
    close(holder);
    return is_own ? refuse("an earlier call for rank %d has not finished; wait for it first", rank)
                  : fail_duplicate(rank);
}

/* A rank needs a descriptor to tell the others that it has too few. */
static void release_claim_if_short(struct env_rendezvous *env) {
    int spare = fcntl(env->claim, F_DUPFD_CLOEXEC, 0);
    if (spare < 0)
        socket_close_listener(&env->claim);
    socket_close(&spare);
}

static ferry_result check_claim(struct bootstrap *bootstrap) {
    int claim = ((struct env_rendezvous *)bootstrap->rendezvous)->claim;
    for (int tries = 0; tries < MAX_UNAUTHENTICATED && socket_is_readable(claim); tries++) {
        int duplicate = socket_accept(claim);
        bool is_foreign = duplicate >= 0 && socket_peer_pid(duplicate) != getpid();
        socket_close(&duplicate);
        if (is_foreign)
            return fail_duplicate(bootstrap->rank);
    }
    return FERRY_OK;
}

static ferry_result check_one_job(struct bootstrap *bootstrap) {
    for (int rank = 1; rank < bootstrap->size; rank++) {
        struct pollfd client = {acceptor_client(&bootstrap->root.acceptor, rank)->socket,
                                .events = POLLIN};
        int pid = socket_peer_pid(client.fd);
        ferry_result result =
            launcher_started_both(bootstrap->size, pid) ? FERRY_OK : check_same_job(rank, pid);
        /* /proc shows nothing of a rank that is dying. The next exchange names its death. */
        if (result != FERRY_OK && !socket_wait(&client, 1, clock_now() + EXIT_DURATION))
            return result;
    }
    return FERRY_OK;
}

/* The run id counts even with a token, as all jobs below one `ferry run` inherit the same token. */
static void tell_jobs_apart(struct env_rendezvous *env, int size) {
    char *name = env->address.name;
    uint64_t run = launcher_run_id(size);
    if (run)
        snprintf(name + strlen(name), SOCKET_NAME_BYTES - strlen(name), ":%016" PRIx64, run);
    if (!token_names_one_job(env->address.token))
        env->base.all_joined = check_one_job;
}

/* ---- Joining ---- */

static ferry_result take_own_address(const struct bootstrap *bootstrap, union ip *root_ip) {
    int port = ip_port(root_ip);
    TRY(bootstrap_choose_ip(bootstrap, IP_NONE, root_ip));
    *root_ip = ip_with_port(*root_ip, port);
    return FERRY_OK;
}

/* MASTER_ADDR may be an address that a router translates to this host's. */
static ferry_result listen_for_other_hosts(const struct bootstrap *bootstrap, union ip ip,
                                           int *listener) {
    ferry_result result = tcp_listen(&ip, listener);
    if (result == FERRY_OK || errno != EADDRNOTAVAIL)
        return result;
    TRY(take_own_address(bootstrap, &ip));
    return tcp_listen(&ip, listener);
}

static ferry_result serve(struct bootstrap *bootstrap, const union ip *root_ip) {
    int unix_listener, tcp_listener = -1;
    ferry_result result = listen_at_known_name(bootstrap->address.name, &unix_listener);
    TRY(result == FERRY_PENDING ? fail_duplicate(0) : result);
    if (!ip_is_set(root_ip) ||
        listen_for_other_hosts(bootstrap, *root_ip, &tcp_listener) == FERRY_OK)
        return join_as_root(bootstrap, unix_listener, tcp_listener);
    close(unix_listener);
    return fail(FERRY_SYSTEM_ERROR, "%s; %s chooses another", ferry_last_error(),
                setting_name(SETTING_MEETING_PORT));
}

static ferry_result join(struct bootstrap *bootstrap) {
    struct env_rendezvous *env = (struct env_rendezvous *)bootstrap->rendezvous;
    bootstrap->address = env->address;
    release_claim_if_short(env);
    /* A host's own name often resolves to loopback there, and to its real address elsewhere. */
    if (ip_is_loopback(&env->root_ip))
        TRY(take_own_address(bootstrap, &env->root_ip));
    if (bootstrap_is_root(bootstrap))
        return serve(bootstrap, &env->root_ip);
    ferry_result result = join_at_known_address(bootstrap, env->root_ip);
    bool found_no_root = result == FERRY_TIMEOUT && !bootstrap->exchanges;
    if (found_no_root && !ip_is_set(&env->root_ip))
        return fail(result, "%s, which must " SAME_JOB "; on several hosts, set LOCAL_WORLD_SIZE",
                    ferry_last_error());
    return result;
}

ferry_result rendezvous_from_env(struct rendezvous **rendezvous, int *rank, int *size) {
    struct bootstrap_address address;
    union ip root_ip;
    TRY(read_number("WORLD_SIZE", 1, FERRY_MAX_RANKS, size));
    TRY(read_number("RANK", 0, *size - 1, rank));
    TRY(read_address(&address));
    TRY(read_root_ip(*size, address.token, &root_ip));
    struct env_rendezvous *env = rendezvous_allocate(
        sizeof *env, (struct rendezvous){
                         join,
                         .last_check = check_claim,
                         .close = release_claim,
                         .token_advice = "; FERRY_JOB_TOKEN must be the same for all ranks",
                         .absence_advice = *rank ? NULL : "; every rank must " SAME_JOB,
                     });
    if (!env)
        return FERRY_SYSTEM_ERROR;
    env->address = address;
    env->root_ip = root_ip;
    env->claim = -1;
    if (!ip_is_set(&root_ip))
        tell_jobs_apart(env, *size);
    ferry_result result = claim_rank(env, *rank);
    if (result == FERRY_OK)
        *rendezvous = &env->base;
    else
        free(env);
    return result;
}
