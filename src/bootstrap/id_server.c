#include "bootstrap/id_server.h"

#include "base/thread.h"
#include "bootstrap/from_store.h"
#include "net/ip.h"

#include <stdlib.h>
#include <unistd.h>

struct id_server {
    struct tls_key key;
    struct id_greetings greetings;
    struct saved_error failure; /* the reply to every request, once it is set */
    int64_t idle_timeout;
    struct acceptor acceptor;
    int clients;
    bool is_closed;
    struct store_request entries[STORE_KEY_COUNT];
};

/* ---- Greetings ---- */

/* The line is for a maker that is no rank, as NCCL itself can only report a lost connection. */
static void fail_for_nccl(struct id_server *server, int socket) {
    if (server->failure.result != FERRY_OK)
        return;
    union ip peer = IP_NONE;
    getpeername(socket, &peer.any, &(socklen_t){sizeof peer});
    error_save(&server->failure,
               fail(FERRY_MISMATCH,
                    "a rank at %s uses NVIDIA's NCCL, but Ferry made the unique id; " MIXED_ADVICE,
                    ip_text(&peer).string));
    log_line("%s", server->failure.message);
}

/* Each greeting is sent in one piece, so a part of one is not waited for. */
static bool on_greeting(void *context, int socket) {
    struct id_server *server = context;
    union {
        uint64_t from_nccl;
        uint32_t from_ferry;
    } first = {0};
    ssize_t bytes = recv(socket, &first, sizeof first, MSG_PEEK);
    if (bytes == sizeof first.from_nccl && first.from_nccl == server->greetings.from_nccl) {
        fail_for_nccl(server, socket);
        return false;
    }
    return recv(socket, &first, sizeof first.from_ferry, 0) == sizeof first.from_ferry &&
           first.from_ferry == server->greetings.from_ferry;
}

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
    struct bootstrap_message reply;
    message_init(&reply, server->key.token, error_restore(&server->failure));
    struct store_request *entry =
        reply.result == FERRY_OK ? find_entry(server, request->key) : NULL;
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
    struct acceptor_handlers handlers = {on_new_client, on_message, server, on_greeting};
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

ferry_result id_server_start(const char token[TOKEN_BYTES], struct id_greetings greetings,
                             int unix_listener, int tcp_listener, int64_t idle_timeout) {
    struct id_server *server = calloc(1, sizeof *server);
    if (!server) {
        socket_close(&unix_listener);
        socket_close(&tcp_listener);
        return fail_system("cannot allocate the server of a unique id");
    }
    memcpy(server->key.token, token, sizeof server->key.token);
    server->greetings = greetings;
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
