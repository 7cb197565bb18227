/* A data connection carries sealed frames between two processes, on a libfabric endpoint. Nothing
 * on it waits for the peer's program, so a message with no posted receive holds up nothing. */
#pragma once

#include "net/fabric.h"
#include "net/wire.h"

enum { FRAMES_OUT = 4, FRAMES_IN = 8 };

/* The context of a libfabric operation, which its completion carries. */
struct operation {
    struct data_conn *conn;
    bool is_send, is_in_flight;
    char *frame;
};

struct data_conn {
    struct lf_fid_ep *endpoint;
    bool is_connected;
    char *frames;
    struct lf_fid_mr *region;
    struct seal outgoing, incoming;
    struct operation sends[FRAMES_OUT], receives[FRAMES_IN];
    unsigned sends_posted, receives_posted;
    size_t unsent_bytes; /* of a sealed frame that the provider has not yet taken */
    bool is_stalled;     /* the provider had no room, and may not report when it has */
    int64_t broke_at;
    bool is_corrupted;
    char break_reason[128];
};

/* `conn` must be all zeros, and must be freed even if this fails. Without `tls`, frames are only
 * checksummed. */
ferry_result data_conn_prepare(struct data_conn *conn, struct fabric *fabric, struct tls *tls,
                               bool is_client);
/* The endpoint must be closed, and its completions read. */
void data_conn_free(struct data_conn *conn);

/* Posts the receives and the frame that are due. Returns true if it posted any. */
bool data_conn_progress(struct data_conn *conn);
/* Returns room for the next frame, or NULL while there is none. */
char *data_conn_next_frame(struct data_conn *conn);
/* Seals and sends the first `bytes` of that room. */
void data_conn_send(struct data_conn *conn, size_t bytes);

static inline struct data_conn *data_conn_of(const struct fabric_event *completion) {
    return ((struct operation *)completion->owner)->conn;
}

/* Returns the frame that has arrived, if any, until the next data_conn_progress. */
struct frame data_conn_complete(const struct fabric_event *completion);
/* Records the connection's first error, and stops it. The network thread reports that later. */
void data_conn_break(struct data_conn *conn, const char *reason);
/* The same, for what has arrived and makes no sense. */
void data_conn_reject(struct data_conn *conn);
