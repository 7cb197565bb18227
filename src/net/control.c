#include "net/control.h"

#include "base/shared_words.h"
#include "diag/recorder.h"
#include "net/event_loop.h"
#include "net/socket.h"

#include <errno.h>
#include <stdio.h>

ferry_result control_open(struct control_channel *control, int socket, bool is_client,
                          const struct tls_key *key, void *owner) {
    *control = (struct control_channel){.socket = socket};
    TRY(tls_open(socket, is_client, key, &control->tls));
    return event_loop_add(socket, owner);
}

static void close_socket(struct control_channel *control) {
    if (control->socket >= 0)
        event_loop_remove(control->socket);
    socket_close(&control->socket);
}

void control_free(struct control_channel *control) {
    close_socket(control);
    tls_close(&control->tls);
}

static bool is_close(int error) {
    return error == 0 || error == ECONNRESET || error == EPIPE;
}

/* Returns `has_succeeded`, which comes from a call of tls.h. */
static bool check(struct control_channel *control, bool has_succeeded) {
    if (has_succeeded || errno == EAGAIN || errno == EINTR)
        return has_succeeded;
    control->error = errno;
    control->state = is_close(errno) ? CONNECTION_CLOSED : CONNECTION_LOST;
    close_socket(control);
    return false;
}

/* A peer that has closed may have sent more first, so only a receive takes that for the end. */
static bool check_sending(struct control_channel *control, bool has_succeeded) {
    return (has_succeeded || !is_close(errno)) && check(control, has_succeeded);
}

bool control_handshake(struct control_channel *control) {
    return !control->state && check(control, tls_handshake(control->tls));
}

void control_send(struct control_channel *control, const struct control_message *message) {
    if (!control->state)
        check_sending(control, tls_send(control->tls, message, sizeof *message));
}

bool control_flush(struct control_channel *control) {
    return !control->state && check_sending(control, tls_flush(control->tls));
}

bool control_receive(struct control_channel *control, struct control_message *message) {
    return !control->state && check(control, tls_receive(control->tls, message, sizeof *message));
}

/* ---- Messages ---- */

void control_pack_flight_record(struct control_message *message, const struct arena *arena) {
    const struct rank_block *own = arena_own_block(arena);
    *message = (struct control_message){.kind = CONTROL_FLIGHT_RECORD, .sent_at = clock_now()};
    flight_record_read(&own->flight_record, &message->flight_record);
    load_words(&message->note, &own->note, sizeof message->note);
}

uint64_t control_flight_record_stamp(const struct arena *arena) {
    const struct rank_block *own = arena_own_block(arena);
    const struct flight_record *record = &own->flight_record;
    const void *words[] = {&record->totals.begun, &record->totals.ended,     &record->stall.seen_at,
                           &record->refusal,      &record->chain.good_until, &own->note.good_until};
    uint64_t stamp = 0;
    for (size_t at = 0; at < COUNT_OF(words); at++) {
        uint64_t word;
        load_words(&word, words[at], sizeof word);
        stamp = stamp * 1000003 + word;
    }
    return stamp;
}

/* Converts a time from the sender's clock to this host's, as monotonic clocks differ in their
 * start. */
static void move_to_own_clock(int64_t *time, const struct control_message *message, int64_t now) {
    *time = (int64_t)((uint64_t)*time - (uint64_t)message->sent_at + (uint64_t)now);
}

static void copy_flight_record(struct control_message message, struct rank_block *block) {
    int64_t now = clock_now();
    move_to_own_clock(&message.flight_record.stall.seen_at, &message, now);
    move_to_own_clock(&message.flight_record.chain.good_until, &message, now);
    move_to_own_clock(&message.note.good_until, &message, now);
    store_words(&block->flight_record, &message.flight_record, sizeof message.flight_record);
    store_words(&block->note, &message.note, sizeof message.note);
}

bool control_apply(const struct control_message *message, struct arena *arena, int peer) {
    if (message->kind == CONTROL_FLIGHT_RECORD) {
        if (topology_relay(&arena->topology, arena->topology.host, peer) == arena->rank)
            copy_flight_record(*message, &arena->blocks[peer]);
    } else if (message->kind == CONTROL_FAILURE && is_failure(message->result)) {
        char text[MESSAGE_BYTES];
        snprintf(text, sizeof text, "%.*s", MESSAGE_BYTES - 1, message->failure);
        arena_adopt_failure(arena, message->result, text);
    } else {
        return false;
    }
    return true;
}
