#include "net/data_conn.h"

#include "base/shared_file.h"

#include <stdio.h>
#include <sys/mman.h>

#define ALL_FRAMES_BYTES ((size_t)(FRAMES_OUT + FRAMES_IN) * FRAME_BYTES)

_Static_assert(FRAMES_IN <= (int)FABRIC_MAX_RECEIVES && FRAMES_OUT <= (int)FABRIC_MAX_SENDS,
               "the endpoint's queues must hold them");

/* The frames are shared memory, as pages that a provider pins must not be copied on write after a
 * fork. */
ferry_result data_conn_prepare(struct data_conn *conn, struct fabric *fabric, struct tls *tls,
                               bool is_client) {
    char *frame;
    TRY(shared_memory_create("ferry-frames", "the network's frames", ALL_FRAMES_BYTES,
                             (void **)&frame));
    conn->frames = frame;
    for (int i = 0; i < FRAMES_OUT; i++, frame += FRAME_BYTES)
        conn->sends[i] = (struct operation){conn, true, .frame = frame};
    for (int i = 0; i < FRAMES_IN; i++, frame += FRAME_BYTES)
        conn->receives[i] = (struct operation){conn, false, .frame = frame};
    conn->outgoing = (struct seal){tls, is_client, .is_outgoing = true};
    conn->incoming = (struct seal){tls, !is_client, .is_outgoing = false};
    return fabric_register(fabric, conn->frames, ALL_FRAMES_BYTES, &conn->region);
}

void data_conn_free(struct data_conn *conn) {
    seal_free(&conn->outgoing);
    seal_free(&conn->incoming);
    fabric_unregister(&conn->region);
    if (conn->frames)
        munmap(conn->frames, ALL_FRAMES_BYTES);
}

void data_conn_break(struct data_conn *conn, const char *reason) {
    if (conn->broke_at)
        return;
    conn->broke_at = clock_now();
    snprintf(conn->break_reason, sizeof conn->break_reason, "%s", reason);
}

void data_conn_reject(struct data_conn *conn) {
    data_conn_break(conn, "it carried an unreadable frame");
    conn->is_corrupted = true;
}

static bool is_usable(const struct data_conn *conn) {
    return conn->is_connected && !conn->broke_at;
}

static bool was_posted(struct operation *operation, ferry_result result) {
    operation->conn->is_stalled |= result == FERRY_PENDING;
    if (is_failure(result))
        data_conn_break(operation->conn, ferry_last_error());
    return operation->is_in_flight = result == FERRY_OK;
}

static bool post_send(struct data_conn *conn) {
    struct operation *send = &conn->sends[conn->sends_posted % FRAMES_OUT];
    if (!conn->unsent_bytes || !is_usable(conn) ||
        !was_posted(
            send, fabric_send(conn->endpoint, conn->region, send->frame, conn->unsent_bytes, send)))
        return false;
    conn->sends_posted++;
    conn->unsent_bytes = 0;
    return true;
}

static bool post_receive(struct data_conn *conn) {
    struct operation *receive = &conn->receives[conn->receives_posted % FRAMES_IN];
    if (receive->is_in_flight || !is_usable(conn) ||
        !was_posted(receive, fabric_receive(conn->endpoint, conn->region, receive->frame,
                                            FRAME_BYTES, receive)))
        return false;
    conn->receives_posted++;
    return true;
}

bool data_conn_progress(struct data_conn *conn) {
    conn->is_stalled = false;
    bool has_posted = post_send(conn);
    while (post_receive(conn))
        has_posted = true;
    return has_posted;
}

char *data_conn_next_frame(struct data_conn *conn) {
    const struct operation *send = &conn->sends[conn->sends_posted % FRAMES_OUT];
    return is_usable(conn) && !conn->unsent_bytes && !send->is_in_flight ? send->frame : NULL;
}

void data_conn_send(struct data_conn *conn, size_t bytes) {
    if (!seal_apply(&conn->outgoing, data_conn_next_frame(conn), bytes))
        data_conn_break(conn, "OpenSSL cannot encrypt");
    conn->unsent_bytes = bytes + TAG_BYTES;
    post_send(conn);
}

/* A break stops only the posting, as the peer's last frames may complete after word of its end. */
struct frame data_conn_complete(const struct fabric_event *completion) {
    struct operation *operation = completion->owner;
    struct data_conn *conn = operation->conn;
    operation->is_in_flight = false;
    if (completion->failure)
        data_conn_break(conn, completion->failure);
    if (completion->failure || operation->is_send || conn->is_corrupted)
        return (struct frame){0};
    size_t bytes = completion->bytes - TAG_BYTES;
    if (bytes <= FRAME_BYTES - TAG_BYTES && seal_apply(&conn->incoming, operation->frame, bytes))
        return (struct frame){operation->frame, bytes};
    data_conn_reject(conn);
    return (struct frame){0};
}
