/* The connection that carries data between this rank and one on another host. The scheduler queues
 * work requests, and the network thread does the rest. Nothing on the connection waits for the
 * peer's program, so a message with no posted receive holds up nothing behind it. */
#pragma once

#include "net/fabric.h"
#include "net/wire.h"

/* The request queue cannot fill up: the rings of slots, headers and channels stop a rank sooner. */
enum { MAX_WORK_REQUESTS = 1024 };
enum { FRAMES_OUT = 4, FRAMES_IN = 8, MAX_WRITES = 32 };

/* A put or a signal for the peer's arena. A put's bytes are read only when it is sent. */
struct work_request {
    struct record record;
    const char *from;
    uint64_t sequence;
    bool needs_ack;
};

/* The context of a libfabric operation, which its completion carries. */
struct operation {
    struct data_conn *conn;
    enum { OPERATION_SEND, OPERATION_RECEIVE, OPERATION_WRITE } kind;
    char *frame;
    bool is_in_flight;
};

struct data_conn {
    struct arena *arena;
    struct fabric *fabric;
    int peer;
    struct region areas_out[AREA_COUNT], areas_in[AREA_COUNT];

    /* The scheduler writes these three, and the requests. */
    _Atomic uint32_t queued;
    uint64_t last_sequence; /* of the latest request that needs an acknowledgement */
    atomic_bool is_awaited;

    struct work_request requests[MAX_WORK_REQUESTS];

    _Atomic uint32_t taken;
    _Atomic uint64_t acked_sequence;
    atomic_bool is_abandoned; /* the peer has gone, so requests are dropped */

    struct lf_fid_ep *endpoint;
    const struct fabric_mr *frames;
    struct operation sends[FRAMES_OUT], receives[FRAMES_IN], write;
    unsigned sends_posted, sends_completed, writes_in_flight;
    size_t unsent_bytes; /* of a filled frame that the provider has not yet taken */
    /* The latest sequence numbers that were put in a frame, that need an acknowledgement, and for
     * which one was requested. */
    uint64_t framed_sequence, due_sequence, requested_sequence;
    uint64_t flush_sequence; /* see data_conn_start_flush */
    struct wire_state wire;
    unsigned keys_requested;
    bool is_stalled; /* the provider had no room, and may not report when it has */
    int64_t broke_at;
    char break_reason[128];
};

#define DATA_CONN_FRAME_BYTES ((size_t)(FRAMES_OUT + FRAMES_IN) * FRAME_BYTES)

/* Prepares a connection whose `fabric`, `peer` and `endpoint` are set. `frames` lies in
 * `region`. */
void data_conn_open(struct data_conn *conn, struct arena *arena, const struct fabric_mr *region,
                    char *frames);

/* ---- For the scheduler ---- */

/* Queues a request. `to` is the address that its target would have if the peer's arena were this
 * one, and determines the record's area and offset. */
void data_conn_queue(struct data_conn *conn, const void *to, struct work_request request);
/* Returns true if the peer has acknowledged all requests up to `sequence` that need it. Otherwise
 * the rank's doorbell rings when it has. */
bool data_conn_is_acked(struct data_conn *conn, uint64_t sequence);

/* ---- For the network thread ---- */

/* Posts all the receives, sends and writes that it can. Returns true if it posted any. */
bool data_conn_progress(struct data_conn *conn);
void data_conn_complete(const struct fabric_event *completion);
/* Records the connection's first error, and stops posting. The network thread reports it later. */
void data_conn_break(struct data_conn *conn, const char *reason);
/* Stops sending to a peer that has gone, and ends the waits for its acknowledgements. */
void data_conn_abandon(struct data_conn *conn);

/* Requests an acknowledgement of everything queued so far. The flush lasts until that arrives. */
void data_conn_start_flush(struct data_conn *conn);
bool data_conn_is_flushing(const struct data_conn *conn);
