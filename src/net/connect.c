#include "net/connect.h"

#include "base/settings.h"
#include "base/thread.h"
#include "net/dispatch.h"
#include "net/event_loop.h"
#include "net/remote.h"
#include "net/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

/* The ranks have just talked in the bootstrap, so a longer wait means that they cannot reach each
 * other. */
#define UNREACHABLE_TIMEOUT (15 * SECOND)
#define RETRY_DELAY (50 * MILLISECOND)
/* The limit keeps a flood of requests from delaying the rank's own attempts. */
enum { MAX_REQUESTS_PER_POLL = 64 };

struct connector {
    struct net *net;
    const struct net_peers *peers;
    struct ranks missing;
    struct ranks unreachable; /* lower ranks that cannot be merely stopped */
    int64_t *retry_at;        /* by rank */
    char last_error[128];
};

/* ---- The higher rank's side ---- */

static void retry_later(struct connector *connector, struct remote *remote, const char *reason) {
    snprintf(connector->last_error, sizeof connector->last_error, ": %.100s", reason);
    connector->retry_at[remote->peer] = clock_now() + RETRY_DELAY;
    remote_detach(remote);
}

static struct link *find_link(const struct net *net, uint64_t far_end) {
    struct link *link;
    TAILQ_FOREACH (link, &net->interface->links, listed)
        if (link->far_end == far_end && link->encrypts == net->encrypts &&
            link->data.is_connected && !link_has_failed(link))
            break;
    return link;
}

static ferry_result choose_link(struct connector *connector, struct remote *remote) {
    const struct interface_address *to = &connector->peers->addresses[remote->peer].interface;
    struct link *link = find_link(connector->net, to->id);
    if (!link)
        TRY(interface_dial(connector->net->interface, to, &link));
    if (link)
        remote_attach(remote, link);
    else
        retry_later(connector, remote, strerror(errno));
    return FERRY_OK;
}

static void advance_link(struct connector *connector, struct remote *remote) {
    const struct net_address *to = &connector->peers->addresses[remote->peer];
    const struct net *net = connector->net;
    struct link *link = remote->link;
    unsigned char hello[FABRIC_HELLO_BYTES];
    if (!remote->has_asked && control_handshake(&link->control)) {
        control_send(&link->control, &(struct control_message){
                                         {to->net, net->rank, 0},
                                         CONTROL_ATTACH,
                                         .attach = {net->id, net->interface->address.id},
                                     });
        remote->has_asked = true;
    }
    if (remote->far_net && !link->data.endpoint && !link_has_failed(link) &&
        link_hello(link, hello) &&
        fabric_connect(&net->interface->fabric, &to->interface.data, hello, &link->data,
                       &link->data.endpoint) != FERRY_OK)
        data_conn_break(&link->data, ferry_last_error());
}

static ferry_result dial(struct connector *connector, struct remote *remote) {
    const struct link *link = remote->link;
    if (link && link->control.state)
        retry_later(connector, remote,
                    link->control.error ? strerror(link->control.error) : "it hung up");
    else if (link && link->data.broke_at)
        retry_later(connector, remote, link->data.break_reason);
    if (!remote->link && clock_now() >= connector->retry_at[remote->peer])
        TRY(choose_link(connector, remote));
    if (remote->link)
        advance_link(connector, remote);
    /* The kernel of a stopped rank takes what is sent, and the rank does not answer. */
    if (!remote->link || remote->far_net || !control_flush(&remote->link->control))
        add_rank(&connector->unreachable, remote->peer);
    return FERRY_OK;
}

/* ---- The lower rank's side ---- */

static struct link *link_that_expects(const struct interface *interface,
                                      const struct fabric_request *request) {
    unsigned char hello[FABRIC_HELLO_BYTES];
    struct link *link;
    TAILQ_FOREACH (link, &interface->links, listed)
        if (!link->is_client && link->far_end && !link->data.endpoint && !link_has_failed(link) &&
            link_hello(link, hello) && memcmp(hello, request->hello, sizeof hello) == 0)
            break;
    return link;
}

