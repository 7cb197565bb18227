/* Connects every two ranks on different hosts, with a lifeline and a link. The higher rank calls,
 * and greets with the token. Whoever does not is dropped, and costs nothing but the look. */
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

/* The ranks have only just met, so a longer wait means that they cannot reach each other. */
#define PATIENCE (15 * SECOND)
#define PAUSE_BEFORE_REDIAL (50 * MILLISECOND)
/* A flood must not keep a rank from its own calls. */
enum { MOST_CALLERS_AT_ONCE = 64 };

struct greeting {
    char token[TOKEN_BYTES];
    char padding[3];
    int32_t rank;
};

_Static_assert(sizeof(struct greeting) == FABRIC_GREETING_BYTES, "one greeting serves both");

struct call {
    int socket;
    bool has_greeted;
    int64_t next_dial;
};

struct mesh {
    struct net *net;
    const struct net_peers *peers;
    struct greeting greeting;
    struct ranks without_lifeline, without_link;
    struct call *calls; /* by rank */
    char trouble[128];
};

static void note_trouble(struct mesh *mesh, int peer, const char *reason) {
    snprintf(mesh->trouble, sizeof mesh->trouble, ": %.100s", reason);
    mesh->calls[peer].next_dial = clock_now() + PAUSE_BEFORE_REDIAL;
}

static bool is_expected(const struct mesh *mesh, const struct greeting *greeting,
                        const struct ranks *missing) {
    return tokens_match(greeting->token, mesh->greeting.token) &&
           greeting->rank > mesh->greeting.rank && greeting->rank < FERRY_MAX_RANKS &&
           has_rank(missing, greeting->rank);
}

/* ---- Lifelines ---- */

static void keep_lifeline(struct mesh *mesh, int peer, int *socket) {
    lifeline_open(&mesh->net->of_rank[peer]->lifeline, *socket);
    remove_rank(&mesh->without_lifeline, peer);
    *socket = -1;
}

static void answer_lifelines(struct mesh *mesh) {
    for (int callers = 0; callers < MOST_CALLERS_AT_ONCE; callers++) {
        struct greeting greeting;
        int socket = tcp_accept(mesh->net->listener, 1);
        if (socket < 0)
            return;
        if (socket_receive(socket, &greeting, sizeof greeting, NULL) &&
            is_expected(mesh, &greeting, &mesh->without_lifeline) &&
            socket_send(socket, "", 1, -1, 0))
            keep_lifeline(mesh, greeting.rank, &socket);
        socket_close(&socket);
    }
}

static void call_lifeline(struct mesh *mesh, int peer) {
    struct call *call = &mesh->calls[peer];
    if (call->socket < 0) {
        call->socket = tcp_connect(&mesh->peers->addresses[peer].control, 1);
        call->has_greeted = false;
    }
    if (call->socket >= 0 && !call->has_greeted)
        call->has_greeted =
            socket_send(call->socket, &mesh->greeting, sizeof mesh->greeting, -1, 0);
    if (call->has_greeted && socket_receive(call->socket, &(char){0}, 1, NULL)) {
        keep_lifeline(mesh, peer, &call->socket);
    } else if (errno != EAGAIN) {
        note_trouble(mesh, peer, errno ? strerror(errno) : "it hung up");
        socket_close(&call->socket);
    }
}

/* ---- Links ---- */

static ferry_result answer_links(struct mesh *mesh) {
    struct fabric *fabric = &mesh->net->fabric;
    struct fabric_request request;
    for (int callers = 0; callers < MOST_CALLERS_AT_ONCE && fabric_next_request(fabric, &request);
         callers++) {
        struct greeting greeting;
        memcpy(&greeting, request.greeting, sizeof greeting);
        struct link *link = is_expected(mesh, &greeting, &mesh->without_link)
                                ? &mesh->net->of_rank[greeting.rank]->link
                                : NULL;
        if (link && !link->endpoint)
            TRY(fabric_accept(fabric, &request, link, &link->endpoint));
        else
            fabric_reject(fabric, &request);
    }
    return FERRY_OK;
}

