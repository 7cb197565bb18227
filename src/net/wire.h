/* What one rank sends to another on a link: frames of records, which write to the receiver's arena.
 * A record names an area and an offset, never an address, so that it can reach nothing but what its
 * sender has a say in. Numbers are little-endian. */
#pragma once

#include "shm/arena.h"

enum { FRAME_BYTES = 16384 };

enum area {
    /* These hold data, and large writes go to them directly. */
    AREA_RECV_BUFFERS,
    AREA_PLAIN_SLOTS,
    AREA_TAGGED_SLOTS,
    DATA_AREAS,
    AREA_CHECKSUMS = DATA_AREAS, /* one for each of those */
    AREA_COUNTERS = AREA_CHECKSUMS + DATA_AREAS,
    AREA_HEADERS,
    AREA_CHANNELS_FORWARD,
    AREA_CHANNELS_REVERSE,
    AREA_COUNT,
};

struct extent {
    char *base;
    size_t bytes;
};

static inline bool extent_holds(struct extent extent, const void *address) {
    return (uintptr_t)address - (uintptr_t)extent.base < extent.bytes;
}

/* Where, in this host's arena, the areas of that direction lie. */
void wire_areas(const struct arena *arena, int sender, int receiver,
                struct extent areas[AREA_COUNT]);

enum record_kind {
    RECORD_PUT = 1,     /* `value` bytes follow, padded to 8 */
    RECORD_SIGNAL,      /* sets a counter to `value` */
    RECORD_KEY_REQUEST, /* for the key to a data area */
    RECORD_KEY,         /* a struct area_key follows */
    RECORD_ACK_REQUEST, /* asks for an acknowledgement; `offset` is the sender's latest ticket */
    RECORD_ACK,         /* acknowledges that all up to the ticket in `offset` is in the arena */
};

struct record {
    uint16_t kind, area;
    uint32_t value;
    uint64_t offset;
};

struct area_key {
    uint64_t address, key;
};

/* A frame that is being written. */
struct frame {
    char *base;
    size_t bytes;
};

/* How many bytes may follow the next record; negative if not even that fits. */
static inline ptrdiff_t frame_room(const struct frame *frame) {
    return FRAME_BYTES - (ptrdiff_t)(frame->bytes + sizeof(struct record));
}

void frame_add(struct frame *frame, struct record record, const void *data, size_t bytes);

/* What the peer has said of the link itself. Masks have a bit for each data area. */
struct wire_state {
    unsigned keys_owed, has_key;
    struct area_key keys[DATA_AREAS];
    uint64_t sequence_to_ack; /* 0 if none is owed */
    uint64_t acked_sequence;
};

/* Applies a frame's records in order. It may hold anything: gives false at the first record that is
 * not understood or out of bounds. */
bool wire_read(const char *frame, size_t bytes, const struct extent areas[AREA_COUNT],
               struct wire_state *wire);
