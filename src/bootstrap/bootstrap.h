/* The bootstrap connects a new communicator's ranks before they share anything else. Its lowest
 * rank is the root, and the others are clients with one socket to the root.
 *
 * The ranks talk in exchanges. In an exchange, each client sends the root a message, and the root
 * replies to all once it has them all. Any message may carry a failure in place of data. The root
 * passes the failure on to every client, which ends the bootstrap. */
#pragma once

#include "base/numbers.h"
#include "base/rank_map.h"
#include "bootstrap/acceptor.h"
#include "bootstrap/address.h"

/* How long a rank that has failed stays, to tell the ranks that join a little later. */
#define FAILURE_LINGER SECOND
/* How long a rank waits for another to take a message. */
#define SEND_TIMEOUT (10 * SECOND)

struct bootstrap;

/* A way for the ranks to find the root: a store, the environment, a unique id or a parent
 * communicator. Each way has its own struct, which starts with this one and is freed with free().
 * All members but `join` are optional. */
struct rendezvous {
    /* Finds the root, or becomes it, and makes the first exchange. See join.h. */
    ferry_result (*join)(struct bootstrap *bootstrap);
    /* The root calls this at intervals until all ranks have joined, as it does bootstrap_poll. */
    ferry_result (*poll)(struct bootstrap *bootstrap, struct ranks missing, struct ranks *gone);
    /* For an address that one bootstrap after another uses. The root calls this with each client's
     * first message, and asks the client to retry if it returns true. */
    bool (*is_early)(struct bootstrap *bootstrap, const struct bootstrap_message *hello);
    /* The root calls this when all ranks have joined, before it replies to any. */
    ferry_result (*all_joined)(struct bootstrap *bootstrap);
    /* The root calls this if it fails before all have joined, to inform ranks that come later. */
    void (*root_failed)(struct bootstrap *bootstrap);
    /* Every rank calls this before the last exchange. */
    ferry_result (*last_check)(struct bootstrap *bootstrap);
    void (*close)(struct rendezvous *rendezvous);

    const char *token_advice;   /* ends the error of a client that may have been refused */
    const char *absence_advice; /* ends the error about ranks that never join */
};

/* Lets the bootstrap's owner end a wait. The bootstrap calls both functions at intervals. */
struct bootstrap_monitor {
    /* Fails if some of `ranks` can never join, and adds those to `gone`. May be NULL. */
    ferry_result (*check_peers)(void *context, struct ranks ranks, struct ranks *gone);
    /* Fails if this rank should stop waiting for `missing`. */
    ferry_result (*check_wait)(void *context, struct ranks missing);
    void *context;
};

/* What each rank tells all others in the first exchange. */
struct peer_info {
    uint64_t host_id;
    uint64_t nonce;         /* random, for socket names that other users cannot foresee */
    uint64_t process, card; /* the card is 0 if the rank has named none */
    uint64_t slot_bytes;
    uint8_t verifies, path, encrypts, padding;
    int32_t pid;
    char secret[TOKEN_BYTES + 3]; /* rank 0's becomes the communicator's */
    union ip source;              /* of its connection to the root; none for a Unix socket */
};

struct bootstrap {
    /* The owner sets these. */
    int rank, size;
    const struct rank_map *rank_map;
    struct ranks members; /* all ranks, or those of one host */
    int64_t timeout, deadline;
    struct rendezvous *rendezvous;
    struct bootstrap_monitor monitor;
    struct peer_info *peers; /* by rank; the owner fills in its own, but for `source` */
    struct saved_error
        /* A rank that cannot start still joins, to tell the others this error. */
        local_error;
    uint64_t parent_id;             /* or 0 */
    union ip own_ip;                /* for other hosts, if a parent communicator has chosen one */
    const char *store_host;         /* otherwise the route to this host decides */
    const char *interface_variable; /* unless that names an interface; may be NULL */
    /* Where the address's token may have been overheard, other hosts must know this one too. */
    char second_token[TOKEN_BYTES];

    struct bootstrap_address address;
    bool address_is_a_guess;  /* a client does not queue at such an address */
    int exchanges;            /* that have ended */
    struct saved_error error; /* the first failure of any rank */

    struct {
        struct acceptor acceptor; /* its clients are numbered by rank */
        struct ranks missing;     /* in the current exchange */
        int64_t next_poll;
    } root;
    struct {
        bool is_connected;
        struct conn conn;
        union ip root_ip; /* none for a Unix socket */
        /* Why the last attempt gave FERRY_PENDING: ECONNREFUSED if nobody listens, EACCES if
         * another user does, EAGAIN if the root has asked for a retry, EKEYREJECTED if it has
         * another token, or TCP's error. */
        int error;
    } client;
};

static inline int bootstrap_root_rank(const struct bootstrap *bootstrap) {
    return lowest_rank(bootstrap->members);
}

static inline bool bootstrap_is_root(const struct bootstrap *bootstrap) {
    return bootstrap->rank == bootstrap_root_rank(bootstrap);
}

static inline struct tls_key bootstrap_key(const struct bootstrap *bootstrap) {
    struct tls_key key;
    memcpy(key.token, bootstrap->address.token, sizeof key.token);
    memcpy(key.second_token, bootstrap->second_token, sizeof key.second_token);
    return key;
}

/* What an exchange carries. Either part may be left out. */
struct payload {
    /* Each rank gives its own entry and gets every rank's. Entries are not checked. */
    void *entries;
    size_t entry_bytes;
    /* The root's descriptor goes to the clients. One that has too many open gets -1. */
    int *fd;
};

#define PAYLOAD_TABLE(entries) ((struct payload){entries, sizeof *(entries), NULL})

/* If `own` is a failure, the thread's latest message goes to all ranks in place of the payload. A
 * client's first exchange returns FERRY_PENDING if the client must connect again. */
ferry_result bootstrap_exchange(struct bootstrap *bootstrap, ferry_result own,
                                struct payload payload);
/* Returns another rank's failure, without waiting. The root may take a client's next message here,
 * so the next exchange must have no payload. */
ferry_result bootstrap_check(struct bootstrap *bootstrap);
/* An exchange in which a failure of this rank's own gets its number in front. */
ferry_result bootstrap_report(struct bootstrap *bootstrap, ferry_result own,
                              struct payload payload);
/* Checks and polls the bootstrap, while this rank waits for `missing` somewhere else. */
ferry_result bootstrap_poll_aside(void *bootstrap, struct ranks missing);
/* The last exchange, after which all ranks have succeeded or all have failed. */
ferry_result bootstrap_finish(struct bootstrap *bootstrap, ferry_result own);
/* Closes the sockets. Safe to repeat. */
void bootstrap_close(struct bootstrap *bootstrap);
