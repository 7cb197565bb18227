#include "bootstrap/client.h"

#include "bootstrap/failure.h"
#include "bootstrap/payload.h"
#include "net/tcp.h"
#include "wait/wait.h"

#include <errno.h>
#include <poll.h>

/* Only the root knows which ranks are missing. A client whose deadline has passed tells the root,
 * and waits this long for the root's error, which names them. */
#define TIMEOUT_REPLY_WAIT SECOND

static bool uses_tcp(const struct bootstrap *bootstrap) {
    return ip_is_set(&bootstrap->client.root_ip);
}

static ferry_result poll_for_root(const struct bootstrap *bootstrap) {
    return bootstrap_poll(bootstrap, only_rank(bootstrap_root_rank(bootstrap)), &(struct ranks){0});
}

/* ---- Connecting ---- */

/* Returns FERRY_PENDING at the deadline. */
static ferry_result wait_for_socket(const struct bootstrap *bootstrap, short events) {
    struct pollfd root = {.fd = bootstrap->client.conn.socket, .events = events};
    while (!socket_wait(&root, 1, clock_now() + WATCHDOG_INTERVAL))
        TRY(clock_now() >= bootstrap->deadline ? FERRY_PENDING : poll_for_root(bootstrap));
    return FERRY_OK;
}

/* A root that hangs up meanwhile may only have been busy, and the next attempt will tell. */
static ferry_result shake_hands(struct bootstrap *bootstrap) {
    struct conn *conn = &bootstrap->client.conn;
    struct tls_key key = bootstrap_key(bootstrap);
    TRY(bootstrap_blame_self(bootstrap, conn_secure(conn, conn->socket, true, &key)));
    tcp_endure(conn->socket, bootstrap->timeout);
    bootstrap->client.error = EAGAIN;
    while (!tls_handshake(conn->tls)) {
        if (errno == EKEYREJECTED)
            bootstrap->client.error = errno;
        TRY(errno == EAGAIN ? wait_for_socket(bootstrap, POLLIN) : FERRY_PENDING);
    }
    return FERRY_OK;
}

static ferry_result finish_tcp_connect(struct bootstrap *bootstrap) {
    bootstrap->client.error = ETIMEDOUT;
    TRY(wait_for_socket(bootstrap, POLLOUT));
    bootstrap->client.error = tcp_outcome(bootstrap->client.conn.socket);
    return bootstrap->client.error ? FERRY_PENDING : shake_hands(bootstrap);
}

/* Returns the result for the errno of a failed connect. Over TCP most errors may be temporary, as
 * while the root's host is still starting. */
static ferry_result fail_to_connect(const struct bootstrap *bootstrap) {
    if (uses_tcp(bootstrap))
        return errno == EMFILE ? fail_system("cannot connect to another host") : FERRY_PENDING;
    if (errno == ECONNREFUSED || errno == EACCES || errno == EAGAIN)
        return FERRY_PENDING;
    return fail_system("cannot connect to the other ranks");
}

ferry_result client_connect(struct bootstrap *bootstrap, const union ip *root_ip) {
    bootstrap->client.root_ip = root_ip ? *root_ip : IP_NONE;
    int socket = root_ip ? tcp_connect(root_ip)
                         : socket_connect(bootstrap->address.name, !bootstrap->address_is_a_guess);
    bootstrap->client.conn = (struct conn){.socket = socket};
    bootstrap->client.error = errno;
    bootstrap->client.is_connected = socket >= 0;
    if (!bootstrap->client.is_connected)
        return fail_to_connect(bootstrap);
    ferry_result result = root_ip ? finish_tcp_connect(bootstrap) : FERRY_OK;
    if (result != FERRY_OK)
        client_close(bootstrap);
    return result;
}

void client_close(struct bootstrap *bootstrap) {
    if (bootstrap->client.is_connected)
        conn_close(&bootstrap->client.conn);
    bootstrap->client.is_connected = false;
}

/* ---- Exchanges ---- */

