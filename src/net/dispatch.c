#include "net/dispatch.h"

#include "net/remote.h"

#include <search.h>

static void *nets; /* a tree of tsearch */

static int compare_ids(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

ferry_result dispatch_add(struct net *net) {
    return tsearch(net, &nets, compare_ids)
               ? FERRY_OK
               : fail_system("cannot allocate the connections to other hosts");
}

void dispatch_remove(struct net *net) {
    tdelete(net, &nets, compare_ids);
}

/* Returns NULL if the communicator has been destroyed since. */
static struct remote *find_remote(struct destination to) {
    struct net **net = tfind(&to.net, &nets, compare_ids);
    return net && (uint32_t)to.sender < FERRY_MAX_RANKS ? (*net)->of_rank[to.sender] : NULL;
}

/* A peer sends a communicator's data only after all ranks have connected. */
static bool is_running_on(const struct remote *remote, const struct link *link) {
    return remote && remote->link == link && remote->net->phase == NET_RUNNING;
}

/* ---- Data connections ---- */

static bool read_frame(struct link *link, struct frame frame) {
    struct destination to;
    if (frame.bytes < sizeof to)
        return false;
    memcpy(&to, frame.base, sizeof to);
    struct remote *remote = find_remote(to);
    return !is_running_on(remote, link) ||
           remote_read_records(remote, frame.base + sizeof to, frame.bytes - sizeof to);
}

bool dispatch_completions(struct interface *interface) {
    struct fabric_event completions[COMPLETIONS_AT_ONCE];
    int count = fabric_completions(&interface->fabric, completions);
    struct link *link;
    if (count < 0)
        TAILQ_FOREACH (link, &interface->links, listed)
            data_conn_break(&link->data, ferry_last_error());
    for (int i = 0; i < count; i++) {
        if (!completions[i].owner)
            continue;
        link = (struct link *)data_conn_of(&completions[i]);
        struct frame frame = data_conn_complete(&completions[i]);
        if (frame.base && !read_frame(link, frame))
            data_conn_reject(&link->data);
    }
    return count > 0;
}

void dispatch_events(struct interface *interface) {
    for (struct fabric_event event; fabric_next_event(&interface->fabric, &event);) {
        struct data_conn *conn = event.owner;
        if (event.failure)
            data_conn_break(conn, event.failure);
        else
            conn->is_connected = true;
    }
}

/* ---- Control channels ---- */

/* A link's first communicator decides whether it encrypts, and later ones choose a link to suit. */
static ferry_result take_link(struct link *link, struct net *net, uint64_t far_end) {
    link->far_end = far_end;
    link->encrypts = net->encrypts;
    return data_conn_prepare(&link->data, &net->interface->fabric,
                             net->encrypts ? link->control.tls : NULL, link->is_client);
}

static void read_attach(struct link *link, struct remote *remote,
                        const struct control_message *message) {
    struct net *net = remote->net;
    bool is_request = remote->peer > net->rank;
    if (net->phase != NET_CONNECTING || !message->attach.net || !message->attach.interface ||
        (!is_request && remote->link != link))
        return;
    if (!link->far_end &&
        error_save(&net->connecting_error, take_link(link, net, message->attach.interface)))
        data_conn_break(&link->data, ferry_last_error());
    if (link->data.broke_at || link->encrypts != net->encrypts) {
        control_send(&link->control, &(struct control_message){.kind = CONTROL_BROKEN});
        return;
    }
    if (is_request)
        remote_attach(remote, link);
    remote->far_net = message->attach.net;
    if (is_request)
        remote_send_control(remote, &(struct control_message){
                                        .kind = CONTROL_ATTACH,
                                        .attach = {net->id, net->interface->address.id},
                                    });
}

static void read_heartbeat(struct link *link) {
    int64_t now = clock_now();
    const struct remote *remote;
    link->owes_heartbeat = true;
    TAILQ_FOREACH (remote, &link->remotes, on_link)
        if (is_running_on(remote, link))
            atomic_store(&remote->net->arena->blocks[remote->peer].heard_at, now);
}

static void read_message(struct link *link, const struct control_message *message) {
    struct remote *remote = find_remote(message->to);
    if (message->kind == CONTROL_HEARTBEAT)
        read_heartbeat(link);
    else if (message->kind == CONTROL_BROKEN)
        data_conn_break(&link->data, "it failed at the other end");
    else if (message->kind == CONTROL_ATTACH && remote)
        read_attach(link, remote, message);
    else if (message->kind == CONTROL_DETACH && remote && remote->link == link)
        remote_end(remote, CONNECTION_CLOSED);
    else if (is_running_on(remote, link) &&
             !control_apply(message, remote->net->arena, remote->peer))
        data_conn_reject(&link->data);
}

void dispatch_control_messages(struct link *link) {
    for (struct control_message message; control_receive(&link->control, &message);)
        read_message(link, &message);
    struct remote *remote;
    if (link->control.state)
        TAILQ_FOREACH (remote, &link->remotes, on_link)
            remote_end(remote, link->control.state);
}

/* ---- Closing ---- */

static bool is_unused(const struct interface *interface, const struct link *link) {
    bool awaits_first_remote =
        !link->is_client && !link->far_end && !link->control.state && interface->listening_users;
    return TAILQ_EMPTY(&link->remotes) && !awaits_first_remote;
}

/* Events and completions point to their link, so the queues are emptied before it is freed. */
void dispatch_close_unused(struct interface *interface) {
    for (struct link *link = TAILQ_FIRST(&interface->links), *next; link; link = next) {
        next = TAILQ_NEXT(link, listed);
        if (!is_unused(interface, link))
            continue;
        if (link->data.endpoint) {
            dispatch_events(interface);
            fabric_disconnect(&link->data.endpoint);
            while (dispatch_completions(interface))
                continue;
        }
        TAILQ_REMOVE(&interface->links, link, listed);
        link_free(link);
    }
}

void dispatch_forget_after_fork(void) {
    nets = NULL;
}
