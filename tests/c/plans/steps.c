#include "steps.h"

#include "collectives.h"
#include "connections.h"
#include "headers.h"
#include "traffic.h"

/* ---- Moving data ---- */

/* An operand of a step is `cells` in the arena, or else `words` in the caller's memory. */
struct operand {
    word *words;
    struct cell *cells;
    word stamp;
    bool is_in_arena, is_recv_buffer;
};

/* Returns the length of the caller's block that a place names. */
static uint64_t user_bytes(const struct run *run, struct place place) {
    const struct op *op = run->op;
    bool is_input = place.region == REGION_SEND;
    if (op->is_message) {
        REQUIRE(place.rank == 0 && is_input == (run->plan.descriptor.kind == KIND_SEND));
        return op->message.bytes;
    }
    if (!is_input)
        return block_bytes(op, place.rank, run->plan.rank);
    /* A reduce has one block, for the root, and every rank may reduce a shard of it. */
    int receiver = op->collective.kind == KIND_REDUCE ? op->root : place.rank;
    return block_bytes(op, run->plan.rank, receiver);
}

static struct operand locate(const struct run *run, int64_t chunk, struct place place,
                             size_t bytes) {
    if (place.region == REGION_SEND || place.region == REGION_RECV) {
        bool is_output = place.region == REGION_RECV;
        REQUIRE(!is_output || run->is_checked);
        REQUIRE(place.offset + bytes <= user_bytes(run, place));
        word *block = (is_output ? run->recv : run->send)[place.rank];
        return (struct operand){.words = block + place.offset / sizeof(word)};
    }
    return (struct operand){NULL, cells_at(run->rank->host, run, chunk, place, bytes),
                            place.region == REGION_HEADER ? stamp_of(run->plan.sequence)
                                                          : chunk_stamp(chunk),
                            true, place.region == REGION_RECV_BUFFERS};
}

static inline word load(const struct operand *from, size_t i) {
    if (!from->is_in_arena)
        return from->words[i];
    bool stamp_has_arrived = from->cells[i].stamp >= from->stamp;
    bool stamp_is_intact = from->cells[i].stamp <= from->stamp;
    REQUIRE(stamp_has_arrived);
    REQUIRE(stamp_is_intact);
    return from->cells[i].value;
}

static inline void store(const struct operand *to, size_t i, word value) {
    if (!to->is_in_arena) {
        set_word(&to->words[i], value);
        return;
    }
    /* A cell of a receive buffer is written once for each chunk. */
    REQUIRE(!to->is_recv_buffer || to->cells[i].stamp < to->stamp);
    set_cell(&to->cells[i], (struct cell){value, to->stamp});
}

static void run_copy(const struct run *run, int64_t chunk, const struct step *step) {
    struct operand to = locate(run, chunk, step->to, step->bytes);
    struct operand from = locate(run, chunk, step->from, step->bytes);
    for (size_t i = 0; i < step->bytes / sizeof(word); i++)
        store(&to, i, load(&from, i));
}

/* An element of a partial takes `width` words: its value, its value + 1, and so on. */
static word load_partial(const struct operand *from, size_t i, size_t width) {
    word value = load(from, i * width);
    for (size_t part = 1; part < width; part++)
        REQUIRE(load(from, i * width + part) == value + part);
    return value;
}

static word reduce_element(const struct input *inputs, const struct operand *from, int count,
                           size_t i, size_t width) {
    word total = 0, host = 0;
    for (int input = 0; input < count; input++) {
        if (inputs[input].role != ROLE_NEXT_OF_HOST) {
            total = combined(total, host);
            host = 0;
        }
        host = combined(host, inputs[input].role == ROLE_PARTIAL
                                  ? load_partial(&from[input], i, width)
                                  : weighted(load(&from[input], i), inputs[input].rank));
    }
    return combined(total, host);
}

