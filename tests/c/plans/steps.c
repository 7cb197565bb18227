#include "steps.h"

#include "collectives.h"
#include "connections.h"

/* ---- Moving data ---- */

/* One end of a step: in the caller's memory, or else in the arena. */
struct stretch {
    word *words;
    struct cell *cells;
    word stamp;
    bool is_in_arena, is_recv_buffer;
};

static struct stretch locate(const struct rank *rank, const struct call *call, int64_t round,
                             struct place place, size_t bytes) {
    const struct script *script = call->script;
    size_t at = place.offset / sizeof(word), end = place.offset + bytes;
    if (place.region == REGION_SEND) {
        /* A reduce has one block, which every rank may take a share of. */
        int receiver = script->shape.kind == KIND_REDUCE ? script->root : place.rank;
        REQUIRE(end <= block_bytes(script, rank->number, receiver));
        return (struct stretch){.words = call->send[place.rank] + at};
    }
    if (place.region == REGION_RECV) {
        REQUIRE(call->is_checked && end <= block_bytes(script, place.rank, rank->number));
        return (struct stretch){.words = call->recv[place.rank] + at};
    }
    return (struct stretch){
        NULL, cells_at(rank->host, call, round, place, bytes),
        stamp_of(place.region == REGION_HEADER ? call->plan.sequence : round + 1), true,
        place.region == REGION_RECV_BUFFERS};
}

static inline word load(const struct stretch *from, size_t i) {
    if (!from->is_in_arena)
        return from->words[i];
    REQUIRE(from->cells[i].stamp == from->stamp);
    return from->cells[i].value;
}

static inline void store(const struct stretch *to, size_t i, word value) {
    if (!to->is_in_arena) {
        set_word(&to->words[i], value);
        return;
    }
    REQUIRE(!to->is_recv_buffer || to->cells[i].stamp < to->stamp);
    set_cell(&to->cells[i], (struct cell){value, to->stamp});
}

static void run_copy(const struct rank *rank, const struct call *call, int64_t round,
                     const struct step *step) {
    struct stretch to = locate(rank, call, round, step->to, step->bytes);
    struct stretch from = locate(rank, call, round, step->from, step->bytes);
    for (size_t i = 0; i < step->bytes / sizeof(word); i++)
        store(&to, i, load(&from, i));
}

/* An element of a partial is its value, and the numbers after that to make up the width. */
static word load_partial(const struct stretch *from, size_t i, size_t width) {
    word value = load(from, i * width);
    for (size_t part = 1; part < width; part++)
        REQUIRE(load(from, i * width + part) == value + part);
    return value;
}

