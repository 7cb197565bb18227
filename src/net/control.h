/* The control channel is a TLS connection beside each data connection, and gives that its keys.
 * libfabric cannot tell a stopped process from a host that is cut off, and a forked worker keeps
 * libfabric's sockets open after the rank has died. TCP's keepalives on the control channel tell
 * all three cases apart. The channel also carries failures and flight records, which must not queue
 * behind data. */
#pragma once

#include "net/wire.h"
#include "wait/failure.h"

enum control_kind {
    /* These two are for the link, and have no destination. */
    CONTROL_HEARTBEAT = 1,
    CONTROL_BROKEN, /* the data connection cannot serve another communicator */
    /* The higher rank asks for its communicator to use the link, and the lower one agrees. */
    CONTROL_ATTACH,
    CONTROL_DETACH,
    CONTROL_FLIGHT_RECORD,
    CONTROL_FAILURE,
};

struct control_message {
    struct destination to;
    enum control_kind kind;
    int32_t result; /* of a failure */
    int64_t sent_at;
    union {
        struct {
            uint64_t net, interface; /* the sender's ids */
        } attach;
        struct {
            struct flight_record flight_record;
            struct cross_comm_note note;
        };
        char failure[MESSAGE_BYTES];
    };
};

struct control_channel {
    int socket;
    struct tls *tls; /* it outlives the socket, for the data connection's keys */
    enum connection_state state;
    int error; /* that ended it, as in tls.h */
};

/* The channel takes the socket over, and must be freed even if this fails. The event loop gives
 * `owner` when there is something to receive. */
ferry_result control_open(struct control_channel *control, int socket, bool is_client,
                          const struct tls_key *key, void *owner);
void control_free(struct control_channel *control);

/* These end the channel if they meet an error. One that has ended drops messages. */
bool control_handshake(struct control_channel *control);
void control_send(struct control_channel *control, const struct control_message *message);
/* Returns true if the kernel has taken all that was sent. */
bool control_flush(struct control_channel *control);
bool control_receive(struct control_channel *control, struct control_message *message);

/* Fills `message` with this rank's flight record and cross-comm note. */
void control_pack_flight_record(struct control_message *message, const struct arena *arena);
/* Returns a number that changes when those do. */
uint64_t control_flight_record_stamp(const struct arena *arena);
/* Applies a peer's flight record or failure to the arena. The message is not trusted: returns false
 * if it is invalid. */
bool control_apply(const struct control_message *message, struct arena *arena, int peer);
