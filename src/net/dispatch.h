/* Takes what arrives on the links to the communicators that it is for. Everything here needs the
 * network's lock. */
#pragma once

#include "net/state.h"

/* Between these two, frames and messages that have the net's id reach it. */
ferry_result dispatch_add(struct net *net);
void dispatch_remove(struct net *net);

/* Reads some of libfabric's completions. Returns true if there were any. */
bool dispatch_completions(struct interface *interface);
/* Reads its events, which say that a data connection has come about or has ended. */
void dispatch_events(struct interface *interface);
void dispatch_control_messages(struct link *link);

/* Closes the links that no communicator uses or may yet use. */
void dispatch_close_unused(struct interface *interface);

void dispatch_forget_after_fork(void);