static word reduce_element(const struct input *inputs, const struct stretch *from, int count,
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

static void run_reduce(const struct rank *rank, const struct call *call, int64_t round,
                       const struct step *step) {
    static struct input inputs[FERRY_MAX_RANKS];
    static struct stretch from[FERRY_MAX_RANKS];
    bool makes_partial = step->kind == STEP_PARTIAL;
    size_t width = call->script->shape.width, stored = makes_partial ? width : 1;
    /* The rank's factor, and whether the others make the same call, come with the headers. */
    REQUIRE(call->is_checked);
    int count = plan_inputs(&call->plan, step, inputs);
    for (int input = 0; input < count; input++) {
        struct place place = inputs[input].place;
        bool is_partial = inputs[input].role == ROLE_PARTIAL;
        REQUIRE(place.region != REGION_RECV && (!is_partial || world.hosts < world.size));
        REQUIRE(place.region != REGION_SEND || !call->plan.descriptor.on_device);
        from[input] = locate(rank, call, round, place, step->bytes * (is_partial ? width : 1));
    }
    struct stretch to = locate(rank, call, round, step->to, step->bytes * stored);
    for (size_t i = 0; i < step->bytes / sizeof(word); i++) {
        word total = reduce_element(inputs, from, count, i, width);
        for (size_t part = 0; part < stored; part++)
            store(&to, i * stored + part, makes_partial ? total + part : rounded(total));
    }
}

/* ---- Headers and counters ---- */

static void run_publish(const struct rank *rank, const struct call *call) {
    word stamp = stamp_of(call->plan.sequence);
    struct header *header = header_at(rank->host, rank->number, call->plan.sequence);
    set_word(&header->cells->stamp, stamp);
    set_word(&header->flag, stamp);
}

/* Every rank would find the same, and with many ranks it takes long. */
static void compare_once(struct script *script, int64_t sequence) {
    static const struct rank_map unnamed;
    if (script->is_compared)
        return;
    static struct descriptor descriptors[FERRY_MAX_RANKS];
    static const uint64_t *lengths[FERRY_MAX_RANKS];
    struct header_set headers = {(uint64_t)sequence, &unnamed, world.size, descriptors, lengths};
    for (int rank = 0; rank < world.size; rank++) {
        const struct plan *theirs = &world.ranks[rank].calls[sequence - 1].plan;
        headers.descriptors[rank] = theirs->descriptor;
        headers.lengths[rank] = theirs->blocks.to;
    }
    OK(headers_compare(&headers, &script->longest));
    script->is_compared = true;
}

static bool run_check(const struct rank *rank, struct call *call) {
    int64_t sequence = call->plan.sequence;
    const struct header *headers = header_at(rank->host, 0, sequence);
    for (int writer = 0; writer < world.size; writer++)
        if (headers[writer].flag < stamp_of(sequence))
            return false;
    for (int writer = 0; writer < world.size; writer++)
        REQUIRE(headers[writer].cells->stamp == stamp_of(sequence));
    compare_once(call->script, sequence);
    REMEMBER(call->is_checked);
    REMEMBER(call->is_cut);
    REMEMBER(call->plan.chunks);
    if (!call->is_cut)
        plan_cut(&call->plan, call->script->longest);
    call->is_cut = call->is_checked = true;
    return true;
}

static bool run_wait(const struct rank *rank, const struct step *step) {
    const word *counters = counters_at(rank->host, step->counter);
    int64_t value = step->value - (step->counter == COUNTER_DOWN ? world.slot_wait_slack : 0);
    for (int peer = 0; peer < world.size; peer++)
        if ((int64_t)counters[peer] < value && has_rank(&step->ranks, peer))
            return false;
    return true;
}

static void run_signal(const struct rank *rank, const struct step *step) {
    word *counter = &counters_at(rank->host, step->counter)[rank->number];
    REQUIRE((word)step->value == *counter + 1);
    set_word(counter, (word)step->value);
}

bool run_step(const struct rank *rank, struct call *call, int64_t round, const struct step *step) {
    switch (step->kind) {
    case STEP_WAIT:
        return run_wait(rank, step);
    case STEP_CHECK:
        return run_check(rank, call);
    case STEP_SIGNAL:
        run_signal(rank, step);
        break;
    case STEP_PUBLISH:
        run_publish(rank, call);
        break;
    case STEP_COPY:
        run_copy(rank, call, round, step);
        break;
    case STEP_REDUCE:
    case STEP_PARTIAL:
        run_reduce(rank, call, round, step);
        break;
    case STEP_NOTIFY:
    case STEP_SEND:
        /* A rank that sent before it had compared could overrun another call's cells. */
        REQUIRE(world.hosts > 1 && call->is_checked);
        break;
    }
    if (world.hosts > 1)
        links_forward_step(rank, call, round, step);
    return true;
}

/* ---- Form ---- */

static bool same_place(struct place a, struct place b) {
    return a.region == b.region && a.rank == b.rank && a.offset == b.offset;
}

static void check_move(const struct step *step) {
    REQUIRE(step->bytes && step->bytes % sizeof(word) == 0);
    REQUIRE(step->to.region != REGION_SEND && step->from.region != REGION_RECV);
    /* A sum and the copy after it run as one. */
    if ((step->kind == STEP_REDUCE || step->kind == STEP_PARTIAL) && step[1].kind == STEP_COPY)
        REQUIRE(step->kind == STEP_REDUCE && same_place(step[1].from, step->to) &&
                step[1].bytes == step->bytes);
}

void check_form(const struct steps *steps) {
    enum stage stage = steps->stage;
    REQUIRE((size_t)steps->count <= max_collective_steps(world.size));
    for (int i = 0; i < steps->count; i++)
        if (steps->at[i].kind >= STEP_COPY)
            check_move(&steps->at[i]);
    if (steps->index == OPENING)
        return;
    const struct step *step = steps->at, *last = step + steps->count - 1;
    if (world.hosts > 1 && !stage_may_use_device(stage)) {
        REQUIRE(last->kind == STEP_NOTIFY && last->counter == (enum counter_name)stage);
        last--;
    }
    REQUIRE(last->kind == STEP_SIGNAL && last->counter == (enum counter_name)stage);
    while (step->kind == STEP_WAIT)
        step++;
    REQUIRE(!stage_may_use_device(stage) || last - step <= FERRY_MAX_RANKS);
    for (; step < last; step++)
        REQUIRE(stage_may_use_device(stage) ? step->kind == STEP_COPY : step->kind >= STEP_COPY);
}
