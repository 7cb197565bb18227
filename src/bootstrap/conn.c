#include "bootstrap/conn.h"

#include "net/socket.h"

#include <errno.h>
#include <poll.h>

ferry_result conn_secure(struct conn *conn, int socket, bool is_client, const struct tls_key *key) {
    conn->socket = socket;
    ferry_result result = tls_open(socket, is_client, key, &conn->tls);
    if (result != FERRY_OK)
        conn_close(conn);
    return result;
}

void conn_close(struct conn *conn) {
    tls_close(&conn->tls);
    socket_close(&conn->socket);
    conn->awaits_greeting = false;
}

bool conn_send(struct conn conn, const struct bootstrap_message *message, int fd,
               int64_t deadline) {
    if (!conn.tls)
        return socket_send(conn.socket, message, sizeof *message, fd, deadline) || errno != EAGAIN;
    struct pollfd room = {.fd = conn.socket, .events = POLLOUT};
    for (bool is_sent = tls_send(conn.tls, message, sizeof *message); !is_sent && errno == EAGAIN;
         is_sent = tls_flush(conn.tls))
        if (!socket_wait(&room, 1, deadline))
            return false;
    return true;
}

bool conn_receive(struct conn conn, const char token[TOKEN_BYTES],
                  struct bootstrap_message *message, int *fd) {
    message->result = FERRY_OK;
    if (fd)
        *fd = -1;
    return (conn.tls ? tls_receive(conn.tls, message, sizeof *message)
                     : socket_receive(conn.socket, message, sizeof *message, fd)) &&
           tokens_match(message->token, token);
}
