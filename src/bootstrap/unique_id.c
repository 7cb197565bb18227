#include "bootstrap/unique_id.h"

#include "base/build_id.h"
#include "base/crc32c.h"
#include "base/settings.h"
#include "bootstrap/from_store.h"
#include "bootstrap/id_server.h"
#include "bootstrap/join.h"
#include "net/tcp.h"
#include "wait/wait.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* A request may still get its reply this long after the deadline, so that a timeout names the rank
 * that is missing and not the server. */
#define REPLY_GRACE SECOND
#define ID_ADVICE "an id serves one communicator, and expires if it lies unused for FERRY_TIMEOUT"

#define NAME_PREFIX "ferry-"

/* NCCL's own ids start with a random number and an address, and end in zeros. Its ranks connect to
 * the address and send the number, so one that is given this id reaches the server. Every version
 * keeps the members up to `build_id`, so that builds can refuse each other by name. */
union unique_id {
    ferry_unique_id opaque;
    struct {
        uint64_t nccl_greeting;
        union ip tcp_address; /* loopback or none if the server is only for its own host */
        uint32_t checksum;    /* of the id with 0 in this place */
        uint32_t build_id;
        uint32_t ferry_greeting;
        uint64_t host_id;
        char name[sizeof NAME_PREFIX - 1 + TOKEN_BYTES];
        char token[TOKEN_BYTES];
    };
};

_Static_assert(sizeof(union unique_id) == FERRY_UNIQUE_ID_BYTES, "the members must fit");

/* The seed keeps an id of all zeros from passing. */
static uint32_t checksum_of(union unique_id id) {
    id.checksum = 0;
    return crc32c(UINT32_MAX, id.opaque.bytes, sizeof id);
}

static bool serves_other_hosts(const union unique_id *id) {
    return ip_is_set(&id->tcp_address) && !ip_is_loopback(&id->tcp_address);
}