static void call_link(struct mesh *mesh, int peer) {
    struct link *link = &mesh->net->of_rank[peer]->link;
    if (link->endpoint || fabric_connect(link->fabric, &mesh->peers->addresses[peer].data,
                                         &mesh->greeting, link, &link->endpoint) == FERRY_OK)
        return;
    note_trouble(mesh, peer, ferry_last_error());
    fabric_disconnect(&link->endpoint);
}

/* An endpoint is closed only once no event can still refer to it. */
static void follow_links(struct mesh *mesh) {
    struct ranks failed = {0};
    for (struct fabric_event event; fabric_next_event(&mesh->net->fabric, &event);) {
        const struct link *link = event.owner;
        if (event.failure) {
            note_trouble(mesh, link->peer, event.failure);
            add_rank(&failed, link->peer);
        }
        remove_rank(&mesh->without_link, link->peer);
    }
    FOR_EACH_RANK (peer, failed) {
        fabric_disconnect(&mesh->net->of_rank[peer]->link.endpoint);
        add_rank(&mesh->without_link, peer);
    }
}

/* ---- All of them ---- */

/* A provider does not say when it lacks one. */
static ferry_result check_descriptors(void) {
    int spare = eventfd(0, EFD_CLOEXEC);
    if (spare < 0)
        return fail(
            FERRY_SYSTEM_ERROR,
            "too many open files: each rank on another host takes two, so raise `ulimit -n`");
    socket_close(&spare);
    return FERRY_OK;
}

static ferry_result advance(struct mesh *mesh) {
    int64_t now = clock_now();
    for (int peer = 0; peer < mesh->greeting.rank; peer++) {
        if (now < mesh->calls[peer].next_dial)
            continue;
        if (has_rank(&mesh->without_lifeline, peer))
            call_lifeline(mesh, peer);
        if (has_rank(&mesh->without_link, peer))
            call_link(mesh, peer);
    }
    TRY(check_descriptors());
    answer_lifelines(mesh);
    TRY(answer_links(mesh));
    follow_links(mesh);
    return FERRY_OK;
}

static ferry_result fail_unreachable(const struct mesh *mesh, int peer) {
    const struct net_peers *peers = mesh->peers;
    return fail(FERRY_SYSTEM_ERROR,
                "no connection came about between %s and rank %d at %s%s; look for a firewall, or "
                "set %s",
                ip_text(&mesh->net->ip).string, global_rank(peers->rank_map, peer),
                ip_text(&peers->addresses[peer].control).string, mesh->trouble,
                setting_name(SETTING_INTERFACE));
}

/* The kernel of a rank that is merely stopped takes the greeting, and such a rank calls nobody. */
static int first_unreachable(const struct mesh *mesh, struct ranks missing) {
    FOR_EACH_RANK (peer, missing)
        if (peer < mesh->greeting.rank &&
            !(has_rank(&mesh->without_lifeline, peer) && mesh->calls[peer].has_greeted))
            return peer;
    return -1;
}

static ferry_result connect_all(struct mesh *mesh) {
    const struct net_peers *peers = mesh->peers;
    for (int64_t waited = 0;; waited += nap_and_count(waited)) {
        TRY(advance(mesh));
        struct ranks missing = ranks_or(mesh->without_lifeline, mesh->without_link);
        if (!any_rank(missing))
            return FERRY_OK;
        TRY(peers->poll(peers->context, missing));
        int unreachable = waited > PATIENCE ? first_unreachable(mesh, missing) : -1;
        if (unreachable >= 0 || clock_now() > peers->deadline)
            return fail_unreachable(mesh, unreachable >= 0 ? unreachable : lowest_rank(missing));
    }
}

ferry_result mesh_connect(struct net *net, const struct net_peers *peers) {
    int size = net->arena->size;
    struct mesh mesh = {net, peers, .greeting.rank = net->arena->rank,
                        .calls = calloc((size_t)size, sizeof *mesh.calls)};
    if (!mesh.calls)
        return fail_system("cannot allocate the links to other hosts");
    memcpy(mesh.greeting.token, peers->token, TOKEN_BYTES);
    mesh.without_lifeline = mesh.without_link = net->arena->topology.elsewhere;
    for (int peer = 0; peer < size; peer++)
        mesh.calls[peer].socket = -1;
    ferry_result result = connect_all(&mesh);
    for (int peer = 0; peer < size; peer++)
        socket_close(&mesh.calls[peer].socket);
    free(mesh.calls);
    return result;
}
