#include "bootstrap/root.h"

#include "base/build_id.h"
#include "bootstrap/failure.h"
#include "bootstrap/payload.h"
#include "net/tcp.h"
#include "wait/wait.h"

/* Shorter than FAILURE_LINGER, so that the root too reports a death within a second. */
#define DEATH_LINGER (SECOND / 2)

struct exchange {
    struct bootstrap *bootstrap;
    struct payload payload;
};

static struct ranks clients_of(const struct bootstrap *bootstrap) {
    return without_rank(bootstrap->members, bootstrap->rank);
}

static struct conn *conn_of(struct bootstrap *bootstrap, int rank) {
    return acceptor_client(&bootstrap->root.acceptor, rank);
}

static bool has_failed(const struct bootstrap *bootstrap) {
    return bootstrap->error.result != FERRY_OK;
}

void root_listen(struct bootstrap *bootstrap, int unix_listener, int tcp_listener) {
    acceptor_open(&bootstrap->root.acceptor, bootstrap->size, unix_listener, tcp_listener);
    bootstrap->root.next_poll = clock_now() + MILLISECOND;
    bootstrap->root.missing = clients_of(bootstrap);
}

/* ---- Failures ---- */

static void send_failure_and_close(const struct bootstrap *bootstrap, struct conn *conn) {
    struct bootstrap_message message;
    message_init(&message, bootstrap->address.token, error_restore(&bootstrap->error));
    if (conn->socket >= 0)
        conn_send(*conn, &message, -1, 0);
    conn_close(conn);
}

/* If `result` is the first failure, keeps it and sends it to the clients that have joined. */
static void spread_failure(struct bootstrap *bootstrap, ferry_result result) {
    if (!error_save(&bootstrap->error, result))
        return;
    if (bootstrap->rendezvous->root_failed && acceptor_is_listening(&bootstrap->root.acceptor))
        bootstrap->rendezvous->root_failed(bootstrap);
    struct ranks clients = clients_of(bootstrap);
    FOR_EACH_RANK (rank, clients)
        send_failure_and_close(bootstrap, conn_of(bootstrap, rank));
}

static void poll_for_failures(struct bootstrap *bootstrap) {
    struct ranks missing = bootstrap->root.missing, gone = {0};
    ferry_result result = bootstrap_poll(bootstrap, missing, &gone);
    if (result == FERRY_OK && bootstrap->rendezvous->poll && !bootstrap->exchanges)
        result = bootstrap->rendezvous->poll(bootstrap, missing, &gone);
    spread_failure(bootstrap, result);
    bootstrap->root.missing = ranks_minus(missing, gone);
}

/* ---- New clients ---- */

bool root_awaits(const struct bootstrap *bootstrap, int rank) {
    return rank >= 0 && rank < bootstrap->size && has_rank(&bootstrap->root.missing, rank);
}

static ferry_result check_hello(const struct bootstrap *bootstrap,
                                const struct bootstrap_message *hello) {
    int client = global_rank(bootstrap->rank_map, hello->rank),
        root = global_rank(bootstrap->rank_map, bootstrap->rank);
    if (hello->build_id != build_id)
        return fail(FERRY_MISMATCH,
                    "rank %d runs another version of Ferry than rank %d: their builds are %u and "
                    "%u; install one built from the same sources for all ranks",
                    client, root, hello->build_id, build_id);
    /* For a whole job, the error about the size says more than two lists of ranks would. */
    if (hello->result == FERRY_OK &&
        (hello->size == bootstrap->size || bootstrap->rank_map->is_part) &&
        !member_list_matches(&hello->members, bootstrap->rank_map))
        return fail(FERRY_MISMATCH, "rank %d gives the group's members as %.*s, but rank %d as %s",
                    hello->members.own, (int)sizeof hello->members.text, hello->members.text, root,
                    member_list_of(bootstrap->rank_map, bootstrap->rank).text);
    if (hello->size != bootstrap->size || hello->rank < 0 || hello->rank >= bootstrap->size)
        return fail(FERRY_MISMATCH, "rank %d gives the size as %d, but rank %d as %d", client,
                    hello->size, root, bootstrap->size);
    if (!root_awaits(bootstrap, hello->rank))
        return fail(FERRY_MISMATCH, "two processes claim to be rank %d", client);
    return message_result(hello);
}

static void take_entry(struct payload payload, int rank, const struct bootstrap_message *message) {
    if (payload.entries)
        memcpy(payload_entry(payload, rank), message->body, payload.entry_bytes);
}

static void on_new_client(void *context, struct conn conn, const struct bootstrap_message *hello) {
    const struct exchange *exchange = context;
    struct bootstrap *bootstrap = exchange->bootstrap;
    if (bootstrap->rendezvous->is_early && bootstrap->rendezvous->is_early(bootstrap, hello)) {
        acceptor_ask_to_retry(&conn);
        return;
    }
    spread_failure(bootstrap, check_hello(bootstrap, hello));
    if (root_awaits(bootstrap, hello->rank))
        remove_rank(&bootstrap->root.missing, hello->rank);
    if (has_failed(bootstrap)) {
        send_failure_and_close(bootstrap, &conn);
        return;
    }
    take_entry(exchange->payload, hello->rank, hello);
    if (conn.tls)
        tcp_endure(conn.socket, bootstrap->timeout);
    *conn_of(bootstrap, hello->rank) = conn;
}

