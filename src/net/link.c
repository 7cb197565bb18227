#include "net/link.h"

#include "shm/doorbell.h"
#include "wait/failure.h"

#include <stdio.h>

/* Up to here, a copy through a frame costs less than a write of its own. */
#define MOST_FRAMED_BYTES (8 * KIB)

_Static_assert(FRAMES_IN <= (int)FABRIC_MOST_RECEIVES &&
                   FRAMES_OUT + MOST_WRITES <= FABRIC_MOST_SENDS,
               "they fit");

void link_open(struct link *link, struct arena *arena, const struct fabric_mr *region,
               char *frames) {
    link->arena = arena;
    link->frames = region;
    wire_areas(arena, arena->rank, link->peer, link->areas_out);
    wire_areas(arena, link->peer, arena->rank, link->areas_in);
    for (int i = 0; i < FRAMES_OUT; i++, frames += FRAME_BYTES)
        link->sends[i] = (struct operation){link, OPERATION_SEND, .frame = frames};
    for (int i = 0; i < FRAMES_IN; i++, frames += FRAME_BYTES)
        link->receives[i] = (struct operation){link, OPERATION_RECEIVE, .frame = frames};
    link->write = (struct operation){link, .kind = OPERATION_WRITE};
}

/* ---- Parcels ---- */

void link_queue(struct link *link, const void *to, struct parcel parcel) {
    if (atomic_load(&link->is_abandoned) || arena_has_failed(link->arena))
        return;
    uint16_t area = 0;
    while (area < AREA_COUNT && !extent_holds(link->areas_out[area], to))
        area++;
    uint32_t queued = atomic_load_explicit(&link->queued, memory_order_relaxed);
    if (area == AREA_COUNT || queued - atomic_load(&link->taken) == MOST_PARCELS) {
        arena_fail_here(link->arena,
                        fail(FERRY_CORRUPTED, "something has overwritten a counter in the arena"));
        return;
    }
    parcel.record.area = area;
    parcel.record.offset = (size_t)((const char *)to - link->areas_out[area].base);
    link->parcels[queued % MOST_PARCELS] = parcel;
    if (parcel.needs_ack)
        link->last_sequence = parcel.sequence;
    atomic_store(&link->queued, queued + 1);
}

static bool is_acked(const struct link *link, uint64_t sequence) {
    return atomic_load(&link->acked_sequence) >= MIN(sequence, link->last_sequence) ||
           atomic_load(&link->is_abandoned);
}

bool link_is_acked(struct link *link, uint64_t sequence) {
    if (is_acked(link, sequence))
        return true;
    atomic_store(&link->is_awaited, true);
    return is_acked(link, sequence);
}

static void tell_passes(struct link *link) {
    if (atomic_exchange(&link->is_awaited, false))
        arena_ring(link->arena);
}

static bool has_parcel(const struct link *link) {
    return atomic_load_explicit(&link->taken, memory_order_relaxed) != atomic_load(&link->queued);
}

static struct parcel *next_parcel(struct link *link) {
    return &link->parcels[atomic_load_explicit(&link->taken, memory_order_relaxed) % MOST_PARCELS];
}

static void take_parcel(struct link *link) {
    atomic_fetch_add(&link->taken, 1);
}

static bool goes_by_itself(const struct parcel *parcel) {
    return parcel->record.kind == RECORD_PUT && parcel->record.area < DATA_AREAS &&
           parcel->record.value > MOST_FRAMED_BYTES;
}

/* ---- Sending ---- */

void link_break(struct link *link, const char *reason) {
    if (link->broke_at)
        return;
    link->broke_at = clock_now();
    snprintf(link->breakage, sizeof link->breakage, "%s", reason);
}

void link_abandon(struct link *link) {
    atomic_store(&link->is_abandoned, true);
    tell_passes(link);
}

static bool has_begun(struct link *link, ferry_result result) {
    link->is_stalled |= result == FERRY_PENDING;
    if (result != FERRY_OK && result != FERRY_PENDING)
        link_break(link, ferry_last_error());
    return result == FERRY_OK;
}

/* Memory is registered at its first use, so that an unused group pins none. */
static const struct fabric_mr *region_of(struct link *link, struct extent extent, bool is_target) {
    const struct fabric_mr *region;
    ferry_result result =
        fabric_region(link->fabric, extent.base, extent.bytes, is_target, &region);
    if (result == FERRY_OK)
        return region;
    arena_fail_here(link->arena, result);
    return NULL;
}

static bool write_parcel(struct link *link, const struct parcel *parcel) {
    const struct arena *arena = link->arena;
    struct record record = parcel->record;
    struct extent slots = {arena_slots(arena, arena->rank), SLOT_COUNT * arena->slot_bytes};
    bool is_in_slots = extent_holds(slots, parcel->from);
    const struct fabric_mr *source =
        region_of(link, is_in_slots ? slots : link->areas_out[record.area],
                  !is_in_slots && record.area == AREA_RECV_BUFFERS);
    struct area_key key = link->talk.keys[record.area];
    if (!source ||
        !has_begun(link, fabric_write(link->endpoint, source, parcel->from, record.value,
                                      key.address + record.offset, key.key, &link->write)))
        return false;
    link->writes_under_way++;
    take_parcel(link);
    return true;
}

