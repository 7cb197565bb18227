#include "net/data_conn.h"

#include "shm/doorbell.h"
#include "wait/failure.h"

#include <stdio.h>

/* A put up to this size is copied into a frame, which costs less than an RMA write of its own. */
#define MAX_FRAMED_BYTES (8 * KIB)

_Static_assert(FRAMES_IN <= (int)FABRIC_MAX_RECEIVES && FRAMES_OUT + MAX_WRITES <= FABRIC_MAX_SENDS,
               "the endpoint's queues must hold them");

void data_conn_open(struct data_conn *conn, struct arena *arena, const struct fabric_mr *region,
                    char *frames) {
    conn->arena = arena;
    conn->frames = region;
    wire_areas(arena, arena->rank, conn->peer, conn->areas_out);
    wire_areas(arena, conn->peer, arena->rank, conn->areas_in);
    for (int i = 0; i < FRAMES_OUT; i++, frames += FRAME_BYTES)
        conn->sends[i] = (struct operation){conn, OPERATION_SEND, .frame = frames};
    for (int i = 0; i < FRAMES_IN; i++, frames += FRAME_BYTES)
        conn->receives[i] = (struct operation){conn, OPERATION_RECEIVE, .frame = frames};
    conn->write = (struct operation){conn, .kind = OPERATION_WRITE};
}

/* ---- Work requests ---- */

void data_conn_queue(struct data_conn *conn, const void *to, struct work_request request) {
    if (atomic_load(&conn->is_abandoned) || arena_has_failed(conn->arena))
        return;
    uint16_t area = 0;
    while (area < AREA_COUNT && !region_holds(conn->areas_out[area], to))
        area++;
    uint32_t queued = atomic_load_explicit(&conn->queued, memory_order_relaxed);
    if (area == AREA_COUNT || queued - atomic_load(&conn->taken) == MAX_WORK_REQUESTS) {
        arena_fail_here(conn->arena,
                        fail(FERRY_CORRUPTED, "something has overwritten a counter in the arena"));
        return;
    }
    request.record.area = area;
    request.record.offset = (size_t)((const char *)to - conn->areas_out[area].base);
    conn->requests[queued % MAX_WORK_REQUESTS] = request;
    if (request.needs_ack)
        conn->last_sequence = request.sequence;
    atomic_store(&conn->queued, queued + 1);
}

static bool is_acked(const struct data_conn *conn, uint64_t sequence) {
    return atomic_load(&conn->acked_sequence) >= MIN(sequence, conn->last_sequence) ||
           atomic_load(&conn->is_abandoned);
}

bool data_conn_is_acked(struct data_conn *conn, uint64_t sequence) {
    if (is_acked(conn, sequence))
        return true;
    atomic_store(&conn->is_awaited, true);
    return is_acked(conn, sequence);
}

static void wake_scheduler(struct data_conn *conn) {
    if (atomic_exchange(&conn->is_awaited, false))
        arena_ring(conn->arena);
}

static bool has_request(const struct data_conn *conn) {
    return atomic_load_explicit(&conn->taken, memory_order_relaxed) != atomic_load(&conn->queued);
}

static struct work_request *next_request(struct data_conn *conn) {
    return &conn->requests[atomic_load_explicit(&conn->taken, memory_order_relaxed) %
                           MAX_WORK_REQUESTS];
}

static void take_request(struct data_conn *conn) {
    atomic_fetch_add(&conn->taken, 1);
}

static bool is_direct_write(const struct work_request *request) {
    return request->record.kind == RECORD_PUT && request->record.area < DATA_AREAS &&
           request->record.value > MAX_FRAMED_BYTES;
}

/* ---- Sending ---- */

void data_conn_break(struct data_conn *conn, const char *reason) {
    if (conn->broke_at)
        return;
    conn->broke_at = clock_now();
    snprintf(conn->break_reason, sizeof conn->break_reason, "%s", reason);
}

void data_conn_abandon(struct data_conn *conn) {
    atomic_store(&conn->is_abandoned, true);
    wake_scheduler(conn);
}