/* ---- Exchanges ---- */

static ferry_result take_message(const struct exchange *exchange, int rank,
                                 const struct bootstrap_message *message) {
    struct bootstrap *bootstrap = exchange->bootstrap;
    struct ranks missing = bootstrap->root.missing;
    if (!message)
        return bootstrap_fail_disconnected(bootstrap, rank);
    if (message->result == FERRY_PENDING)
        return bootstrap_fail_timed_out(bootstrap,
                                        any_rank(missing) ? missing : only_rank(bootstrap->rank));
    TRY(message_result(message));
    take_entry(exchange->payload, rank, message);
    return FERRY_OK;
}

static void on_message(void *context, int rank, const struct bootstrap_message *message) {
    const struct exchange *exchange = context;
    spread_failure(exchange->bootstrap, take_message(exchange, rank, message));
    remove_rank(&exchange->bootstrap->root.missing, rank);
}

static void serve_until(struct bootstrap *bootstrap, int64_t deadline, struct payload payload) {
    struct exchange exchange = {bootstrap, payload};
    struct tls_key key = bootstrap_key(bootstrap);
    ferry_result result =
        acceptor_poll(&bootstrap->root.acceptor, &key, deadline,
                      (struct acceptor_handlers){on_new_client, on_message, &exchange, NULL});
    if (result == FERRY_OK)
        return;
    spread_failure(bootstrap, bootstrap_blame_self(bootstrap, result));
    bootstrap->root.missing = (struct ranks){0};
}

/* After a failure in the first exchange, the root stays a little, to tell clients that are late. */
static void gather(struct bootstrap *bootstrap, struct payload payload) {
    int64_t began = clock_now(), deadline = bootstrap->deadline;
    while (any_rank(bootstrap->root.missing) &&
           (!has_failed(bootstrap) || acceptor_is_listening(&bootstrap->root.acceptor))) {
        int64_t now = clock_now();
        if (has_failed(bootstrap)) {
            bool is_death = bootstrap->error.result == FERRY_PEER_LOST;
            deadline = MIN(deadline, now + (is_death ? DEATH_LINGER : FAILURE_LINGER));
        }
        if (now >= deadline) {
            spread_failure(bootstrap, bootstrap_fail_timed_out(bootstrap, bootstrap->root.missing));
            return;
        }
        serve_until(bootstrap, MIN(deadline, bootstrap->root.next_poll), payload);
        if (!any_rank(bootstrap->root.missing) || clock_now() < bootstrap->root.next_poll)
            continue;
        poll_for_failures(bootstrap);
        /* Poll often at first: a remote rank may be waiting for the root to open a TCP listener. */
        bootstrap->root.next_poll =
            clock_now() + CLAMP((now - began) / 4, MILLISECOND, WATCHDOG_INTERVAL);
    }
}

static void reply(struct bootstrap *bootstrap, struct payload payload) {
    struct ranks clients = clients_of(bootstrap);
    size_t offset = 0;
    do {
        struct bootstrap_message message;
        message_init(&message, bootstrap->address.token, FERRY_OK);
        if (payload.entries)
            memcpy(message.body, (char *)payload.entries + offset,
                   payload_bytes_from(payload, bootstrap->size, offset));
        int fd = payload.fd && !offset ? *payload.fd : -1;
        FOR_EACH_RANK (rank, clients)
            if (!has_failed(bootstrap) &&
                !conn_send(*conn_of(bootstrap, rank), &message, fd, clock_now() + SEND_TIMEOUT))
                spread_failure(bootstrap,
                               fail(FERRY_TIMEOUT, "rank %d stopped listening during start-up",
                                    global_rank(bootstrap->rank_map, rank)));
        offset += sizeof message.body;
    } while (payload_bytes_from(payload, bootstrap->size, offset));
}

void root_exchange(struct bootstrap *bootstrap, ferry_result own, struct payload payload) {
    const struct rendezvous *rendezvous = bootstrap->rendezvous;
    spread_failure(bootstrap, own);
    gather(bootstrap, payload);
    if (!bootstrap->exchanges) {
        acceptor_stop_listening(&bootstrap->root.acceptor);
        if (!has_failed(bootstrap) && rendezvous->all_joined)
            spread_failure(bootstrap,
                           bootstrap_blame_self(bootstrap, rendezvous->all_joined(bootstrap)));
    }
    reply(bootstrap, payload);
    bootstrap->root.missing = clients_of(bootstrap);
}

void root_check(struct bootstrap *bootstrap) {
    serve_until(bootstrap, 0, (struct payload){0});
}
