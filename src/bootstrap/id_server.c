#include "bootstrap/id_server.h"

#include "base/thread.h"
#include "bootstrap/from_store.h"

#include <stdlib.h>
#include <unistd.h>

struct id_server {
    struct id_server *next;
    int unix_listener, tcp_listener;
    char token[TOKEN_BYTES];
    int64_t idle_timeout;

    /* Only the server's thread uses the rest. */
    struct acceptor acceptor;
    int clients;
    bool is_closed;
    struct store_request entries[STORE_KEY_COUNT];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct id_server *servers;

/* ---- Requests ---- */

/* Gives the key's entry or a free one, or NULL if there is neither. */
static struct store_request *find_entry(struct id_server *server, const char *key) {
    for (struct store_request *entry = server->entries; entry < server->entries + STORE_KEY_COUNT;
         entry++)
        if (!*entry->key || strncmp(entry->key, key, sizeof entry->key) == 0)
            return entry;
    return NULL;
}

static void drop_client(struct id_server *server, int client) {
    socket_close(acceptor_client(&server->acceptor, client));
    server->clients--;
}

static void serve_request(struct id_server *server, int client,
                          const struct store_request *request) {
    struct store_request *entry = find_entry(server, request->key);
    struct message reply;
    message_init(&reply, server->token, FERRY_OK);
    if (entry && request->verb == STORE_SET)
        *entry = *request;
    if (entry)
        reply.request = *entry;
    server->is_closed |= request->verb == STORE_CLOSE;
    /* A client reads each reply before its next request, so there is always room for one. */
    if (!socket_send(*acceptor_client(&server->acceptor, client), &reply, sizeof reply, -1, 0))
        drop_client(server, client);
}

static void on_new_client(void *context, int socket, const struct message *message) {
    struct id_server *server = context;
    for (int client = 0; client < FERRY_MAX_RANKS; client++) {
        int *place = acceptor_client(&server->acceptor, client);
        if (*place >= 0)
            continue;
        *place = socket;
        server->clients++;
        serve_request(server, client, &message->request);
        return;
    }
    acceptor_ask_to_retry(socket);
}

static void on_readable(void *context, int client) {
    struct id_server *server = context;
    struct message message;
    if (message_receive(*acceptor_client(&server->acceptor, client), server->token, &message, NULL))
        serve_request(server, client, &message.request);
    else
        drop_client(server, client);
}

/* ---- The thread ---- */

/* The listeners close under the lock, so that a fork sees them either listed or closed. */
static void free_server(struct id_server *server) {
    pthread_mutex_lock(&lock);
    struct id_server **link = &servers;
    while (*link != server)
        link = &(*link)->next;
    *link = server->next;
    acceptor_close(&server->acceptor);
    pthread_mutex_unlock(&lock);
    free(server);
}

static void *serve(void *context) {
    struct id_server *server = context;
    struct acceptor_handlers handlers = {on_new_client, on_readable, server};
    for (int64_t expiry = clock_now() + server->idle_timeout; !server->is_closed;) {
        bool is_idle = !server->clients;
        if (is_idle && clock_now() >= expiry)
            break;
        if (acceptor_poll(&server->acceptor, server->token, is_idle ? expiry : ETERNITY,
                          handlers) != FERRY_OK) {
            log_line("the server of a unique id has stopped: %s", ferry_last_error());
            break;
        }
        if (!is_idle)
            expiry = clock_now() + server->idle_timeout;
    }
    free_server(server);
    return NULL;
}

static void lock_for_fork(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_after_fork(void) {
    pthread_mutex_unlock(&lock);
}

/* Programs often fork their ranks after making the id. A child's copies of the listeners would take
 * connections that nobody serves, and so hide the death of the process that made the id. */
static void close_listeners_after_fork(void) {
    for (struct id_server *server; (server = servers); free(server)) {
        servers = server->next;
        socket_close(&server->unix_listener);
        socket_close(&server->tcp_listener);
    }
    pthread_mutex_unlock(&lock);
}

static void register_fork_handlers(void) {
    pthread_atfork(lock_for_fork, unlock_after_fork, close_listeners_after_fork);
}

ferry_result id_server_start(const char token[TOKEN_BYTES], int unix_listener, int tcp_listener,
                             int64_t idle_timeout) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);
    struct id_server *server = calloc(1, sizeof *server);
    if (!server) {
        socket_close(&unix_listener);
        socket_close(&tcp_listener);
        return fail_system("cannot allocate the server of a unique id");
    }
    server->unix_listener = unix_listener;
    server->tcp_listener = tcp_listener;
    memcpy(server->token, token, sizeof server->token);
    server->idle_timeout = idle_timeout;
    acceptor_open(&server->acceptor, FERRY_MAX_RANKS, unix_listener, tcp_listener);
    pthread_mutex_lock(&lock);
    server->next = servers;
    servers = server;
    pthread_mutex_unlock(&lock);

    pthread_t thread;
    ferry_result result = thread_start_joinable("ferry-id", serve, server, &thread);
    if (result == FERRY_OK)
        pthread_detach(thread);
    else
        free_server(server);
    return result;
}