static bool was_posted(struct data_conn *conn, ferry_result result) {
    conn->is_stalled |= result == FERRY_PENDING;
    if (result != FERRY_OK && result != FERRY_PENDING)
        data_conn_break(conn, ferry_last_error());
    return result == FERRY_OK;
}

/* Returns the region's registration, or fails the communicator and returns NULL. Memory is
 * registered at its first use, so that an unused communicator pins none. */
static const struct fabric_mr *registration_of(struct data_conn *conn, struct region region,
                                               bool is_target) {
    const struct fabric_mr *mr;
    ferry_result result = fabric_region(conn->fabric, region.base, region.bytes, is_target, &mr);
    if (result == FERRY_OK)
        return mr;
    arena_fail_here(conn->arena, result);
    return NULL;
}

static bool write_directly(struct data_conn *conn, const struct work_request *request) {
    const struct arena *arena = conn->arena;
    struct record record = request->record;
    struct region slots = {arena_slots(arena, arena->rank), SLOT_COUNT * arena->slot_bytes};
    bool is_in_slots = region_holds(slots, request->from);
    const struct fabric_mr *source =
        registration_of(conn, is_in_slots ? slots : conn->areas_out[record.area],
                        !is_in_slots && record.area == AREA_RECV_BUFFERS);
    struct area_key key = conn->wire.keys[record.area];
    if (!source ||
        !was_posted(conn, fabric_write(conn->endpoint, source, request->from, record.value,
                                       key.address + record.offset, key.key, &conn->write)))
        return false;
    conn->writes_in_flight++;
    take_request(conn);
    return true;
}

static void add_replies(struct data_conn *conn, struct frame *frame) {
    for (int area = 0; area < DATA_AREAS; area++) {
        const struct fabric_mr *target = conn->wire.keys_owed >> area & 1
                                             ? registration_of(conn, conn->areas_in[area], true)
                                             : NULL;
        if (target)
            frame_add(frame, (struct record){RECORD_KEY, .area = (uint16_t)area},
                      &(struct area_key){target->address, target->key}, sizeof(struct area_key));
    }
    if (conn->wire.sequence_to_ack)
        frame_add(frame, (struct record){RECORD_ACK, .offset = conn->wire.sequence_to_ack}, NULL,
                  0);
    conn->wire.keys_owed = 0;
    conn->wire.sequence_to_ack = 0;
}

/* Adds as much of the request as fits, and leaves the rest in it. Returns true if all of it
 * fitted. */
static bool add_request(struct frame *frame, struct work_request *request) {
    struct record record = request->record;
    if (record.kind == RECORD_SIGNAL) {
        frame_add(frame, record, NULL, 0);
        return true;
    }
    record.value = (uint32_t)MIN(record.value, frame_room(frame));
    frame_add(frame, record, request->from, record.value);
    request->from += record.value;
    request->record.offset += record.value;
    request->record.value -= record.value;
    return request->record.value == 0;
}

static void fill_frame(struct data_conn *conn, struct frame *frame) {
    add_replies(conn, frame);
    struct work_request *request;
    while ((request = has_request(conn) ? next_request(conn) : NULL) && !is_direct_write(request) &&
           frame_room(frame) > 0 && add_request(frame, request)) {
        conn->framed_sequence = request->sequence;
        if (request->needs_ack)
            conn->due_sequence = MAX(conn->due_sequence, request->sequence);
        take_request(conn);
    }
    if (frame_room(frame) >= 0 && conn->requested_sequence < conn->due_sequence &&
        conn->due_sequence <= conn->framed_sequence) {
        conn->requested_sequence = conn->framed_sequence;
        frame_add(frame, (struct record){RECORD_ACK_REQUEST, .offset = conn->requested_sequence},
                  NULL, 0);
    }
    if (frame_room(frame) >= 0 && request && is_direct_write(request) &&
        !(conn->keys_requested >> request->record.area & 1)) {
        conn->keys_requested |= 1U << request->record.area;
        frame_add(frame, (struct record){RECORD_KEY_REQUEST, .area = request->record.area}, NULL,
                  0);
    }
}

