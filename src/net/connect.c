/* Connects each pair of ranks on different hosts with a control channel and a data connection. The
 * higher rank connects, and sends a hello with the token. A connection with no valid hello is
 * dropped at once, so it holds no resources. */
#include "base/random.h"
#include "base/settings.h"
#include "base/thread.h"
#include "net/socket.h"
#include "net/state.h"
#include "net/tcp.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

/* The ranks have just talked in the bootstrap, so a longer wait means that they cannot reach each
 * other. */
#define UNREACHABLE_TIMEOUT (15 * SECOND)
#define RETRY_DELAY (50 * MILLISECOND)
/* The limit keeps a flood of connections from delaying the rank's own attempts. */
enum { MAX_ACCEPTS_PER_POLL = 64 };

struct hello {
    char token[TOKEN_BYTES];
    char padding[3];
    int32_t rank;
};

_Static_assert(sizeof(struct hello) == FABRIC_HELLO_BYTES, "both connections use one hello");

struct attempt {
    int socket;
    bool has_sent_hello;
    int64_t retry_at;
};

struct connector {
    struct net *net;
    const struct net_peers *peers;
    struct hello hello;
    struct ranks without_control, without_data;
    struct attempt *attempts; /* by rank */
    char last_error[128];
};

static void retry_later(struct connector *connector, int peer, const char *reason) {
    snprintf(connector->last_error, sizeof connector->last_error, ": %.100s", reason);
    connector->attempts[peer].retry_at = clock_now() + RETRY_DELAY;
}

static bool is_expected(const struct connector *connector, const struct hello *hello,
                        const struct ranks *missing) {
    return tokens_match(hello->token, connector->hello.token) &&
           hello->rank > connector->hello.rank && hello->rank < FERRY_MAX_RANKS &&
           has_rank(missing, hello->rank);
}

/* ---- Control channels ---- */

static void keep_control(struct connector *connector, int peer, int *socket) {
    control_open(&connector->net->of_rank[peer]->control, *socket);
    remove_rank(&connector->without_control, peer);
    *socket = -1;
}

static void accept_control(struct connector *connector) {
    for (int accepts = 0; accepts < MAX_ACCEPTS_PER_POLL; accepts++) {
        struct hello hello;
        int socket = tcp_accept(connector->net->listener, 1);
        if (socket < 0)
            return;
        if (socket_receive(socket, &hello, sizeof hello, NULL) &&
            is_expected(connector, &hello, &connector->without_control) &&
            socket_send(socket, "", 1, -1, 0))
            keep_control(connector, hello.rank, &socket);
        socket_close(&socket);
    }
}

static void connect_control(struct connector *connector, int peer) {
    struct attempt *attempt = &connector->attempts[peer];
    if (attempt->socket < 0) {
        attempt->socket = tcp_connect(&connector->peers->addresses[peer].control, 1);
        attempt->has_sent_hello = false;
    }
    if (attempt->socket >= 0 && !attempt->has_sent_hello)
        attempt->has_sent_hello =
            socket_send(attempt->socket, &connector->hello, sizeof connector->hello, -1, 0);
    if (attempt->has_sent_hello && socket_receive(attempt->socket, &(char){0}, 1, NULL)) {
        keep_control(connector, peer, &attempt->socket);
    } else if (errno != EAGAIN) {
        retry_later(connector, peer, errno ? strerror(errno) : "it hung up");
        socket_close(&attempt->socket);
    }
}

/* ---- Data connections ---- */

static ferry_result accept_data(struct connector *connector) {
    struct fabric *fabric = &connector->net->fabric;
    struct fabric_request request;
    for (int accepts = 0; accepts < MAX_ACCEPTS_PER_POLL && fabric_next_request(fabric, &request);
         accepts++) {
        struct hello hello;
        memcpy(&hello, request.hello, sizeof hello);
        struct data_conn *conn = is_expected(connector, &hello, &connector->without_data)
                                     ? &connector->net->of_rank[hello.rank]->data
                                     : NULL;
        if (conn && !conn->endpoint)
            TRY(fabric_accept(fabric, &request, conn, &conn->endpoint));
        else
            fabric_reject(fabric, &request);
    }
    return FERRY_OK;
}

