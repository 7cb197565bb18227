/* What a process has on one network interface with one provider, for all its communicators: the
 * fabric, the links, and listeners while any communicator starts. Everything here needs the
 * network's lock. */
#pragma once

#include "net/link.h"
#include "net/net.h"

struct interface {
    TAILQ_ENTRY(interface) listed;
    char provider[PROVIDER_BYTES];
    struct interface_address address;
    struct fabric fabric;
    TAILQ_HEAD(, link) links;
    int users, listening_users;
    int listener, port_reservation;
    bool is_watched; /* by the event loop */
};

/* The oldest comes first. */
extern TAILQ_HEAD(interfaces, interface) interfaces;

/* Returns the oldest with that address and provider, or NULL. A NULL `provider` matches any. */
struct interface *interface_find(const union ip *ip, const char *provider);
/* Finds or opens one, and counts a user. */
ferry_result interface_retain(const union ip *ip, const char *provider, struct interface **found);
/* The last user must have closed all links. */
void interface_release(struct interface *interface);

/* The listeners are open while more have called the first than the second. */
ferry_result interface_listen(struct interface *interface);
void interface_stop_listening(struct interface *interface);

/* Both add links with no data connection yet. The second gives NULL if the attempt fails at once,
 * and leaves errno set. */
ferry_result interface_accept(struct interface *interface);
ferry_result interface_dial(struct interface *interface, const struct interface_address *to,
                            struct link **link);

void interfaces_forget_after_fork(void);