/* Sends one frame if it can. After a failure, devices no longer wait and may overwrite the slots.
 * So a frame with signals leaves only after all earlier writes have read their data, and only if
 * there was still no failure then. */
static bool send_frame(struct data_conn *conn) {
    if (conn->writes_in_flight || conn->sends_posted - conn->sends_completed == FRAMES_OUT)
        return false;
    struct operation *send = &conn->sends[conn->sends_posted % FRAMES_OUT];
    struct frame frame = {send->frame, conn->unsent_bytes};
    if (!frame.bytes)
        fill_frame(conn, &frame);
    conn->unsent_bytes = frame.bytes;
    if (!frame.bytes || arena_has_failed(conn->arena) ||
        !was_posted(conn, fabric_send(conn->endpoint, conn->frames, frame.base, frame.bytes, send)))
        return false;
    send->is_in_flight = true;
    conn->sends_posted++;
    conn->unsent_bytes = 0;
    return true;
}

static bool send_next(struct data_conn *conn) {
    const struct work_request *request = next_request(conn);
    bool can_write = has_request(conn) && is_direct_write(request) && !conn->unsent_bytes &&
                     conn->wire.has_key >> request->record.area & 1;
    return can_write ? conn->writes_in_flight < MAX_WRITES && write_directly(conn, request)
                     : send_frame(conn);
}

bool data_conn_progress(struct data_conn *conn) {
    bool began = false;
    conn->is_stalled = false;
    for (struct operation *each = conn->receives; each < conn->receives + FRAMES_IN; each++)
        if (!each->is_in_flight && !conn->broke_at)
            began |= each->is_in_flight = was_posted(
                conn, fabric_receive(conn->endpoint, conn->frames, each->frame, FRAME_BYTES, each));
    while (!conn->broke_at && !atomic_load(&conn->is_abandoned) && !arena_has_failed(conn->arena) &&
           send_next(conn))
        began = true;
    return began;
}

/* ---- Completions ---- */

static void retire_sends(struct data_conn *conn) {
    while (conn->sends_completed != conn->sends_posted &&
           !conn->sends[conn->sends_completed % FRAMES_OUT].is_in_flight)
        conn->sends_completed++;
}

static void read_frame(struct data_conn *conn, const char *frame, size_t bytes) {
    struct arena *arena = conn->arena;
    if (bytes > FRAME_BYTES || !wire_read(frame, bytes, conn->areas_in, &conn->wire))
        arena_fail_here(arena,
                        fail(FERRY_CORRUPTED, "what rank %d sent over the network is unreadable",
                             global_rank(arena->rank_map, conn->peer)));
    arena_ring_for(arena, conn->peer);
    if (conn->wire.acked_sequence > atomic_load(&conn->acked_sequence)) {
        atomic_store(&conn->acked_sequence, conn->wire.acked_sequence);
        wake_scheduler(conn);
    }
}

void data_conn_complete(const struct fabric_event *completion) {
    struct operation *operation = completion->owner;
    struct data_conn *conn = operation->conn;
    if (completion->failure) {
        data_conn_break(conn, completion->failure);
        return;
    }
    operation->is_in_flight = false;
    if (operation->kind == OPERATION_WRITE)
        conn->writes_in_flight--;
    else if (operation->kind == OPERATION_SEND)
        retire_sends(conn);
    else
        read_frame(conn, operation->frame, completion->bytes);
}

void data_conn_start_flush(struct data_conn *conn) {
    conn->flush_sequence =
        conn->requests[(atomic_load(&conn->queued) - 1) % MAX_WORK_REQUESTS].sequence;
    conn->due_sequence = MAX(conn->due_sequence, conn->flush_sequence);
}

bool data_conn_is_flushing(const struct data_conn *conn) {
    return !atomic_load(&conn->is_abandoned) &&
           atomic_load(&conn->acked_sequence) < conn->flush_sequence;
}