static void add_answers(struct link *link, struct frame *frame) {
    for (int area = 0; area < DATA_AREAS; area++) {
        const struct fabric_mr *target =
            link->talk.asked_for >> area & 1 ? region_of(link, link->areas_in[area], true) : NULL;
        if (target)
            frame_add(frame, (struct record){RECORD_KEY, .area = (uint16_t)area},
                      &(struct area_key){target->address, target->key}, sizeof(struct area_key));
    }
    if (link->talk.sequence_to_ack)
        frame_add(frame, (struct record){RECORD_ECHO, .offset = link->talk.sequence_to_ack}, NULL,
                  0);
    link->talk.asked_for = 0;
    link->talk.sequence_to_ack = 0;
}

/* Gives whether all of it fitted. If not, the parcel is left as the rest. */
static bool add_parcel(struct frame *frame, struct parcel *parcel) {
    struct record record = parcel->record;
    if (record.kind == RECORD_SIGNAL) {
        frame_add(frame, record, NULL, 0);
        return true;
    }
    record.value = (uint32_t)MIN(record.value, frame_room(frame));
    frame_add(frame, record, parcel->from, record.value);
    parcel->from += record.value;
    parcel->record.offset += record.value;
    parcel->record.value -= record.value;
    return parcel->record.value == 0;
}

static void fill_frame(struct link *link, struct frame *frame) {
    add_answers(link, frame);
    struct parcel *parcel;
    while ((parcel = has_parcel(link) ? next_parcel(link) : NULL) && !goes_by_itself(parcel) &&
           frame_room(frame) > 0 && add_parcel(frame, parcel)) {
        link->framed_sequence = parcel->sequence;
        if (parcel->needs_ack)
            link->due_sequence = MAX(link->due_sequence, parcel->sequence);
        take_parcel(link);
    }
    if (frame_room(frame) >= 0 && link->asked_sequence < link->due_sequence &&
        link->due_sequence <= link->framed_sequence) {
        link->asked_sequence = link->framed_sequence;
        frame_add(frame, (struct record){RECORD_CALL, .offset = link->asked_sequence}, NULL, 0);
    }
    if (frame_room(frame) >= 0 && parcel && goes_by_itself(parcel) &&
        !(link->keys_asked >> parcel->record.area & 1)) {
        link->keys_asked |= 1U << parcel->record.area;
        frame_add(frame, (struct record){RECORD_ASK, .area = parcel->record.area}, NULL, 0);
    }
}

/* After a failure, devices run on over the slots. So a post leaves only once the data before it has
 * been read, and if there was still no failure then. */
static bool send_frame(struct link *link) {
    if (link->writes_under_way || link->sends_begun - link->sends_ended == FRAMES_OUT)
        return false;
    struct operation *send = &link->sends[link->sends_begun % FRAMES_OUT];
    struct frame frame = {send->frame, link->unsent_bytes};
    if (!frame.bytes)
        fill_frame(link, &frame);
    link->unsent_bytes = frame.bytes;
    if (!frame.bytes || arena_has_failed(link->arena) ||
        !has_begun(link, fabric_send(link->endpoint, link->frames, frame.base, frame.bytes, send)))
        return false;
    send->is_under_way = true;
    link->sends_begun++;
    link->unsent_bytes = 0;
    return true;
}

static bool send_next(struct link *link) {
    const struct parcel *parcel = next_parcel(link);
    bool can_write = has_parcel(link) && goes_by_itself(parcel) && !link->unsent_bytes &&
                     link->talk.has_key >> parcel->record.area & 1;
    return can_write ? link->writes_under_way < MOST_WRITES && write_parcel(link, parcel)
                     : send_frame(link);
}

bool link_pump(struct link *link) {
    bool began = false;
    link->is_stalled = false;
    for (struct operation *each = link->receives; each < link->receives + FRAMES_IN; each++)
        if (!each->is_under_way && !link->broke_at)
            began |= each->is_under_way = has_begun(
                link, fabric_receive(link->endpoint, link->frames, each->frame, FRAME_BYTES, each));
    while (!link->broke_at && !atomic_load(&link->is_abandoned) && !arena_has_failed(link->arena) &&
           send_next(link))
        began = true;
    return began;
}

/* ---- Completions ---- */

static void end_sends(struct link *link) {
    while (link->sends_ended != link->sends_begun &&
           !link->sends[link->sends_ended % FRAMES_OUT].is_under_way)
        link->sends_ended++;
}

static void read_frame(struct link *link, const char *frame, size_t bytes) {
    struct arena *arena = link->arena;
    if (bytes > FRAME_BYTES || !wire_read(frame, bytes, link->areas_in, &link->talk))
        arena_fail_here(arena,
                        fail(FERRY_CORRUPTED, "what rank %d sent over the network is unreadable",
                             global_rank(arena->rank_map, link->peer)));
    arena_ring_for(arena, link->peer);
    if (link->talk.acked_sequence > atomic_load(&link->acked_sequence)) {
        atomic_store(&link->acked_sequence, link->talk.acked_sequence);
        tell_passes(link);
    }
}

void link_complete(const struct fabric_event *completion) {
    struct operation *operation = completion->owner;
    struct link *link = operation->link;
    if (completion->failure) {
        link_break(link, completion->failure);
        return;
    }
    operation->is_under_way = false;
    if (operation->kind == OPERATION_WRITE)
        link->writes_under_way--;
    else if (operation->kind == OPERATION_SEND)
        end_sends(link);
    else
        read_frame(link, operation->frame, completion->bytes);
}

void link_ask_for_echo(struct link *link) {
    link->flush_sequence = link->parcels[(atomic_load(&link->queued) - 1) % MOST_PARCELS].sequence;
    link->due_sequence = MAX(link->due_sequence, link->flush_sequence);
}

bool link_awaits_echo(const struct link *link) {
    return !atomic_load(&link->is_abandoned) &&
           atomic_load(&link->acked_sequence) < link->flush_sequence;
}
