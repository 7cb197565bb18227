#include "net/remote.h"

#include "net/event_loop.h"
#include "shm/doorbell.h"

#include <stdio.h>

static _Atomic(struct remote *) signalled;

/* ---- Work requests ---- */

void remote_queue(struct remote *remote, const void *to, struct work_request request) {
    struct arena *arena = remote->net->arena;
    if (atomic_load(&remote->is_abandoned) || arena_has_failed(arena))
        return;
    uint16_t area = 0;
    while (area < AREA_COUNT && !region_holds(remote->areas_out[area], to))
        area++;
    uint32_t queued = atomic_load_explicit(&remote->queued, memory_order_relaxed);
    if (area == AREA_COUNT || queued - atomic_load(&remote->taken) == MAX_WORK_REQUESTS) {
        arena_fail_here(arena,
                        fail(FERRY_CORRUPTED, "something has overwritten a counter in the arena"));
        return;
    }
    request.record.area = area;
    request.record.offset = (size_t)((const char *)to - remote->areas_out[area].base);
    remote->requests[queued % MAX_WORK_REQUESTS] = request;
    if (request.needs_ack)
        remote->last_sequence = request.sequence;
    atomic_store(&remote->queued, queued + 1);
}

static bool is_acked(const struct remote *remote, uint64_t sequence) {
    return atomic_load(&remote->acked_sequence) >= MIN(sequence, remote->last_sequence) ||
           atomic_load(&remote->is_abandoned);
}

bool remote_is_acked(struct remote *remote, uint64_t sequence) {
    if (is_acked(remote, sequence))
        return true;
    atomic_store(&remote->is_awaited, true);
    return is_acked(remote, sequence);
}

static void wake_scheduler(struct remote *remote) {
    if (atomic_exchange(&remote->is_awaited, false))
        arena_ring(remote->net->arena);
}

void remote_signal(struct remote *remote) {
    if (!atomic_exchange(&remote->is_signalled, true)) {
        remote->next_signalled = atomic_load(&signalled);
        while (!atomic_compare_exchange_weak(&signalled, &remote->next_signalled, remote))
            continue;
    }
    event_loop_wake();
}

/* ---- Turns on the link ---- */

static void give_turn(struct remote *remote) {
    if (remote->is_ready || !remote->link)
        return;
    remote->is_ready = true;
    TAILQ_INSERT_TAIL(&remote->link->ready, remote, in_turn);
}

static void end_turn(struct remote *remote) {
    if (remote->is_ready)
        TAILQ_REMOVE(&remote->link->ready, remote, in_turn);
    remote->is_ready = false;
}

void remotes_take_signals(void) {
    if (!atomic_load(&signalled))
        return;
    for (struct remote *remote = atomic_exchange(&signalled, NULL), *next; remote; remote = next) {
        next = remote->next_signalled;
        atomic_store(&remote->is_signalled, false);
        give_turn(remote);
    }
}

void remote_attach(struct remote *remote, struct link *link) {
    remote_detach(remote);
    remote->link = link;
    TAILQ_INSERT_TAIL(&link->remotes, remote, on_link);
}

void remote_detach(struct remote *remote) {
    if (!remote->link)
        return;
    end_turn(remote);
    TAILQ_REMOVE(&remote->link->remotes, remote, on_link);
    remote->link = NULL;
    remote->far_net = 0;
    remote->has_asked = false;
    remote->connection = CONNECTION_OPEN;
}

/* ---- Frames ---- */

static struct destination destination_of(const struct remote *remote) {
    return (struct destination){remote->far_net, remote->net->rank, 0};
}

static struct work_request *next_request(struct remote *remote) {
    uint32_t taken = atomic_load_explicit(&remote->taken, memory_order_relaxed);
    return taken == atomic_load(&remote->queued) || atomic_load(&remote->is_abandoned)
               ? NULL
               : &remote->requests[taken % MAX_WORK_REQUESTS];
}

