/* The connection that carries data between this rank and one on another host. Passes queue parcels,
 * and the network's thread does all the rest. Nothing on a link waits for the peer's program, so a
 * message that nobody has asked for holds up nothing behind it. */
#pragma once

#include "net/fabric.h"
#include "net/wire.h"

/* More than the rings of slots, headers and channels let a rank get ahead by. */
enum { MAX_WORK_REQUESTS = 1024 };
enum { FRAMES_OUT = 4, FRAMES_IN = 8, MAX_WRITES = 32 };

/* Bytes or a post, for the peer's arena. The bytes are read only when their turn comes. */
struct work_request {
    struct record record;
    const char *from;
    uint64_t sequence;
    bool needs_ack;
};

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
    struct extent areas_out[AREA_COUNT], areas_in[AREA_COUNT];

    /* Passes write these. */
    _Atomic uint32_t queued;
    uint64_t last_sequence; /* of a parcel that needs an acknowledgement */
    atomic_bool is_awaited;

    struct work_request requests[MAX_WORK_REQUESTS];

    _Atomic uint32_t taken;
    _Atomic uint64_t acked_sequence;
    atomic_bool is_abandoned; /* the peer has gone, so parcels are dropped */

    struct lf_fid_ep *endpoint;
    const struct fabric_mr *frames;
    struct operation sends[FRAMES_OUT], receives[FRAMES_IN], write;
    unsigned sends_posted, sends_completed, writes_in_flight;
    size_t unsent_bytes; /* of a frame that is ready */
    /* The latest tickets: put in a frame, due for an acknowledgement, and asked about. */
    uint64_t framed_sequence, due_sequence, requested_sequence;
    uint64_t flush_sequence; /* see link_ask_for_echo */
    struct wire_state wire;
    unsigned keys_requested;
    bool is_stalled; /* the provider had no room, and may not say when it has */
    int64_t broke_at;
    char break_reason[128];
};

#define DATA_CONN_FRAME_BYTES ((size_t)(FRAMES_OUT + FRAMES_IN) * FRAME_BYTES)

/* Once `fabric`, `peer` and `endpoint` are set. `frames` lies in `region`. */
void data_conn_open(struct data_conn *conn, struct arena *arena, const struct fabric_mr *region,
                    char *frames);

/* ---- For passes ---- */

/* `to` is where the parcel would go if the peer's arena were this one. It gives the record its area
 * and offset. */
void data_conn_queue(struct data_conn *conn, const void *to, struct work_request request);
/* Whether the peer has acknowledged the parcels up to that ticket that need it. If not, the
 * doorbell rings when it has. */
bool data_conn_is_acked(struct data_conn *conn, uint64_t sequence);

/* ---- For the network's thread ---- */

/* Gives whether it began anything. */
bool data_conn_progress(struct data_conn *conn);
void data_conn_complete(const struct fabric_event *completion);
void data_conn_break(struct data_conn *conn, const char *reason);
void data_conn_abandon(struct data_conn *conn);

/* Finds out when the peer has all that is queued now. */
void data_conn_start_flush(struct data_conn *conn);
bool data_conn_is_flushing(const struct data_conn *conn);
