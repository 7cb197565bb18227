/* The connection that carries data between this rank and one on another host. Passes queue parcels,
 * and the network's thread does all the rest. Nothing on a link waits for the peer's program, so a
 * message that nobody has asked for holds up nothing behind it. */
#pragma once

#include "net/fabric.h"
#include "net/wire.h"

/* More than the rings of slots, headers and channels let a rank get ahead by. */
enum { MOST_PARCELS = 1024 };
enum { FRAMES_OUT = 4, FRAMES_IN = 8, MOST_WRITES = 32 };

/* Bytes or a post, for the peer's arena. The bytes are read only when their turn comes. */
struct parcel {
    struct record record;
    const char *from;
    uint64_t sequence;
    bool needs_ack;
};

struct operation {
    struct link *link;
    enum { OPERATION_SEND, OPERATION_RECEIVE, OPERATION_WRITE } kind;
    char *frame;
    bool is_under_way;
};

struct link {
    struct arena *arena;
    struct fabric *fabric;
    int peer;
    struct extent areas_out[AREA_COUNT], areas_in[AREA_COUNT];

    /* Passes write these. */
    _Atomic uint32_t queued;
    uint64_t last_sequence; /* of a parcel that needs an acknowledgement */
    atomic_bool is_awaited;

    struct parcel parcels[MOST_PARCELS];

    _Atomic uint32_t taken;
    _Atomic uint64_t acked_sequence;
    atomic_bool is_abandoned; /* the peer has gone, so parcels are dropped */

    struct lf_fid_ep *endpoint;
    const struct fabric_mr *frames;
    struct operation sends[FRAMES_OUT], receives[FRAMES_IN], write;
    unsigned sends_begun, sends_ended, writes_under_way;
    size_t unsent_bytes; /* of a frame that is ready */
    /* The latest tickets: put in a frame, due for an acknowledgement, and asked about. */
    uint64_t framed_sequence, due_sequence, asked_sequence;
    uint64_t flush_sequence; /* see link_ask_for_echo */
    struct link_talk talk;
    unsigned keys_asked;
    bool is_stalled; /* the provider had no room, and may not say when it has */
    int64_t broke_at;
    char breakage[128];
};

#define LINK_FRAME_BYTES ((size_t)(FRAMES_OUT + FRAMES_IN) * FRAME_BYTES)

/* Once `fabric`, `peer` and `endpoint` are set. `frames` lies in `region`. */
void link_open(struct link *link, struct arena *arena, const struct fabric_mr *region,
               char *frames);

/* ---- For passes ---- */

/* `to` is where the parcel would go if the peer's arena were this one. It gives the record its area
 * and offset. */
void link_queue(struct link *link, const void *to, struct parcel parcel);
/* Whether the peer has acknowledged the parcels up to that ticket that need it. If not, the
 * doorbell rings when it has. */
bool link_is_acked(struct link *link, uint64_t sequence);

/* ---- For the network's thread ---- */

/* Gives whether it began anything. */
bool link_pump(struct link *link);
void link_complete(const struct fabric_event *completion);
void link_break(struct link *link, const char *reason);
void link_abandon(struct link *link);

/* Finds out when the peer has all that is queued now. */
void link_ask_for_echo(struct link *link);
bool link_awaits_echo(const struct link *link);
