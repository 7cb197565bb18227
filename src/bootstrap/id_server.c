#include "bootstrap/id_server.h"

#include "base/thread.h"
#include "bootstrap/from_store.h"

#include <stdlib.h>
#include <unistd.h>

struct id_server {
    struct tls_key key;
    int64_t idle_timeout;
    struct acceptor acceptor;
    int clients;
    bool is_closed;
    struct store_request entries[STORE_KEY_COUNT];
};

/* ---- Requests ---- */

/* Returns the key's entry or a free one, or NULL if there is neither. */
static struct store_request *find_entry(struct id_server *server, const char *key) {
    for (struct store_request *entry = server->entries; entry < server->entries + STORE_KEY_COUNT;
         entry++)
        if (!*entry->key || strncmp(entry->key, key, sizeof entry->key) == 0)
            return entry;
    return NULL;
}

static void drop_client(struct id_server *server, int client) {
    conn_close(acceptor_client(&server->acceptor, client));
    server->clients--;
}

static void serve_request(struct id_server *server, int client,
                          const struct store_request *request) {
    struct store_request *entry = find_entry(server, request->key);
    struct bootstrap_message reply;
    message_init(&reply, server->key.token, FERRY_OK);
    if (entry && request->verb == STORE_SET)
        *entry = *request;
    if (entry)
        reply.request = *entry;
    server->is_closed |= request->verb == STORE_CLOSE;
    /* A client reads each reply before its next request, so there is always room for one. */
    if (!conn_send(*acceptor_client(&server->acceptor, client), &reply, -1, 0))
        drop_client(server, client);
}

static void on_new_client(void *context, struct conn conn,
                          const struct bootstrap_message *message) {
    struct id_server *server = context;
    for (int client = 0; client < FERRY_MAX_RANKS; client++) {
        struct conn *place = acceptor_client(&server->acceptor, client);
        if (place->socket >= 0)
            continue;
        *place = conn;
        server->clients++;
        serve_request(server, client, &message->request);
        return;
    }
    acceptor_ask_to_retry(&conn);
}

static void on_message(void *context, int client, const struct bootstrap_message *message) {
    struct id_server *server = context;
    if (message)
        serve_request(server, client, &message->request);
    else
        drop_client(server, client);
}

/* ---- The thread ---- */

static void free_server(struct id_server *server) {
    acceptor_close(&server->acceptor);
    free(server);
}

static void *serve(void *context) {
    struct id_server *server = context;
    struct acceptor_handlers handlers = {on_new_client, on_message, server};
    for (int64_t expiry = clock_now() + server->idle_timeout; !server->is_closed;) {
        bool is_idle = !server->clients;
        if (is_idle && clock_now() >= expiry)
            break;
        if (acceptor_poll(&server->acceptor, &server->key, is_idle ? expiry : ETERNITY, handlers) !=
            FERRY_OK) {
            log_line("the server of a unique id has stopped: %s", ferry_last_error());
            break;
        }
        if (!is_idle)
            expiry = clock_now() + server->idle_timeout;
    }
    free_server(server);
    return NULL;
}

ferry_result id_server_start(const char token[TOKEN_BYTES], int unix_listener, int tcp_listener,
                             int64_t idle_timeout) {
    struct id_server *server = calloc(1, sizeof *server);
    if (!server) {
        socket_close(&unix_listener);
        socket_close(&tcp_listener);
        return fail_system("cannot allocate the server of a unique id");
    }
    memcpy(server->key.token, token, sizeof server->key.token);
    server->idle_timeout = idle_timeout;
    acceptor_open(&server->acceptor, FERRY_MAX_RANKS, unix_listener, tcp_listener);

    pthread_t thread;
    ferry_result result = thread_start_joinable("ferry-id", serve, server, &thread);
    if (result == FERRY_OK)
        pthread_detach(thread);
    else
        free_server(server);
    return result;
}
