#include "net/interface.h"

#include "net/event_loop.h"
#include "net/openssl.h"
#include "net/socket.h"
#include "net/tcp.h"

#include <stdlib.h>

/* The limit keeps a flood of connections from delaying the rank's own attempts. */
enum { MAX_ACCEPTS_PER_POLL = 64 };

struct interfaces interfaces = TAILQ_HEAD_INITIALIZER(interfaces);

struct interface *interface_find(const union ip *ip, const char *provider) {
    struct interface *interface;
    TAILQ_FOREACH (interface, &interfaces, listed) {
        union ip own = ip_with_port(interface->address.control, ip_port(ip));
        if (ip_equals(&own, ip) && (!provider || strcmp(interface->provider, provider) == 0))
            break;
    }
    return interface;
}

static ferry_result open_interface(struct interface *interface, const union ip *ip) {
    struct interface_address *address = &interface->address;
    address->control = address->reserved = *ip;
    TRY(openssl_load());
    TRY(random_id(&address->id));
    TRY(event_loop_open());
    TRY(tcp_reserve_port(&address->reserved, &interface->port_reservation));
    TRY(fabric_open(&interface->fabric, ip, interface->provider));
    TRY(event_loop_add(interface->fabric.wait_fd, NULL));
    interface->is_watched = true;
    return FERRY_OK;
}

ferry_result interface_retain(const union ip *ip, const char *provider, struct interface **found) {
    if ((*found = interface_find(ip, provider))) {
        (*found)->users++;
        return FERRY_OK;
    }
    struct interface *interface = malloc(sizeof *interface);
    if (!interface)
        return fail_system("cannot allocate the connections to other hosts");
    *interface = (struct interface){.users = 1, .listener = -1, .port_reservation = -1};
    snprintf(interface->provider, sizeof interface->provider, "%s", provider);
    TAILQ_INIT(&interface->links);
    TAILQ_INSERT_TAIL(&interfaces, interface, listed);
    ferry_result result = open_interface(interface, ip);
    if (result == FERRY_OK)
        *found = interface;
    else
        interface_release(interface);
    return result;
}

void interface_release(struct interface *interface) {
    if (--interface->users)
        return;
    TAILQ_REMOVE(&interfaces, interface, listed);
    if (interface->is_watched)
        event_loop_remove(interface->fabric.wait_fd);
    fabric_close(&interface->fabric);
    socket_close(&interface->port_reservation);
    free(interface);
}

/* ---- New links ---- */

static ferry_result open_listeners(struct interface *interface) {
    struct interface_address *address = &interface->address;
    address->control = ip_with_port(address->control, 0);
    TRY(random_token(address->key.token));
    TRY(tcp_listen(&address->control, &interface->listener));
    return fabric_listen(&interface->fabric, &address->data);
}

ferry_result interface_listen(struct interface *interface) {
    ferry_result result = interface->listening_users++ ? FERRY_OK : open_listeners(interface);
    if (result != FERRY_OK)
        interface_stop_listening(interface);
    return result;
}

void interface_stop_listening(struct interface *interface) {
    if (--interface->listening_users)
        return;
    socket_close_listener(&interface->listener);
    fabric_stop_listening(&interface->fabric);
}

static ferry_result add_link(struct interface *interface, int socket, bool is_client,
                             const struct tls_key *key, struct link **link) {
    TRY(link_create(socket, is_client, key, link));
    TAILQ_INSERT_HEAD(&interface->links, *link, listed);
    return FERRY_OK;
}

/* Links that are in their handshake have a limit of their own, so that no flood pushes them out. */
static void drop_unproved(struct interface *interface) {
    int silent = 0, answered = 0;
    for (struct link *link = TAILQ_FIRST(&interface->links), *older; link; link = older) {
        older = TAILQ_NEXT(link, listed);
        if (link->is_client || link->far_end)
            continue;
        bool has_room = tls_has_answered(link->control.tls) ? ++answered <= FERRY_MAX_RANKS
                                                            : ++silent <= MAX_UNAUTHENTICATED;
        if (has_room && !link->control.state)
            continue;
        TAILQ_REMOVE(&interface->links, link, listed);
        link_free(link);
    }
}

ferry_result interface_accept(struct interface *interface) {
    for (int accepts = 0, socket;
         accepts < MAX_ACCEPTS_PER_POLL && (socket = tcp_accept(interface->listener)) >= 0;
         accepts++) {
        struct link *link;
        TRY(add_link(interface, socket, false, &interface->address.key, &link));
        control_handshake(&link->control);
        drop_unproved(interface);
    }
    return FERRY_OK;
}

ferry_result interface_dial(struct interface *interface, const struct interface_address *to,
                            struct link **link) {
    int socket = tcp_connect(&to->control);
    *link = NULL;
    return socket < 0 ? FERRY_OK : add_link(interface, socket, true, &to->key, link);
}

void interfaces_forget_after_fork(void) {
    TAILQ_INIT(&interfaces);
}
