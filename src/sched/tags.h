/* Matches tagged messages. The sender announces each with a ready-to-send (RTS), and sends the data
 * only after the receiver's clear-to-send (CTS). So data that nobody has asked for is never
 * buffered, and cannot block other messages. The functions add the messages that they match to
 * `matched`. */
#pragma once

#include "exec/context.h"
#include "sched/message.h"

TAILQ_HEAD(message_queue, message);

struct tag_peer {
    struct message_queue sends;  /* that have no CTS yet; set up at the first send */
    struct message *unannounced; /* the first of those that has no RTS yet */
    uint32_t rts_sent, cts_received;
    uint32_t rts_received;
};

struct tags {
    const struct exec_context *context;
    struct watchdog *watchdog;
    struct tag_peer *peers;
    struct ranks receivers; /* for which there are sends without a CTS */
    void *announced;        /* a tree of those sends, by peer and RTS */

    struct message_queue receives; /* that are unmatched */
    struct ranks senders;          /* that any receive has named since there were none */
    uint64_t receives_posted;
    void *queues; /* a tree of unmatched receives and RTS, by sender and tag */
};

void tags_add_send(struct tags *tags, struct message *send);
void tags_add_receive(struct tags *tags, struct message *receive, struct run_list *matched);
void tags_advance(struct tags *tags, struct run_list *matched);
/* Moves the unmatched receives to `done`. */
void tags_cancel_receives(struct tags *tags, struct run_list *done);
void tags_free(struct tags *tags);
