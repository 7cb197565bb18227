/* A communicator's traffic with one rank on another host. The scheduler queues work requests, and
 * the network thread makes frames of them. */
#pragma once

#include "net/state.h"

/* ---- Without the network's lock ---- */

/* For the scheduler. `to` is the address that the request's target would have if the peer's arena
 * were this one, and determines the record's area and offset. */
void remote_queue(struct remote *remote, const void *to, struct work_request request);
/* For the scheduler. Returns true if the peer has acknowledged all requests up to `sequence` that
 * need it. Otherwise the rank's doorbell rings when it has. */
bool remote_is_acked(struct remote *remote, uint64_t sequence);
/* Tells the network thread that the remote has something to send. */
void remote_signal(struct remote *remote);

/* ---- With it ---- */

void remote_attach(struct remote *remote, struct link *link);
/* Takes the remote off its link, if it has one. */
void remote_detach(struct remote *remote);

/* Gives the remotes that have been signalled their turns on their links. */
void remotes_take_signals(void);
/* Sends frames while the link has room. Returns true if it sent any. */
bool remotes_send_frames(struct link *link);
/* Applies the records of a frame. Returns false if they are unreadable. */
bool remote_read_records(struct remote *remote, const char *records, size_t bytes);

/* Stops sending to a peer that has gone, and ends the waits for its acknowledgements. */
void remote_abandon(struct remote *remote);
/* Notes that the peer has detached, or that the link has ended. */
void remote_end(struct remote *remote, enum connection_state how);

/* Gives the message its destination, and sends it if the peer has attached. */
void remote_send_control(struct remote *remote, struct control_message *message);
/* Tells all remotes of a failure, unless they have been told of one. */
void remotes_send_failure(struct net *net, ferry_result result, const char *text);
/* Does that with the arena's failure, if it has one. */
void remotes_forward_failure(struct net *net);
/* Fails the communicator with the thread's latest error, on all hosts. */
void remotes_fail(struct net *net, ferry_result result);

void remotes_forget_after_fork(void);
