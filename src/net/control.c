#include "net/control.h"

#include "base/shared_words.h"
#include "diag/recorder.h"
#include "net/socket.h"
#include "net/tcp.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void control_open(struct control_channel *control, int socket) {
    pthread_mutex_lock(&lock);
    control->socket = socket;
    control->owes_flight_record = true;
    control->is_open = true;
    pthread_mutex_unlock(&lock);
}

void control_close(struct control_channel *control) {
    pthread_mutex_lock(&lock);
    if (control->is_open)
        socket_close(&control->socket);
    control->is_open = false;
    pthread_mutex_unlock(&lock);
}

void control_forget_after_fork(void) {
    pthread_mutex_init(&lock, NULL);
}

/* The send never waits for room: only a few messages are ever outstanding. */
void control_send(struct control_channel *control, const struct control_message *message) {
    pthread_mutex_lock(&lock);
    if (control->is_open && !socket_send(control->socket, message, sizeof *message, -1, 0) &&
        errno != EPIPE && errno != ECONNRESET)
        atomic_store(&control->is_cut, true);
    pthread_mutex_unlock(&lock);
}

bool control_is_flushed(struct control_channel *control) {
    pthread_mutex_lock(&lock);
    bool is_flushed = !control->is_open || tcp_is_flushed(control->socket);
    pthread_mutex_unlock(&lock);
    return is_flushed;
}

const struct control_message *control_receive(struct control_channel *control) {
    struct control_message *message = &control->incoming;
    /* epoll may still report a closed socket, while a newly forked child has a copy of it. */
    if (control->state)
        return NULL;
    ssize_t got = recv(control->socket, (char *)message + control->bytes_read,
                       sizeof *message - control->bytes_read, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
        bool was_closed = got == 0 || errno == ECONNRESET || errno == EPIPE;
        control_close(control);
        control->state =
            was_closed && !atomic_load(&control->is_cut) ? CONNECTION_CLOSED : CONNECTION_LOST;
        control->ended_at = clock_now();
    }
    if (got <= 0 || (control->bytes_read += (size_t)got) < sizeof *message)
        return NULL;
    control->bytes_read = 0;
    if (message->kind == CONTROL_FLIGHT_RECORD)
        control->owes_flight_record = true;
    else
        tcp_acknowledge(control->socket);
    return message;
}

/* ---- Messages ---- */

void control_pack_flight_record(struct control_message *message, const struct arena *arena) {
    const struct rank_block *own = arena_own_block(arena);
    *message = (struct control_message){CONTROL_FLIGHT_RECORD, .sent_at = clock_now()};
    flight_record_read(&own->flight_record, &message->flight_record);
    load_words(&message->note, &own->note, sizeof message->note);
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
    atomic_store(&block->heard_at, now);
}

bool control_apply(const struct control_message *message, struct arena *arena, int peer) {
    if (message->kind == CONTROL_FLIGHT_RECORD) {
        if (topology_relay(&arena->topology, arena->topology.host, peer) == arena->rank)
            copy_flight_record(*message, &arena->blocks[peer]);
    } else if (message->kind == CONTROL_STATE && message->value > 0 &&
               message->value <= RANK_LEFT) {
        atomic_store(&arena->remote_ranks[peer].state, (uint8_t)message->value);
    } else if (message->kind == CONTROL_FAILURE && is_failure(message->value)) {
        char text[MESSAGE_BYTES];
        snprintf(text, sizeof text, "%.*s", MESSAGE_BYTES - 1, message->failure);
        arena_adopt_failure(arena, message->value, text);
    } else {
        return false;
    }
    return true;
}