/* The name tells one of Ferry's that was cut short from one of NCCL's. */
static bool is_from_nccl(const union unique_id *id) {
    return ip_is_set(&id->tcp_address) && ip_port(&id->tcp_address) && !*id->token &&
           strncmp(id->name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0;
}

/* ---- Making an id ---- */

/* Gives IP_NONE if the user has chosen the loopback interface, or if no other is up. */
static ferry_result choose_ip_for_other_hosts(const char *interface, const char *variable,
                                              union ip *ip) {
    *ip = IP_NONE;
    if (strcmp(interface, "lo") == 0)
        return FERRY_OK;
    union ip hint = ip_resolve(getenv("MASTER_ADDR")), chosen;
    ferry_result result = ip_choose(variable, &hint, 1, &chosen);
    if (result == FERRY_OK && !ip_is_loopback(&chosen))
        *ip = chosen;
    return result == FERRY_INVALID_ARGUMENT ? result : FERRY_OK;
}

/* Only NCCL's ranks use a listener on loopback, so an id can do without that one. */
static ferry_result listen_over_tcp(union ip *ip, int *listener) {
    if (ip_is_set(ip))
        return tcp_listen(ip, listener);
    union ip loopback = ip_parse("127.0.0.1");
    if (tcp_listen(&loopback, listener) == FERRY_OK)
        *ip = loopback;
    return FERRY_OK;
}

ferry_result unique_id_create(ferry_unique_id *made, const char *interface_variable) {
    union unique_id id = {.opaque = {{0}}};
    struct settings settings;
    struct bootstrap_address address;
    int unix_listener, tcp_listener = -1;
    TRY(settings_read(&settings));
    uint64_t random;
    TRY(random_id(&random));
    id.ferry_greeting = (uint32_t)random;
    TRY(random_id(&id.nccl_greeting));
    TRY(choose_ip_for_other_hosts(settings.text[SETTING_INTERFACE], interface_variable,
                                  &id.tcp_address));
    TRY(listen_over_tcp(&id.tcp_address, &tcp_listener));
    ferry_result result = listen_at_random_address(&address, &unix_listener);
    if (result != FERRY_OK) {
        socket_close(&tcp_listener);
        return result;
    }
    struct id_greetings greetings = {id.nccl_greeting, id.ferry_greeting};
    TRY(id_server_start(address.token, greetings, unix_listener, tcp_listener,
                        (int64_t)settings.number[SETTING_TIMEOUT] * SECOND));
    id.build_id = build_id;
    id.host_id = own_host_id();
    memcpy(id.name, address.name, sizeof id.name - 1);
    memcpy(id.token, address.token, sizeof id.token);
    id.checksum = checksum_of(id);
    *made = id.opaque;
    return FERRY_OK;
}

/* ---- Using an id ---- */

struct id_rendezvous {
    struct store_rendezvous base;
    union unique_id id;
    struct ip_text server_host;
    struct conn server;
    bool uses_tcp;
};

static struct id_rendezvous *client_of(const struct bootstrap *bootstrap) {
    return (struct id_rendezvous *)bootstrap->rendezvous;
}

/* `error` is an errno, or 0 if the server has closed the connection. */
static ferry_result fail_without_server(const struct id_rendezvous *client, int error) {
    if (error == EMFILE || error == ENFILE || error == ENOMEM)
        return fail(FERRY_SYSTEM_ERROR, "cannot connect to the process that made the unique id: %s",
                    strerror(error));
    if (client->uses_tcp)
        return fail(FERRY_PEER_LOST,
                    "the process that made the unique id does not answer at %s, port %d (%s); it "
                    "may have ended or be behind a firewall, and " ID_ADVICE,
                    client->server_host.string, ip_port(&client->id.tcp_address),
                    strerror(error ? error : ECONNRESET));
    if (client->id.host_id != own_host_id())
        return fail(FERRY_UNSUPPORTED,
                    "the unique id was made on another host or by another user, with no network "
                    "interface to reach it by; set %s there",
                    setting_name(SETTING_INTERFACE));
    return fail(FERRY_PEER_LOST,
                "the process that made the unique id has ended, or the id is spent: " ID_ADVICE);
}

static ferry_result wait_for_server(struct bootstrap *bootstrap, short events) {
    struct pollfd server = {.fd = client_of(bootstrap)->server.socket, .events = events};
    struct ranks others = without_rank(bootstrap->members, bootstrap->rank);
    while (!socket_wait(&server, 1, clock_now() + WATCHDOG_INTERVAL)) {
        if (clock_now() >= bootstrap->deadline + REPLY_GRACE)
            return fail(FERRY_TIMEOUT,
                        "timed out after %g s in start-up waiting for the process that made the "
                        "unique id",
                        (double)bootstrap->timeout / SECOND);
        TRY(bootstrap->monitor.check_wait(bootstrap->monitor.context,
                                          any_rank(others) ? others : bootstrap->members));
    }
    return FERRY_OK;
}

static ferry_result shake_hands(struct bootstrap *bootstrap) {
    struct id_rendezvous *client = client_of(bootstrap);
    struct tls_key key = {{0}, {0}};
    memcpy(key.token, client->id.token, sizeof key.token);
    if (!socket_send(client->server.socket, &client->id.ferry_greeting,
                     sizeof client->id.ferry_greeting, -1, 0))
        return FERRY_PENDING;
    TRY(conn_secure(&client->server, client->server.socket, true, &key));
    while (!tls_handshake(client->server.tls))
        TRY(errno == EAGAIN         ? wait_for_server(bootstrap, POLLIN)
            : errno == EKEYREJECTED ? fail_without_server(client, errno)
                                    : FERRY_PENDING);
    return FERRY_OK;
}

/* Returns FERRY_PENDING if the server is too busy. */
static ferry_result connect_to_server(struct bootstrap *bootstrap) {
    struct id_rendezvous *client = client_of(bootstrap);
    client->server.socket = socket_connect(client->id.name, true);
    int error = errno;
    if (client->server.socket >= 0 || error == EAGAIN)
        return client->server.socket >= 0 ? FERRY_OK : FERRY_PENDING;
    client->uses_tcp = client->id.host_id != own_host_id() && serves_other_hosts(&client->id);
    if (!client->uses_tcp)
        return fail_without_server(client, error);
    client->server.socket = tcp_connect(&client->id.tcp_address);
    if (client->server.socket < 0)
        return fail_without_server(client, errno);
    TRY(wait_for_server(bootstrap, POLLOUT));
    error = tcp_outcome(client->server.socket);
    return error ? fail_without_server(client, error) : shake_hands(bootstrap);
}

static ferry_result try_request(struct bootstrap *bootstrap,
                                const struct bootstrap_message *request,
                                struct bootstrap_message *reply) {
    struct id_rendezvous *client = client_of(bootstrap);
    if (client->server.socket < 0)
        TRY(connect_to_server(bootstrap));
    conn_send(client->server, request, -1, clock_now() + SEND_TIMEOUT);
    do {
        TRY(wait_for_server(bootstrap, POLLIN));
        if (conn_receive(client->server, client->id.token, reply, NULL))
            return message_result(reply);
    } while (errno == EAGAIN);
    bool must_retry = client->server.tls ? errno == ECONNRESET : reply->result == FERRY_PENDING;
    return must_retry ? FERRY_PENDING : fail_without_server(client, errno);
}

/* A value is cut to fit the message. Only the end of a long failure text can be lost. */
static ferry_result request(struct bootstrap *bootstrap, enum store_verb verb, const char *key,
                            const char *value, struct bootstrap_message *reply) {
    struct bootstrap_message message;
    message_init(&message, client_of(bootstrap)->id.token, FERRY_OK);
    message.request.verb = verb;
    snprintf(message.request.key, sizeof message.request.key, "%s", key);
    snprintf(message.request.value, sizeof message.request.value, "%s", value);
    for (;;) {
        ferry_result result = try_request(bootstrap, &message, reply);
        if (result == FERRY_OK)
            return result;
        /* A reply that still came would be taken for the next request's. */
        conn_close(&client_of(bootstrap)->server);
        TRY(result == FERRY_PENDING ? join_pause(bootstrap) : result);
    }
}

static ferry_result set(struct bootstrap *bootstrap, const char *key, const char *value) {
    struct bootstrap_message reply;
    return request(bootstrap, STORE_SET, key, value, &reply);
}

static ferry_result get(struct bootstrap *bootstrap, const char *key, char *value,
                        size_t capacity) {
    struct bootstrap_message reply;
    TRY(request(bootstrap, STORE_GET, key, "", &reply));
    snprintf(value, capacity, "%.*s", (int)sizeof reply.request.value, reply.request.value);
    return FERRY_OK;
}

/* The ranks no longer need the server, so it does not matter if it has already gone. */
static ferry_result stop_server(struct bootstrap *bootstrap) {
    struct bootstrap_message reply;
    request(bootstrap, STORE_CLOSE, "", "", &reply);
    return FERRY_OK;
}

/* The route to the server is the best hint at the network that leads to the other hosts. */
static ferry_result join(struct bootstrap *bootstrap) {
    struct id_rendezvous *client = client_of(bootstrap);
    if (serves_other_hosts(&client->id))
        bootstrap->store_host = client->server_host.string;
    return store_rendezvous_base().join(bootstrap);
}

static void disconnect(struct rendezvous *rendezvous) {
    conn_close(&((struct id_rendezvous *)rendezvous)->server);
}

ferry_result rendezvous_from_id(const ferry_unique_id *given, struct rendezvous **rendezvous) {
    union unique_id id = {.opaque = *given};
    if (is_from_nccl(&id))
        return fail(FERRY_MISMATCH,
                    "this rank uses Ferry, but NVIDIA's NCCL made the unique id; " MIXED_ADVICE);
    if (id.checksum != checksum_of(id))
        return fail(FERRY_INVALID_ARGUMENT,
                    "ferry_comm_create_from_id: id is not from ferry_unique_id_create, or not all "
                    "of its %d bytes were copied",
                    FERRY_UNIQUE_ID_BYTES);
    if (id.build_id != build_id)
        return fail(FERRY_MISMATCH,
                    "the unique id was made by another version of Ferry: the builds are %u and %u; "
                    "install one built from the same sources for all ranks",
                    id.build_id, build_id);
    id.name[sizeof id.name - 1] = '\0';
    struct rendezvous base = store_rendezvous_base();
    base.join = join;
    base.all_joined = stop_server;
    base.close = disconnect;
    struct id_rendezvous *client = rendezvous_allocate(sizeof *client, base);
    if (!client)
        return FERRY_SYSTEM_ERROR;
    client->base.set = set;
    client->base.get = get;
    client->id = id;
    client->server_host = ip_text(&id.tcp_address);
    client->server = NO_CONN;
    *rendezvous = &client->base.base;
    return FERRY_OK;
}
