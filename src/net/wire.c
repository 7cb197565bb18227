#include "net/wire.h"

#include <string.h>

#define REGION_OF(object) ((struct region){(char *)&(object), sizeof(object)})

static struct region channels_from(const struct arena *arena, int sender, int receiver) {
    return (struct region){(char *)&arena->pairs[arena_pair_number(arena, sender, receiver, 0)],
                           CHANNEL_KINDS * sizeof *arena->pairs};
}

void wire_areas(const struct arena *arena, int sender, int receiver,
                struct region areas[AREA_COUNT]) {
    areas[AREA_RECV_BUFFERS] =
        (struct region){arena->recv_buffers, SLOT_COUNT * arena->recv_buffer_bytes};
    for (int kind = 0; kind < CHANNEL_KINDS; kind++)
        areas[AREA_PLAIN_SLOTS + kind] = (struct region){
            arena_pair_slots(arena, arena_pair_number(arena, sender, receiver, kind)),
            PAIR_SLOT_COUNT * arena->pair_slot_bytes};
    for (int area = 0; area < DATA_AREAS; area++)
        areas[AREA_CHECKSUMS + area] =
            arena->checksums
                ? (struct region){(char *)arena_checksum(arena, areas[area].base),
                                  areas[area].bytes / CACHE_LINE * sizeof *arena->checksums}
                : (struct region){0};
    areas[AREA_COUNTERS] = REGION_OF(arena->blocks[sender].counters);
    areas[AREA_HEADERS] = (struct region){(char *)arena_header(arena, sender, 0),
                                          HEADER_COUNT * sizeof *arena->headers};
    areas[AREA_CHANNELS_FORWARD] = channels_from(arena, sender, receiver);
    areas[AREA_CHANNELS_REVERSE] = channels_from(arena, receiver, sender);
}

void frame_add(struct frame *frame, struct record record, const void *data, size_t bytes) {
    char *at = frame->base + frame->bytes;
    size_t padded = round_up(bytes, sizeof(uint64_t));
    memcpy(at, &record, sizeof record);
    if (bytes)
        memcpy(at + sizeof record, data, bytes);
    memset(at + sizeof record + bytes, 0, padded - bytes);
    frame->bytes += sizeof record + padded;
}

/* Returns the address of the record's target, or NULL unless all `bytes` lie in its area. */
static char *locate(const struct region areas[AREA_COUNT], struct record record, size_t bytes) {
    if (record.area >= AREA_COUNT || record.offset >= areas[record.area].bytes ||
        bytes > areas[record.area].bytes - record.offset)
        return NULL;
    return areas[record.area].base + record.offset;
}

static bool apply(struct record record, const char *data, const struct region areas[AREA_COUNT],
                  struct wire_state *wire) {
    char *to = locate(areas, record, record.kind == RECORD_PUT ? record.value : sizeof(counter));
    if (record.kind == RECORD_PUT && to) {
        memcpy(to, data, record.value);
    } else if (record.kind == RECORD_SIGNAL && to && record.offset % sizeof(counter) == 0) {
        atomic_store((counter *)to, record.value);
    } else if (record.kind == RECORD_STATE && record.value - 1 < RANK_LEFT) {
        wire->peer_state = record.value;
        wire->owes_state_ack = true;
    } else if (record.kind == RECORD_STATE_ACK) {
        wire->acked_state = record.value;
    } else if (record.kind == RECORD_ACK_REQUEST) {
        wire->sequence_to_ack = record.offset;
    } else if (record.kind == RECORD_ACK) {
        wire->acked_sequence = record.offset;
    } else {
        return false;
    }
    return true;
}

bool wire_read(const char *frame, size_t bytes, const struct region areas[AREA_COUNT],
               struct wire_state *wire) {
    for (struct record record; bytes >= sizeof record;) {
        memcpy(&record, frame, sizeof record);
        size_t data_bytes =
            record.kind == RECORD_PUT ? round_up(record.value, sizeof(uint64_t)) : 0;
        if (data_bytes > bytes - sizeof record ||
            !apply(record, frame + sizeof record, areas, wire))
            return false;
        frame += sizeof record + data_bytes;
        bytes -= sizeof record + data_bytes;
    }
    return bytes == 0;
}