static ferry_result accept_data(struct interface *interface) {
    struct fabric *fabric = &interface->fabric;
    struct fabric_request request;
    for (int count = 0; count < MAX_REQUESTS_PER_POLL && fabric_next_request(fabric, &request);
         count++) {
        struct link *link = link_that_expects(interface, &request);
        if (link)
            TRY(fabric_accept(fabric, &request, &link->data, &link->data.endpoint));
        else
            fabric_reject(fabric, &request);
    }
    return FERRY_OK;
}

/* ---- Both ---- */

/* Fails if the process has no file descriptor left, which a provider would not report. */
static ferry_result check_descriptors(void) {
    int spare = eventfd(0, EFD_CLOEXEC);
    if (spare < 0)
        return fail(
            FERRY_SYSTEM_ERROR,
            "too many open files: each process on another host takes two, so raise `ulimit -n`");
    socket_close(&spare);
    return FERRY_OK;
}

/* A link that ends once both ranks have agreed on it is a loss like any later one. */
static bool is_connected(const struct remote *remote) {
    return remote->far_net && remote->link->data.is_connected;
}

static ferry_result advance(struct connector *connector) {
    struct net *net = connector->net;
    TRY(error_restore(&net->connecting_error));
    TRY(check_descriptors());
    TRY(interface_accept(net->interface));
    TRY(accept_data(net->interface));
    dispatch_events(net->interface);
    connector->missing = connector->unreachable = (struct ranks){0};
    FOR_EACH_REMOTE (remote, net) {
        if (is_connected(remote))
            continue;
        add_rank(&connector->missing, remote->peer);
        if (remote->peer < net->rank)
            TRY(dial(connector, remote));
    }
    dispatch_close_unused(net->interface);
    if (any_rank(connector->missing))
        return FERRY_PENDING;
    FOR_EACH_REMOTE (remote, net)
        link_endure(remote->link, connector->peers->timeout);
    net->phase = NET_RUNNING;
    interface_stop_listening(net->interface);
    dispatch_close_unused(net->interface);
    event_loop_wake();
    return FERRY_OK;
}

static ferry_result fail_unreachable(const struct connector *connector, int peer) {
    const struct net_peers *peers = connector->peers;
    const char *provider = connector->net->interface->provider;
    struct text way_out = {0};
    if (strcmp(provider, "tcp") != 0)
        text_add(&way_out, ", or FI_PROVIDER=tcp in place of %s", provider);
    return fail(FERRY_SYSTEM_ERROR,
                "no connection came about between %s and rank %d at %s%s; look for a firewall, or "
                "set %s%s",
                ip_text(&connector->net->ip).string, global_rank(peers->rank_map, peer),
                ip_text(&peers->addresses[peer].interface.control).string, connector->last_error,
                setting_name(SETTING_INTERFACE), way_out.string);
}

static ferry_result connect_all(struct connector *connector) {
    const struct net_peers *peers = connector->peers;
    for (int64_t waited = 0;; waited += nap_and_count(waited)) {
        net_lock();
        ferry_result result = advance(connector);
        net_unlock();
        if (result != FERRY_PENDING)
            return result;
        TRY(peers->poll(peers->context, connector->missing));
        if (waited > UNREACHABLE_TIMEOUT && any_rank(connector->unreachable))
            return fail_unreachable(connector, lowest_rank(connector->unreachable));
        if (clock_now() > peers->deadline)
            return fail_unreachable(connector, lowest_rank(connector->missing));
    }
}

ferry_result connect_remotes(struct net *net, const struct net_peers *peers) {
    struct connector connector = {
        net, peers, .retry_at = calloc((size_t)net->arena->size, sizeof *connector.retry_at)};
    if (!connector.retry_at)
        return fail_system("cannot allocate the connections to other hosts");
    ferry_result result = connect_all(&connector);
    free(connector.retry_at);
    return result;
}
