/* A link joins two processes on different hosts, with a control channel and a data connection. All
 * their communicators share it, each through a remote. Everything here needs the network's lock. */
#pragma once

#include "net/control.h"
#include "net/data_conn.h"

#include <sys/queue.h>

TAILQ_HEAD(remotes, remote);

struct link {
    struct data_conn data; /* first, as libfabric's events lead here through it */
    struct control_channel control;
    TAILQ_ENTRY(link) listed;
    uint64_t far_end; /* the id of the other process's interface; 0 until a remote has attached */
    bool is_client, encrypts;
    int64_t timeout; /* the longest of its communicators' */
    struct remotes remotes;
    struct remotes ready; /* those with something to send, which take turns */
    /* The two ends take turns with heartbeats, so that nothing piles up for a stopped peer. */
    bool owes_heartbeat;
    bool has_told_of_silence;
};

/* The link takes the socket over, also if this fails. */
ferry_result link_create(int socket, bool is_client, const struct tls_key *key, struct link **link);
/* Its endpoint must be closed, and that one's completions read. */
void link_free(struct link *link);

static inline bool link_has_failed(const struct link *link) {
    return link->control.state || link->data.broke_at;
}

/* Gives what the client sends with its request for the data connection, by which the server knows
 * the link. It shows nothing of any key. */
bool link_hello(const struct link *link, unsigned char hello[FABRIC_HELLO_BYTES]);
/* Lets both connections survive an outage of `timeout`, if that is longer than before. */
void link_endure(struct link *link, int64_t timeout);
