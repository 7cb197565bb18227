#include "connections.h"

/* Copies cells, or else sets a counter. */
struct parcel {
    struct cell *to;
    const struct cell *from;
    size_t count;
    word *counter;
    word value; /* for the counter, or the checksum of the cells */
    bool is_for_recv_buffer, tells_of_room;
};

static struct link {
    struct parcel *parcels;
    size_t arrived, sent, room;
    const struct rank *relay;
} * links;

static word (*forwarded)[COUNTER_COUNT];
static word agreements_at_once;

static size_t link_count(void) {
    return (size_t)world.size * (size_t)world.hosts;
}

static struct link *link_to(const struct rank *rank, int host) {
    return &links[(size_t)rank->number * (size_t)world.hosts + (size_t)host];
}

void links_open(void) {
    links = allocate(link_count() * sizeof *links);
    forwarded = allocate((size_t)world.size * sizeof *forwarded);
    for (int rank = 0; rank < world.size; rank++)
        for (int host = 0; host < world.hosts; host++)
            link_to(&world.ranks[rank], host)->relay =
                &world.ranks[topology_relay(world.topologies, host, rank)];
}

void links_begin_trial(void) {
    for (size_t i = 0; i < link_count(); i++)
        links[i].arrived = links[i].sent = 0;
    memset(forwarded, 0, (size_t)world.size * sizeof *forwarded);
    agreements_at_once = 1 + pick(world.limits.header_count);
}

void links_close(void) {
    for (size_t i = 0; i < link_count(); i++)
        free(links[i].parcels);
    free(links);
    free(forwarded);
}

/* ---- Sending ---- */

static void queue(const struct rank *rank, int host, struct parcel parcel) {
    struct link *link = link_to(rank, host);
    if (!undo.is_on && link->arrived == link->sent)
        link->arrived = link->sent = 0;
    if (link->sent == link->room) {
        link->room = 2 * link->room + 4;
        struct parcel *more = realloc(link->parcels, link->room * sizeof parcel);
        CHECK(more);
        link->parcels = more;
    }
    REMEMBER(link->sent);
    link->parcels[link->sent++] = parcel;
}

static word checksum_of(const struct cell *cells, size_t count) {
    word sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = (sum * 33 + cells[i].value) * 33 + cells[i].stamp;
    return sum;
}

static struct parcel parcel_of(struct cell *to, const struct cell *from, size_t count) {
    return (struct parcel){to, from, count, .value = checksum_of(from, count)};
}

static void count_traffic(const struct rank *rank, const struct call *call, int host,
                          size_t bytes) {
    uint64_t *traffic = &call->script->traffic[rank->host * world.hosts + host];
    REMEMBER(*traffic);
    *traffic += bytes;
}

static void send_to_recv_buffer(const struct rank *rank, const struct call *call, int64_t round,
                                const struct step *step) {
    int host = step->to.rank;
    REQUIRE(step->to.region == REGION_RECV_BUFFERS && host != rank->host);
    REQUIRE(step->peer == link_to(rank, host)->relay->number);
    struct parcel parcel = parcel_of(cells_at(host, call, round, step->to, step->bytes),
                                     cells_at(rank->host, call, round, step->from, step->bytes),
                                     step->bytes / sizeof(word));
    for (size_t i = 0; i < parcel.count; i++)
        REQUIRE(parcel.from[i].stamp == stamp_of(round + 1));
    parcel.is_for_recv_buffer = true;
    queue(rank, host, parcel);
    count_traffic(rank, call, host, step->bytes);
}

static void tell_of_header(const struct rank *rank, const struct call *call) {
    int64_t sequence = call->plan.sequence;
    size_t bytes = plan_inline_bytes(&call->plan);
    size_t data_bytes = call->plan.descriptor.has_blocks ? 0 : bytes;
    REQUIRE(data_bytes <= INLINE_BYTES);
    const struct header *own = header_at(rank->host, rank->number, sequence);
    for (int host = 0; host < world.hosts; host++) {
        if (host == rank->host)
            continue;
        struct header *mirror = header_at(host, rank->number, sequence);
        queue(rank, host, parcel_of(mirror->cells, own->cells, 1 + data_bytes / sizeof(word)));
        queue(rank, host, (struct parcel){.counter = &mirror->flag, .value = own->flag});
        count_traffic(rank, call, host, bytes);
    }
}

static void tell_of_counter(const struct rank *rank, enum counter_name name) {
    struct parcel parcel = {.value = counters_at(rank->host, name)[rank->number],
                            .tells_of_room = name == COUNTER_DOWN || name == COUNTER_CHECKED};
    for (int host = 0; host < world.hosts; host++) {
        parcel.counter = &counters_at(host, name)[rank->number];
        if (host != rank->host)
            queue(rank, host, parcel);
    }
}

static void notify(const struct rank *rank, const struct step *step) {
    REQUIRE((word)step->value == counters_at(rank->host, step->counter)[rank->number]);
    FOR_EACH_RANK (peer, step->ranks) {
        int host = world.ranks[peer].host;
        REQUIRE(host != rank->host && peer == link_to(rank, host)->relay->number);
        queue(rank, host,
              (struct parcel){.counter = &counters_at(host, step->counter)[rank->number],
                              .value = (word)step->value});
    }
}

void links_forward_step(const struct rank *rank, const struct call *call, int64_t round,
                        const struct step *step) {
    if (step->kind == STEP_SEND)
        send_to_recv_buffer(rank, call, round, step);
    else if (step->kind == STEP_PUBLISH)
        tell_of_header(rank, call);
    else if (step->kind == STEP_NOTIFY)
        notify(rank, step);
}

static bool forward_count(const struct rank *rank, enum counter_name name, word least) {
    word count = counters_at(rank->host, name)[rank->number];
    if (count - forwarded[rank->number][name] < least)
        return false;
    set_word(&forwarded[rank->number][name], count);
    tell_of_counter(rank, name);
    return true;
}

bool links_forward_room(const struct rank *rank) {
    if (!rank->stages_left)
        return false;
    bool told = forward_count(rank, COUNTER_DOWN, 1);
    return forward_count(rank, COUNTER_CHECKED, agreements_at_once) || told;
}

/* ---- Arriving ---- */

bool links_deliver(const struct rank *rank, int host) {
    struct link *link = link_to(rank, host);
    if (link->arrived == link->sent || !link->relay->stages_left)
        return false;
    REMEMBER(link->arrived);
    const struct parcel *parcel = &link->parcels[link->arrived++];
    if (parcel->counter) {
        set_word(parcel->counter, parcel->value);
        return true;
    }
    REQUIRE(checksum_of(parcel->from, parcel->count) == parcel->value);
    for (size_t i = 0; i < parcel->count; i++) {
        /* A receive buffer's cell is written once a round. */
        REQUIRE(!parcel->is_for_recv_buffer || parcel->to[i].stamp < parcel->from[i].stamp);
        set_cell(&parcel->to[i], parcel->from[i]);
    }
    return true;
}

uint64_t links_hash(void) {
    uint64_t hash = 0;
    for (const struct link *link = links; link < links + link_count(); link++)
        for (size_t i = link->arrived; i < link->sent; i++) {
            const struct parcel *parcel = &link->parcels[i];
            hash = scramble(hash + (uintptr_t)parcel->to + (uintptr_t)parcel->counter);
            hash = scramble(hash + parcel->value);
        }
    return hash;
}

void links_check_drained(void) {
    for (const struct link *link = links; link < links + link_count(); link++)
        for (size_t i = link->arrived; i < link->sent; i++)
            REQUIRE(link->parcels[i].tells_of_room);
}
