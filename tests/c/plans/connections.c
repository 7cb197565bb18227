#include "connections.h"

/* A work request sets `counter`, or copies cells if that is NULL. */
struct work_request {
    struct cell *to;
    const struct cell *from;
    size_t count;
    word *counter;
    word value; /* for the counter, or else the checksum of the cells when they were sent */
    bool is_once_per_stamp, is_flow_control;
};

struct connection {
    int rank, peer;
    struct work_request *requests;
    size_t arrived, sent, capacity;
};

/* The connections to relay ranks come first, by rank and host. Those that only messages use follow.
 */
static struct connection *connections;
static size_t connection_count;

/* These are the counts that each rank has told the other hosts of, for flow control. */
static word (*notified)[COUNTER_COUNT];
static word headers_at_once;

static size_t relay_connections(void) {
    return (size_t)world.size * (size_t)world.hosts;
}

static size_t max_connections(void) {
    return relay_connections() + 2 * (size_t)MAX_OPS;
}

int relay_of(const struct rank *rank, int host) {
    return topology_relay(world.topologies, host, rank->number);
}

void connections_open(void) {
    connections = allocate(max_connections() * sizeof *connections);
    notified = allocate((size_t)world.size * sizeof *notified);
    struct connection *next = connections;
    for (int rank = 0; rank < world.size; rank++)
        for (int host = 0; host < world.hosts; host++)
            *next++ = (struct connection){rank, .peer = relay_of(&world.ranks[rank], host)};
}

void connections_begin_trial(void) {
    connection_count = relay_connections();
    for (size_t i = 0; i < max_connections(); i++)
        connections[i].arrived = connections[i].sent = 0;
    memset(notified, 0, (size_t)world.size * sizeof *notified);
    headers_at_once = 1 + pick(world.limits.header_count);
}

void connections_close(void) {
    for (size_t i = 0; i < max_connections(); i++)
        free(connections[i].requests);
    free(connections);
    free(notified);
}

/* Returns NULL if the trial has no such connection. */
static struct connection *find_connection(int rank, int peer) {
    struct connection *to_relay = &connections[rank * world.hosts + host_of(peer)];
    if (to_relay->peer == peer)
        return to_relay;
    for (size_t i = relay_connections(); i < connection_count; i++)
        if (connections[i].rank == rank && connections[i].peer == peer)
            return &connections[i];
    return NULL;
}

/* ---- Sending ---- */

static void queue(const struct rank *rank, int peer, struct work_request request) {
    struct connection *connection = find_connection(rank->number, peer);
    REQUIRE(connection && host_of(peer) != rank->host);
    if (!undo.is_on && connection->arrived == connection->sent)
        connection->arrived = connection->sent = 0;
    if (connection->sent == connection->capacity) {
        connection->capacity = 2 * connection->capacity + 4;
        struct work_request *more =
            realloc(connection->requests, connection->capacity * sizeof request);
        CHECK(more);
        connection->requests = more;
    }
    REMEMBER(connection->sent);
    connection->requests[connection->sent++] = request;
}

static word checksum_of(const struct cell *cells, size_t count) {
    word sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = (sum * 33 + cells[i].value) * 33 + cells[i].stamp;
    return sum;
}

void connection_put(const struct rank *rank, int peer, struct cell *to, const struct cell *from,
                    size_t count, bool is_once_per_stamp) {
    queue(rank, peer,
          (struct work_request){to, from, count, .value = checksum_of(from, count),
                                .is_once_per_stamp = is_once_per_stamp});
}

void connection_signal(const struct rank *rank, int peer, word *counter, word value,
                       bool is_flow_control) {
    queue(rank, peer,
          (struct work_request){
              .counter = counter, .value = value, .is_flow_control = is_flow_control});
}

/* Tells the other hosts of a counter, if it has grown by `min_growth` since they last heard. */
static bool notify_count(const struct rank *rank, enum counter_name name, word min_growth) {
    word count = counters_at(rank->host, name)[rank->number];
    if (count - notified[rank->number][name] < min_growth)
        return false;
    set_word(&notified[rank->number][name], count);
    for (int host = 0; host < world.hosts; host++)
        if (host != rank->host)
            connection_signal(rank, relay_of(rank, host), &counters_at(host, name)[rank->number],
                              count, true);
    return true;
}

/* Models notify_room in src/sched/sched.c, which reports the collectives' free slots and headers
 * without any step. */
static bool advance_flow_control(void *state) {
    const struct rank *rank = state;
    if (!rank->stages_left)
        return false;
    bool has_notified = notify_count(rank, COUNTER_DOWN, 1);
    return notify_count(rank, COUNTER_CHECKED, headers_at_once) || has_notified;
}

/* ---- Arriving ---- */

/* Delivers the next work request, if there is one and the peer has not gone. */
static bool deliver(void *state) {
    struct connection *connection = state;
    if (connection->arrived == connection->sent || !world.ranks[connection->peer].stages_left)
        return false;
    REMEMBER(connection->arrived);
    const struct work_request *request = &connection->requests[connection->arrived++];
    if (request->counter) {
        REQUIRE(request->value > *request->counter);
        set_word(request->counter, request->value);
        return true;
    }
    bool source_is_unchanged = checksum_of(request->from, request->count) == request->value;
    REQUIRE(source_is_unchanged);
    for (size_t i = 0; i < request->count; i++) {
        REQUIRE(!request->is_once_per_stamp || request->to[i].stamp < request->from[i].stamp);
        set_cell(&request->to[i], request->from[i]);
    }
    return true;
}

/* ---- Trials ---- */

static void add_connection(int rank, int peer) {
    if (host_of(rank) == host_of(peer) || find_connection(rank, peer))
        return;
    connections[connection_count].rank = rank;
    connections[connection_count++].peer = peer;
}

void connections_start_trial(void) {
    for (const struct op *op = world.ops; op < world.ops + world.op_count; op++)
        for (int end = 0; op->is_message && end < op->run_count; end++)
            add_connection(op->runs[end].plan.rank, op->runs[end].plan.peer);
    for (int rank = 0; world.hosts > 1 && rank < world.size; rank++)
        world_add_actor(advance_flow_control, &world.ranks[rank]);
    for (size_t i = 0; i < connection_count; i++)
        if (host_of(connections[i].rank) != host_of(connections[i].peer))
            world_add_actor(deliver, &connections[i]);
}

uint64_t connections_hash(void) {
    uint64_t hash = 0;
    for (size_t i = 0; i < connection_count; i++)
        for (size_t at = connections[i].arrived; at < connections[i].sent; at++) {
            const struct work_request *request = &connections[i].requests[at];
            hash = scramble(hash + (uintptr_t)request->to + (uintptr_t)request->counter);
            hash = scramble(hash + request->value);
        }
    return hash;
}

void connections_check_drained(void) {
    for (size_t i = 0; i < connection_count; i++)
        for (size_t at = connections[i].arrived; at < connections[i].sent; at++)
            REQUIRE(connections[i].requests[at].is_flow_control);
}
