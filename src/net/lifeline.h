/* A TCP connection of Ferry's own beside each link. libfabric cannot tell a process that is stopped
 * from a host that is cut off, and a forked worker keeps its sockets open after the rank has died.
 * The kernel's heartbeats on a lifeline tell all three apart. It also carries failures, departures
 * and flight records, which must not queue behind data. */
#pragma once

#include "wait/failure.h"

struct control_message {
    enum { CONTROL_FLIGHT_RECORD = 1, CONTROL_STATE, CONTROL_FAILURE } kind;
    int32_t value; /* the state, or the failure's result */
    int64_t sent_at;
    union {
        struct {
            struct flight_record flight_record;
            struct cross_comm_note note;
        };
        char failure[MESSAGE_BYTES];
    };
};

struct control_channel {
    int socket;
    bool is_open;
    bool owes_flight_record; /* they go turn and turn about, so that none pile up for a stopped peer
                              */
    atomic_bool is_cut;      /* a send has used up the error that says so */
    enum connection_state state;
    int64_t ended_at;
    size_t bytes_read;
    struct control_message incoming;
};

/* Takes the socket over. */
void control_open(struct control_channel *control, int socket);
void control_close(struct control_channel *control);
void lifelines_forget_after_fork(void);

/* Any thread may call these two. They do nothing once it is closed. */
void control_send(struct control_channel *control, const struct control_message *message);
bool control_is_flushed(struct control_channel *control);

/* Gives the next news, if it has all come. At the end of the connection it closes the lifeline, and
 * sets `ending`. */
const struct control_message *control_receive(struct control_channel *control);

/* This rank's flight record and aside. */
void control_pack_flight_record(struct control_message *message, const struct arena *arena);
/* Puts a peer's news in the arena. It may hold anything: false if it makes no sense. */
bool control_apply(const struct control_message *message, struct arena *arena, int peer);