static void run_reduce(const struct run *run, int64_t chunk, const struct step *step) {
    static struct input inputs[FERRY_MAX_RANKS];
    static struct operand from[FERRY_MAX_RANKS];
    bool makes_partial = step->kind == STEP_PARTIAL;
    size_t width = run->op->collective.width, stored = makes_partial ? width : 1;
    /* A reduction needs the ranks' factors, which come with the headers. */
    REQUIRE(run->is_checked);
    int count = plan_inputs(&run->plan, step, inputs);
    for (int input = 0; input < count; input++) {
        struct place place = inputs[input].place;
        bool is_partial = inputs[input].role == ROLE_PARTIAL;
        REQUIRE(place.region != REGION_RECV && (!is_partial || world.hosts < world.size));
        REQUIRE(place.region != REGION_SEND || !run->plan.descriptor.on_device);
        from[input] = locate(run, chunk, place, step->bytes * (is_partial ? width : 1));
    }
    struct operand to = locate(run, chunk, step->to, step->bytes * stored);
    for (size_t i = 0; i < step->bytes / sizeof(word); i++) {
        word total = reduce_element(inputs, from, count, i, width);
        for (size_t part = 0; part < stored; part++)
            store(&to, i * stored + part, makes_partial ? total + part : rounded(total));
    }
}

/* ---- Counters ---- */

static bool run_wait(const struct run *run, const struct step *step) {
    FOR_EACH_RANK (rank, step->ranks)
        if ((int64_t)*counter_at(run->rank->host, run, step->counter, rank) < step->value)
            return false;
    return true;
}

static word *own_counter(int host, const struct run *run, const struct step *step) {
    return counter_at(host, run, step->counter, run->plan.rank);
}

static void run_signal(const struct run *run, const struct step *step) {
    word *counter = own_counter(run->rank->host, run, step);
    REQUIRE((word)step->value == *counter + 1);
    set_word(counter, (word)step->value);
}

/* ---- Other hosts ---- */

/* Returns the peer's host, and requires that the run may send to that peer. */
static int remote_host(const struct run *run, int peer) {
    int host = host_of(peer);
    REQUIRE(host != run->rank->host);
    REQUIRE(peer == (run->op->is_message ? run->plan.peer : relay_of(run->rank, host)));
    return host;
}

static void run_notify(const struct run *run, const struct step *step) {
    /* Another host must not learn of a count that the rank has yet to reach. */
    REQUIRE((word)step->value <= *own_counter(run->rank->host, run, step));
    FOR_EACH_RANK (peer, step->ranks)
        connection_signal(run->rank, peer, own_counter(remote_host(run, peer), run, step),
                          (word)step->value, step->counter == COUNTER_DOWN);
}

static void run_send(const struct run *run, int64_t chunk, const struct step *step) {
    int host = remote_host(run, step->peer);
    /* Before the check, the ranks may be in different collectives and overrun each other's data. */
    REQUIRE(run->op->is_message || (run->is_checked && step->to.region == REGION_RECV_BUFFERS));
    size_t count = step->bytes / sizeof(word);
    const struct cell *from = cells_at(run->rank->host, run, chunk, step->from, step->bytes);
    for (size_t i = 0; i < count; i++)
        REQUIRE(from[i].stamp == chunk_stamp(chunk));
    connection_put(run->rank, step->peer, cells_at(host, run, chunk, step->to, step->bytes), from,
                   count, true);
    traffic_add(run, host, step->bytes);
}

bool run_step(struct run *run, int64_t chunk, const struct step *step) {
    switch (step->kind) {
    case STEP_WAIT:
        return run_wait(run, step);
    case STEP_CHECK:
        return run_check(run, chunk);
    case STEP_PUBLISH:
        run_publish(run, chunk);
        break;
    case STEP_SIGNAL:
        run_signal(run, step);
        break;
    case STEP_NOTIFY:
        run_notify(run, step);
        break;
    case STEP_COPY:
        run_copy(run, chunk, step);
        break;
    case STEP_REDUCE:
    case STEP_PARTIAL:
        run_reduce(run, chunk, step);
        break;
    case STEP_SEND:
        run_send(run, chunk, step);
        break;
    }
    return true;
}
