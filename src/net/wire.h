/* The wire format of a data connection. A frame is for one communicator, and holds records that
 * write to the receiver's arena. A record names an area and an offset, never an address, so a
 * sender can reach only the areas that are meant for it. Numbers are little-endian. */
#pragma once

#include "net/seal.h"
#include "shm/channel.h"

enum { FRAME_BYTES = 65536 };

/* Begins every frame and control message, and says which of a link's users it is for. */
struct destination {
    uint64_t net; /* the id of the receiving rank's net */
    int32_t sender;
    uint32_t padding;
};

enum area {
    AREA_RECV_BUFFERS,
    AREA_PLAIN_SLOTS,
    AREA_TAGGED_SLOTS,
    DATA_AREAS,
    AREA_CHECKSUMS = DATA_AREAS, /* one for each data area */
    AREA_COUNTERS = AREA_CHECKSUMS + DATA_AREAS,
    AREA_HEADERS,
    AREA_CHANNELS_FORWARD,
    AREA_CHANNELS_REVERSE,
    AREA_COUNT,
};

/* Finds the areas of this host's arena that `sender` may write to for `receiver`. */
void wire_areas(const struct arena *arena, int sender, int receiver,
                struct region areas[AREA_COUNT]);

enum record_kind {
    RECORD_PUT = 1,     /* `value` bytes follow, padded to 8 */
    RECORD_SIGNAL,      /* sets a counter to `value` */
    RECORD_ACK_REQUEST, /* asks to acknowledge the sequence number in `offset` */
    RECORD_ACK,         /* all up to the sequence number in `offset` is in the arena */
    RECORD_STATE,       /* the sender's rank_state is now `value` */
    RECORD_STATE_ACK,   /* that has arrived */
};

struct record {
    uint16_t kind, area;
    uint32_t value;
    uint64_t offset;
};

/* A frame that is being written. */
struct frame {
    char *base;
    size_t bytes;
};

/* Returns how many bytes of data may follow the next record; negative if no record fits. */
static inline ptrdiff_t frame_room(const struct frame *frame) {
    return FRAME_BYTES - TAG_BYTES - (ptrdiff_t)(frame->bytes + sizeof(struct record));
}

void frame_add(struct frame *frame, struct record record, const void *data, size_t bytes);

/* What the peer's records have said, besides their writes. */
struct wire_state {
    uint64_t sequence_to_ack; /* 0 if none is owed */
    uint64_t acked_sequence;
    uint32_t peer_state, acked_state;
    bool owes_state_ack;
};

/* Applies the records that follow a frame's destination. They are not trusted: returns false at
 * the first that is unknown or out of bounds. */
bool wire_read(const char *frame, size_t bytes, const struct region areas[AREA_COUNT],
               struct wire_state *wire);