static void add_replies(struct wire_state *wire, struct frame *frame) {
    if (wire->sequence_to_ack)
        frame_add(frame, (struct record){RECORD_ACK, .offset = wire->sequence_to_ack}, NULL, 0);
    if (wire->owes_state_ack)
        frame_add(frame, (struct record){RECORD_STATE_ACK, .value = wire->peer_state}, NULL, 0);
    wire->sequence_to_ack = 0;
    wire->owes_state_ack = false;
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

/* A new state follows all that was queued before it, so a departure overtakes no data. Returns
 * whether the remote may have more to send. */
static bool fill_frame(struct remote *remote, struct frame *frame) {
    uint32_t state = atomic_load(&remote->net->state);
    add_replies(&remote->wire, frame);
    struct work_request *request;
    while ((request = next_request(remote)) && frame_room(frame) > 0 &&
           add_request(frame, request)) {
        remote->framed_sequence = request->sequence;
        if (request->needs_ack)
            remote->due_sequence = request->sequence;
        atomic_fetch_add(&remote->taken, 1);
    }
    if (frame_room(frame) >= 0 && remote->requested_sequence < remote->due_sequence) {
        remote->requested_sequence = remote->framed_sequence;
        frame_add(frame, (struct record){RECORD_ACK_REQUEST, .offset = remote->requested_sequence},
                  NULL, 0);
    }
    if (frame_room(frame) >= 0 && !request && state != remote->framed_state) {
        remote->framed_state = state;
        frame_add(frame, (struct record){RECORD_STATE, .value = state}, NULL, 0);
    }
    return request || frame_room(frame) < 0;
}

/* After a failure, devices no longer wait and may overwrite the slots. So a frame leaves only if
 * there was still no failure after its data was read. */
bool remotes_send_frames(struct link *link) {
    bool has_sent = false;
    struct remote *remote;
    for (char *room;
         (remote = TAILQ_FIRST(&link->ready)) && (room = data_conn_next_frame(&link->data));) {
        struct destination to = destination_of(remote);
        struct frame frame = {memcpy(room, &to, sizeof to), sizeof to};
        bool has_more = fill_frame(remote, &frame);
        end_turn(remote);
        if (frame.bytes == sizeof to || arena_has_failed(remote->net->arena))
            continue;
        data_conn_send(&link->data, frame.bytes);
        has_sent = true;
        if (has_more)
            give_turn(remote);
    }
    return has_sent;
}

bool remote_read_records(struct remote *remote, const char *records, size_t bytes) {
    struct arena *arena = remote->net->arena;
    struct wire_state *wire = &remote->wire;
    if (!wire_read(records, bytes, remote->areas_in, wire))
        return false;
    if (wire->owes_state_ack)
        atomic_store(&arena->remote_ranks[remote->peer].state, (uint8_t)wire->peer_state);
    if (wire->peer_state == RANK_LEFT)
        remote_abandon(remote);
    arena_ring_for(arena, remote->peer);
    if (wire->acked_state)
        atomic_store(&remote->acked_state, wire->acked_state);
    if (wire->acked_sequence > atomic_load(&remote->acked_sequence)) {
        atomic_store(&remote->acked_sequence, wire->acked_sequence);
        wake_scheduler(remote);
    }
    if (wire->sequence_to_ack || wire->owes_state_ack)
        give_turn(remote);
    return true;
}

/* ---- Departures and failures ---- */

void remote_abandon(struct remote *remote) {
    atomic_store(&remote->is_abandoned, true);
    wake_scheduler(remote);
}

void remote_end(struct remote *remote, enum connection_state how) {
    if (remote->connection)
        return;
    remote->connection = how;
    remote->ended_at = clock_now();
    if (how == CONNECTION_CLOSED && remote->net->phase == NET_RUNNING)
        remote_abandon(remote);
}

void remote_send_control(struct remote *remote, struct control_message *message) {
    message->to = destination_of(remote);
    if (remote->link && remote->far_net && !remote->connection)
        control_send(&remote->link->control, message);
}

void remotes_send_failure(struct net *net, ferry_result result, const char *text) {
    if (atomic_exchange(&net->has_sent_failure, true))
        return;
    struct control_message message = {.kind = CONTROL_FAILURE, .result = result};
    snprintf(message.failure, sizeof message.failure, "%s", text);
    FOR_EACH_REMOTE (remote, net)
        remote_send_control(remote, &message);
}

void remotes_forward_failure(struct net *net) {
    if (atomic_load(&net->has_sent_failure) || !arena_has_failed(net->arena))
        return;
    ferry_result result = arena_failure(net->arena);
    remotes_send_failure(net, result, ferry_last_error());
}

/* arena_fail would wait for a thread that is failing too, which may be waiting for the lock. */
void remotes_fail(struct net *net, ferry_result result) {
    struct arena *arena = net->arena;
    if (arena_has_failed(arena))
        return;
    struct text text = {0};
    text_add(&text, "on rank %d, %s", arena_global_rank(arena), ferry_last_error());
    text_add_subgroup(&text, arena->rank_map);
    remotes_send_failure(net, result, text.string);
    arena_adopt_failure(arena, result, text.string);
}

void remotes_forget_after_fork(void) {
    atomic_store(&signalled, NULL);
}
