#include "bootstrap/acceptor.h"

#include "base/numbers.h"
#include "net/tcp.h"

#include <errno.h>
#include <unistd.h>

enum { UNIX_LISTENER, TCP_LISTENER, FIRST_CLIENT };

static int first_unauthenticated(const struct acceptor *acceptor) {
    return FIRST_CLIENT + acceptor->client_count;
}

/* Returns the place of the connection that was accepted as number `serial`. */
static int *unauthenticated(struct acceptor *acceptor, unsigned serial) {
    return &acceptor->sockets[first_unauthenticated(acceptor) + serial % MAX_UNAUTHENTICATED].fd;
}

void acceptor_open(struct acceptor *acceptor, int client_count, int unix_listener,
                   int tcp_listener) {
    for (size_t i = 0; i < COUNT_OF(acceptor->sockets); i++)
        acceptor->sockets[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    acceptor->client_count = client_count;
    acceptor->socket_count = first_unauthenticated(acceptor) + MAX_UNAUTHENTICATED;
    acceptor->accepted = 0;
    acceptor->sockets[UNIX_LISTENER].fd = unix_listener;
    acceptor->sockets[TCP_LISTENER].fd = tcp_listener;
}

void acceptor_add_tcp_listener(struct acceptor *acceptor, int listener) {
    acceptor->sockets[TCP_LISTENER].fd = listener;
}

bool acceptor_is_listening(const struct acceptor *acceptor) {
    return acceptor->sockets[UNIX_LISTENER].fd >= 0;
}

int *acceptor_client(struct acceptor *acceptor, int client) {
    return &acceptor->sockets[FIRST_CLIENT + client].fd;
}

/* The message has no token, as the receiver may not be one of the job's ranks. */
void acceptor_ask_to_retry(int socket) {
    static const struct bootstrap_message retry = {.result = FERRY_PENDING};
    socket_send(socket, &retry, sizeof retry, -1, 0);
    close(socket);
}

/* An evicted connection may be a rank that is slow to speak, so it is asked to retry. */
static bool evict(int *socket) {
    if (*socket < 0)
        return false;
    acceptor_ask_to_retry(*socket);
    *socket = -1;
    return true;
}

static ferry_result free_a_descriptor(struct acceptor *acceptor) {
    for (unsigned age = 0; age < MAX_UNAUTHENTICATED; age++)
        if (evict(unauthenticated(acceptor, acceptor->accepted + age)))
            return FERRY_OK;
    return fail_system("cannot accept a rank");
}

static ferry_result accept_from(struct acceptor *acceptor, int listener) {
    int fd = acceptor->sockets[listener].fd;
    int socket = listener == UNIX_LISTENER ? socket_accept(fd)
                                           : tcp_accept(fd, sizeof(struct bootstrap_message));
    if (socket < 0)
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? free_a_descriptor(acceptor)
                                                                     : FERRY_OK;
    int *place = unauthenticated(acceptor, acceptor->accepted++);
    evict(place);
    *place = socket;
    return FERRY_OK;
}

static void authenticate(int *place, const char *token, struct acceptor_handlers handlers) {
    struct bootstrap_message message;
    int socket = *place;
    *place = -1;
    if (message_receive(socket, token, &message, NULL))
        handlers.on_new_client(handlers.context, socket, &message);
    else
        close(socket);
}

ferry_result acceptor_poll(struct acceptor *acceptor, const char token[TOKEN_BYTES],
                           int64_t deadline, struct acceptor_handlers handlers) {
    if (!socket_wait(acceptor->sockets, acceptor->socket_count, deadline))
        return FERRY_OK;
    /* The listeners come last, so that no connection is evicted while it has a message waiting. */
    for (int i = acceptor->socket_count - 1; i >= 0; i--) {
        struct pollfd *socket = &acceptor->sockets[i];
        if (!socket->revents || socket->fd < 0)
            continue;
        if (i >= first_unauthenticated(acceptor))
            authenticate(&socket->fd, token, handlers);
        else if (i >= FIRST_CLIENT)
            handlers.on_readable(handlers.context, i - FIRST_CLIENT);
        else
            TRY(accept_from(acceptor, i));
    }
    return FERRY_OK;
}

void acceptor_stop_listening(struct acceptor *acceptor) {
    socket_close_listener(&acceptor->sockets[UNIX_LISTENER].fd);
    socket_close_listener(&acceptor->sockets[TCP_LISTENER].fd);
    for (unsigned serial = 0; serial < MAX_UNAUTHENTICATED; serial++)
        socket_close(unauthenticated(acceptor, serial));
}

void acceptor_close(struct acceptor *acceptor) {
    if (!acceptor->socket_count)
        return;
    acceptor_stop_listening(acceptor);
    for (int client = 0; client < acceptor->client_count; client++)
        socket_close(acceptor_client(acceptor, client));
    acceptor->socket_count = 0;
}
