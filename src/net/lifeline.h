/* A TCP connection of Ferry's own beside each link. libfabric cannot tell a process that is stopped
 * from a host that is cut off, and a forked worker keeps its sockets open after the rank has died.
 * The kernel's heartbeats on a lifeline tell all three apart. It also carries failures, departures
 * and flight records, which must not queue behind data. */
#pragma once

#include "wait/failure.h"

struct news {
    enum { NEWS_FLIGHT_RECORD = 1, NEWS_STATE, NEWS_FAILURE } kind;
    int32_t value; /* the state, or the failure's result */
    int64_t sent_at;
    union {
        struct {
            struct flight_record flight_record;
            struct cross_comm_note note;
        };
        char message[MESSAGE_BYTES];
    };
};

struct lifeline {
    int socket;
    bool is_open;
    bool owes_flight_record; /* they go turn and turn about, so that none pile up for a stopped peer
                              */
    atomic_bool is_cut;      /* a send has used up the error that says so */
    enum connection_state ending;
    int64_t ended_at;
    size_t bytes_read;
    struct news incoming;
};

/* Takes the socket over. */
void lifeline_open(struct lifeline *lifeline, int socket);
void lifeline_close(struct lifeline *lifeline);
void lifelines_forget_after_fork(void);

/* Any thread may call these two. They do nothing once it is closed. */
void lifeline_send(struct lifeline *lifeline, const struct news *news);
bool lifeline_is_flushed(struct lifeline *lifeline);

/* Gives the next news, if it has all come. At the end of the connection it closes the lifeline, and
 * sets `ending`. */
const struct news *lifeline_receive(struct lifeline *lifeline);

/* This rank's flight record and aside. */
void news_of_flight_record(struct news *news, const struct arena *arena);
/* Puts a peer's news in the arena. It may hold anything: false if it makes no sense. */
bool news_take_in(const struct news *news, struct arena *arena, int peer);
