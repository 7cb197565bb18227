#include "net/lifeline.h"

#include "base/shared_words.h"
#include "net/socket.h"
#include "net/tcp.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void lifeline_open(struct lifeline *lifeline, int socket) {
    pthread_mutex_lock(&lock);
    lifeline->socket = socket;
    lifeline->owes_flight_record = true;
    lifeline->is_open = true;
    pthread_mutex_unlock(&lock);
}

void lifeline_close(struct lifeline *lifeline) {
    pthread_mutex_lock(&lock);
    if (lifeline->is_open)
        socket_close(&lifeline->socket);
    lifeline->is_open = false;
    pthread_mutex_unlock(&lock);
}

void lifelines_forget_after_fork(void) {
    pthread_mutex_init(&lock, NULL);
}

/* There is always room, as only a few are ever sent unanswered. */
void lifeline_send(struct lifeline *lifeline, const struct news *news) {
    pthread_mutex_lock(&lock);
    if (lifeline->is_open && !socket_send(lifeline->socket, news, sizeof *news, -1, 0) &&
        errno != EPIPE && errno != ECONNRESET)
        atomic_store(&lifeline->is_cut, true);
    pthread_mutex_unlock(&lock);
}

bool lifeline_is_flushed(struct lifeline *lifeline) {
    pthread_mutex_lock(&lock);
    bool is_flushed = !lifeline->is_open || tcp_is_flushed(lifeline->socket);
    pthread_mutex_unlock(&lock);
    return is_flushed;
}

const struct news *lifeline_receive(struct lifeline *lifeline) {
    struct news *news = &lifeline->incoming;
    /* A child that has just been forked may keep the socket polled. */
    if (lifeline->ending)
        return NULL;
    ssize_t got = recv(lifeline->socket, (char *)news + lifeline->bytes_read,
                       sizeof *news - lifeline->bytes_read, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
        bool was_closed = got == 0 || errno == ECONNRESET || errno == EPIPE;
        lifeline_close(lifeline);
        lifeline->ending =
            was_closed && !atomic_load(&lifeline->is_cut) ? CONNECTION_CLOSED : CONNECTION_LOST;
        lifeline->ended_at = clock_now();
    }
    if (got <= 0 || (lifeline->bytes_read += (size_t)got) < sizeof *news)
        return NULL;
    lifeline->bytes_read = 0;
    if (news->kind == NEWS_FLIGHT_RECORD)
        lifeline->owes_flight_record = true;
    else
        tcp_acknowledge(lifeline->socket);
    return news;
}

/* ---- News ---- */

void news_of_flight_record(struct news *news, const struct arena *arena) {
    const struct rank_block *own = arena_own_block(arena);
    *news = (struct news){NEWS_FLIGHT_RECORD, .sent_at = clock_now()};
    flight_record_read(&own->flight_record, &news->flight_record);
    load_words(&news->note, &own->note, sizeof news->note);
}

/* Each host's clock has its own start. */
static void move_to_own_clock(int64_t *time, const struct news *news, int64_t now) {
    *time = (int64_t)((uint64_t)*time - (uint64_t)news->sent_at + (uint64_t)now);
}

static void copy_flight_record(struct news news, struct rank_block *block) {
    int64_t now = clock_now();
    move_to_own_clock(&news.flight_record.stall.seen_at, &news, now);
    move_to_own_clock(&news.note.good_until, &news, now);
    store_words(&block->flight_record, &news.flight_record, sizeof news.flight_record);
    store_words(&block->note, &news.note, sizeof news.note);
    atomic_store(&block->heard_at, now);
}

bool news_take_in(const struct news *news, struct arena *arena, int peer) {
    if (news->kind == NEWS_FLIGHT_RECORD) {
        if (topology_relay(&arena->topology, arena->topology.host, peer) == arena->rank)
            copy_flight_record(*news, &arena->blocks[peer]);
    } else if (news->kind == NEWS_STATE && news->value > 0 && news->value <= RANK_LEFT) {
        atomic_store(&arena->remote_ranks[peer].state, (uint8_t)news->value);
    } else if (news->kind == NEWS_FAILURE && is_failure(news->value)) {
        char message[MESSAGE_BYTES];
        snprintf(message, sizeof message, "%.*s", MESSAGE_BYTES - 1, news->message);
        arena_adopt_failure(arena, news->value, message);
    } else {
        return false;
    }
    return true;
}
