#include "bootstrap/acceptor.h"

#include "base/numbers.h"
#include "net/tcp.h"

#include <errno.h>
#include <poll.h>

enum { UNIX_LISTENER, TCP_LISTENER, FIRST_CLIENT };

static int first_unauthenticated(const struct acceptor *acceptor) {
    return FIRST_CLIENT + acceptor->client_count;
}

/* Returns the place of the connection that was accepted as number `serial`. */
static struct conn *unauthenticated(struct acceptor *acceptor, unsigned serial) {
    return &acceptor->conns[first_unauthenticated(acceptor) + serial % MAX_UNAUTHENTICATED];
}

void acceptor_open(struct acceptor *acceptor, int client_count, int unix_listener,
                   int tcp_listener) {
    for (size_t i = 0; i < COUNT_OF(acceptor->conns); i++)
        acceptor->conns[i] = NO_CONN;
    acceptor->client_count = client_count;
    acceptor->conn_count = first_unauthenticated(acceptor) + MAX_UNAUTHENTICATED;
    acceptor->accepted = 0;
    acceptor->conns[UNIX_LISTENER].socket = unix_listener;
    acceptor->conns[TCP_LISTENER].socket = tcp_listener;
}

void acceptor_add_tcp_listener(struct acceptor *acceptor, int listener) {
    acceptor->conns[TCP_LISTENER].socket = listener;
}

bool acceptor_is_listening(const struct acceptor *acceptor) {
    return acceptor->conns[UNIX_LISTENER].socket >= 0;
}

struct conn *acceptor_client(struct acceptor *acceptor, int client) {
    return &acceptor->conns[FIRST_CLIENT + client];
}

static bool uses_tcp(const struct conn *conn) {
    return conn->tls || conn->awaits_greeting;
}

/* The message has no token, as the receiver may not be one of the job's ranks. Over TCP the
 * handshake may not have ended, so there a reset says it. */
void acceptor_ask_to_retry(struct conn *conn) {
    static const struct bootstrap_message retry = {.result = FERRY_PENDING};
    if (uses_tcp(conn))
        tcp_reset(&conn->socket);
    else
        conn_send(*conn, &retry, -1, 0);
    conn_close(conn);
}

/* An evicted connection may be a rank that is slow to speak, so it is asked to retry. */
static bool evict(struct conn *conn) {
    if (conn->socket < 0)
        return false;
    acceptor_ask_to_retry(conn);
    return true;
}

static ferry_result free_a_descriptor(struct acceptor *acceptor) {
    for (unsigned age = 0; age < MAX_UNAUTHENTICATED; age++)
        if (evict(unauthenticated(acceptor, acceptor->accepted + age)))
            return FERRY_OK;
    return fail_system("cannot accept a rank");
}

static bool is_in_handshake(const struct conn *conn) {
    return conn->tls && tls_has_answered(conn->tls);
}

/* A handshake takes a round trip, in which a flood must not push it out. */
static struct conn *next_place(struct acceptor *acceptor) {
    for (int passed = 0; passed < MAX_UNAUTHENTICATED &&
                         is_in_handshake(unauthenticated(acceptor, acceptor->accepted));
         passed++)
        acceptor->accepted++;
    return unauthenticated(acceptor, acceptor->accepted++);
}

static ferry_result accept_from(struct acceptor *acceptor, int listener, const struct tls_key *key,
                                bool expects_greeting) {
    int fd = acceptor->conns[listener].socket;
    struct conn conn = {.socket = listener == UNIX_LISTENER ? socket_accept(fd) : tcp_accept(fd)};
    if (conn.socket < 0)
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? free_a_descriptor(acceptor)
                                                                     : FERRY_OK;
    conn.awaits_greeting = listener == TCP_LISTENER && expects_greeting;
    if (listener == TCP_LISTENER && !expects_greeting)
        TRY(conn_secure(&conn, conn.socket, false, key));
    struct conn *place = next_place(acceptor);
    evict(place);
    *place = conn;
    return FERRY_OK;
}

static ferry_result receive_greeting(struct conn *conn, const struct tls_key *key,
                                     struct acceptor_handlers handlers) {
    conn->awaits_greeting = false;
    if (handlers.on_greeting(handlers.context, conn->socket))
        return conn_secure(conn, conn->socket, false, key);
    tcp_reset(&conn->socket);
    return FERRY_OK;
}

static void receive(struct acceptor *acceptor, int index, const char *token,
                    struct acceptor_handlers handlers) {
    struct bootstrap_message message;
    struct conn conn = acceptor->conns[index];
    bool has_token = conn_receive(conn, token, &message, NULL);
    if (!has_token && errno == EAGAIN)
        return;
    if (index < first_unauthenticated(acceptor)) {
        handlers.on_message(handlers.context, index - FIRST_CLIENT, has_token ? &message : NULL);
        return;
    }
    acceptor->conns[index] = NO_CONN;
    if (has_token)
        handlers.on_new_client(handlers.context, conn, &message);
    else
        conn_close(&conn);
}

ferry_result acceptor_poll(struct acceptor *acceptor, const struct tls_key *key, int64_t deadline,
                           struct acceptor_handlers handlers) {
    struct pollfd sockets[MAX_POLLED_SOCKETS];
    int count = acceptor->conn_count;
    for (int i = 0; i < count; i++)
        sockets[i] = (struct pollfd){.fd = acceptor->conns[i].socket, .events = POLLIN};
    if (!socket_wait(sockets, count, deadline))
        return FERRY_OK;
    /* The listeners come last, so that no connection is evicted while it has a message waiting. */
    for (int i = count - 1; i >= 0; i--) {
        if (!sockets[i].revents || acceptor->conns[i].socket != sockets[i].fd)
            continue;
        if (acceptor->conns[i].awaits_greeting)
            TRY(receive_greeting(&acceptor->conns[i], key, handlers));
        else if (i >= FIRST_CLIENT)
            receive(acceptor, i, key->token, handlers);
        else
            TRY(accept_from(acceptor, i, key, handlers.on_greeting));
    }
    return FERRY_OK;
}

void acceptor_stop_listening(struct acceptor *acceptor) {
    socket_close_listener(&acceptor->conns[UNIX_LISTENER].socket);
    socket_close_listener(&acceptor->conns[TCP_LISTENER].socket);
    for (unsigned serial = 0; serial < MAX_UNAUTHENTICATED; serial++) {
        struct conn *conn = unauthenticated(acceptor, serial);
        if (uses_tcp(conn))
            acceptor_ask_to_retry(conn);
        conn_close(conn);
    }
}

void acceptor_close(struct acceptor *acceptor) {
    if (!acceptor->conn_count)
        return;
    acceptor_stop_listening(acceptor);
    for (int client = 0; client < acceptor->client_count; client++)
        conn_close(acceptor_client(acceptor, client));
    acceptor->conn_count = 0;
}