static void send_to_root(const struct bootstrap *bootstrap, ferry_result result,
                         struct payload payload) {
    struct bootstrap_message message;
    message_init(&message, bootstrap->address.token, result);
    message.rank = bootstrap->rank;
    message.size = bootstrap->size;
    if (result == FERRY_OK && payload.entries)
        memcpy(message.body, payload_entry(payload, bootstrap->rank), payload.entry_bytes);
    if (!bootstrap->exchanges) {
        message.first_entry[sizeof message.first_entry - 1] = '\0'; /* cuts a failure's text */
        message.members = member_list_of(bootstrap->rank_map, bootstrap->rank);
    }
    conn_send(bootstrap->client.conn, &message, -1, clock_now() + SEND_TIMEOUT);
}

static ferry_result wait_for_root(struct bootstrap *bootstrap) {
    struct pollfd root = {.fd = bootstrap->client.conn.socket, .events = POLLIN};
    while (!socket_wait(&root, 1, clock_now() + WATCHDOG_INTERVAL)) {
        if (clock_now() >= bootstrap->deadline) {
            send_to_root(bootstrap, FERRY_PENDING, (struct payload){0});
            if (socket_wait(&root, 1, clock_now() + TIMEOUT_REPLY_WAIT))
                break;
            return bootstrap_fail_timed_out(bootstrap, only_rank(bootstrap_root_rank(bootstrap)));
        }
        ferry_result result = poll_for_root(bootstrap);
        if (result == FERRY_OK)
            continue;
        /* The root may have replied and then left. Over TCP its reply may arrive after word of its
         * departure, so wait for the connection itself to report a real loss. */
        bool may_lag = result == FERRY_PEER_LOST && uses_tcp(bootstrap);
        if (socket_wait(&root, 1,
                        clock_now() + (may_lag ? TCP_SILENCE_SECONDS * SECOND : MILLISECOND)))
            break;
        send_to_root(bootstrap, result, (struct payload){0});
        return result;
    }
    return FERRY_OK;
}

static ferry_result receive_from_root(struct bootstrap *bootstrap,
                                      struct bootstrap_message *message, int *fd, bool is_first) {
    bool has_token;
    do {
        TRY(wait_for_root(bootstrap));
        has_token = conn_receive(bootstrap->client.conn, bootstrap->address.token, message, fd);
    } while (!has_token && errno == EAGAIN);
    /* Over TCP, a reset is how the root asks for a retry. */
    bool was_reset = !has_token && uses_tcp(bootstrap) && (errno == ECONNRESET || errno == EPIPE);
    if (is_first && (message->result == FERRY_PENDING || was_reset)) {
        bootstrap->client.error = EAGAIN;
        return FERRY_PENDING;
    }
    if (has_token)
        return message_result(message);
    bool may_be_refused = is_first && (errno == 0 || errno == ECONNRESET);
    if (may_be_refused && bootstrap->rendezvous->is_early) {
        bootstrap->client.error = ECONNREFUSED; /* an earlier bootstrap there has just ended */
        return FERRY_PENDING;
    }
    ferry_result result = bootstrap_fail_disconnected(bootstrap, bootstrap_root_rank(bootstrap));
    if (!may_be_refused || uses_tcp(bootstrap))
        return result;
    const char *advice = bootstrap->rendezvous->token_advice;
    return fail(result, "%s, or refused this rank's token%s", ferry_last_error(),
                advice ? advice : "");
}

ferry_result client_exchange(struct bootstrap *bootstrap, ferry_result own,
                             struct payload payload) {
    send_to_root(bootstrap, own, payload);
    TRY(own);
    size_t offset = 0;
    do {
        struct bootstrap_message message;
        TRY(receive_from_root(bootstrap, &message, offset ? NULL : payload.fd,
                              !bootstrap->exchanges && !offset));
        if (payload.entries)
            memcpy((char *)payload.entries + offset, message.body,
                   payload_bytes_from(payload, bootstrap->size, offset));
        offset += sizeof message.body;
    } while (payload_bytes_from(payload, bootstrap->size, offset));
    return FERRY_OK;
}

ferry_result client_check(struct bootstrap *bootstrap) {
    struct bootstrap_message message;
    return socket_is_readable(bootstrap->client.conn.socket)
               ? receive_from_root(bootstrap, &message, NULL, false)
               : FERRY_OK;
}