static void connect_data(struct connector *connector, int peer) {
    struct data_conn *conn = &connector->net->of_rank[peer]->data;
    if (conn->endpoint || fabric_connect(conn->fabric, &connector->peers->addresses[peer].data,
                                         &connector->hello, conn, &conn->endpoint) == FERRY_OK)
        return;
    retry_later(connector, peer, ferry_last_error());
    fabric_disconnect(&conn->endpoint);
}

/* Reads all events before it closes the failed endpoints, as a later event may still refer to
 * one. */
static void poll_data_events(struct connector *connector) {
    struct ranks failed = {0};
    for (struct fabric_event event; fabric_next_event(&connector->net->fabric, &event);) {
        const struct data_conn *conn = event.owner;
        if (event.failure) {
            retry_later(connector, conn->peer, event.failure);
            add_rank(&failed, conn->peer);
        }
        remove_rank(&connector->without_data, conn->peer);
    }
    FOR_EACH_RANK (peer, failed) {
        fabric_disconnect(&connector->net->of_rank[peer]->data.endpoint);
        add_rank(&connector->without_data, peer);
    }
}

/* ---- Both kinds ---- */

/* Fails if the process has no file descriptor left, which a provider would not report. */
static ferry_result check_descriptors(void) {
    int spare = eventfd(0, EFD_CLOEXEC);
    if (spare < 0)
        return fail(
            FERRY_SYSTEM_ERROR,
            "too many open files: each rank on another host takes two, so raise `ulimit -n`");
    socket_close(&spare);
    return FERRY_OK;
}

static ferry_result advance(struct connector *connector) {
    int64_t now = clock_now();
    for (int peer = 0; peer < connector->hello.rank; peer++) {
        if (now < connector->attempts[peer].retry_at)
            continue;
        if (has_rank(&connector->without_control, peer))
            connect_control(connector, peer);
        if (has_rank(&connector->without_data, peer))
            connect_data(connector, peer);
    }
    TRY(check_descriptors());
    accept_control(connector);
    TRY(accept_data(connector));
    poll_data_events(connector);
    return FERRY_OK;
}

static ferry_result fail_unreachable(const struct connector *connector, int peer) {
    const struct net_peers *peers = connector->peers;
    return fail(FERRY_SYSTEM_ERROR,
                "no connection came about between %s and rank %d at %s%s; look for a firewall, or "
                "set %s",
                ip_text(&connector->net->ip).string, global_rank(peers->rank_map, peer),
                ip_text(&peers->addresses[peer].control).string, connector->last_error,
                setting_name(SETTING_INTERFACE));
}

/* Returns a lower rank that this one cannot reach, or -1. Ranks that may only be stopped do not
 * count: the kernel of a lower one accepts the hello, and a higher one does not connect. */
static int first_unreachable(const struct connector *connector, struct ranks missing) {
    FOR_EACH_RANK (peer, missing)
        if (peer < connector->hello.rank && !(has_rank(&connector->without_control, peer) &&
                                              connector->attempts[peer].has_sent_hello))
            return peer;
    return -1;
}

static ferry_result connect_all(struct connector *connector) {
    const struct net_peers *peers = connector->peers;
    for (int64_t waited = 0;; waited += nap_and_count(waited)) {
        TRY(advance(connector));
        struct ranks missing = ranks_or(connector->without_control, connector->without_data);
        if (!any_rank(missing))
            return FERRY_OK;
        TRY(peers->poll(peers->context, missing));
        int unreachable = waited > UNREACHABLE_TIMEOUT ? first_unreachable(connector, missing) : -1;
        if (unreachable >= 0 || clock_now() > peers->deadline)
            return fail_unreachable(connector,
                                    unreachable >= 0 ? unreachable : lowest_rank(missing));
    }
}

ferry_result net_connect_peers(struct net *net, const struct net_peers *peers) {
    int size = net->arena->size;
    struct connector connector = {net, peers, .hello.rank = net->arena->rank,
                                  .attempts = calloc((size_t)size, sizeof *connector.attempts)};
    if (!connector.attempts)
        return fail_system("cannot allocate the connections to other hosts");
    memcpy(connector.hello.token, peers->token, TOKEN_BYTES);
    connector.without_control = connector.without_data = net->arena->topology.elsewhere;
    for (int peer = 0; peer < size; peer++)
        connector.attempts[peer].socket = -1;
    ferry_result result = connect_all(&connector);
    for (int peer = 0; peer < size; peer++)
        socket_close(&connector.attempts[peer].socket);
    free(connector.attempts);
    return result;
}
