/* The control channel is a plain TCP connection beside each data connection. libfabric cannot tell
 * a stopped process from a host that is cut off, and a forked worker keeps libfabric's sockets open
 * after the rank has died. TCP keepalives on the control channel tell all three cases apart. The
 * channel also carries failures, departures and flight records, which must not queue behind
 * data. */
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
    /* The two ends take turns to send flight records, so that none pile up for a stopped peer. */
    bool owes_flight_record;
    atomic_bool is_cut; /* a send has consumed the socket's error, so recv cannot report it */
    enum connection_state state;
    int64_t ended_at;
    size_t bytes_read;
    struct control_message incoming;
};

/* The channel takes ownership of `socket`. */
void control_open(struct control_channel *control, int socket);
void control_close(struct control_channel *control);
void control_forget_after_fork(void);

/* Any thread may call these two. A closed channel drops messages, and counts as flushed. */
void control_send(struct control_channel *control, const struct control_message *message);
bool control_is_flushed(struct control_channel *control);

/* Returns the next message, or NULL if no whole one has arrived. If the connection has ended,
 * closes the channel and sets its `state`. */
const struct control_message *control_receive(struct control_channel *control);

/* Fills `message` with this rank's flight record and cross-comm note. */
void control_pack_flight_record(struct control_message *message, const struct arena *arena);
/* Applies a peer's message to the arena. The message is not trusted: returns false if it is
 * invalid. */
bool control_apply(const struct control_message *message, struct arena *arena, int peer);
