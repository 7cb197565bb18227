#include "world.h"

#include "collectives.h"
#include "connections.h"
#include "steps.h"
#include "traffic.h"

struct world world;

/* One block, of which only the pages in use are ever touched. */
static struct step *steps_of_stages;

void world_open(int size, const uint64_t *host_of, struct limits limits) {
    world.size = size;
    world.hosts = 0;
    world.ranks = allocate((size_t)size * sizeof *world.ranks);
    world.topologies = allocate(FERRY_MAX_HOSTS * sizeof *world.topologies);
    for (int rank = 0; rank < size; rank++) {
        int host = (int)host_of[rank];
        CHECK(host <= world.hosts);
        if (host == world.hosts)
            OK(topology_init(&world.topologies[world.hosts++], rank, size, host_of));
        world.ranks[rank] = (struct rank){.number = rank, .host = host};
    }
    size_t room = max_collective_steps(size);
    steps_of_stages = allocate((size_t)size * STAGE_COUNT * room * sizeof *steps_of_stages);
    for (int i = 0; i < size * STAGE_COUNT; i++)
        world.ranks[i / STAGE_COUNT].stages[i % STAGE_COUNT].steps.at =
            &steps_of_stages[(size_t)i * room];
    world.actors = stage_count() + (world.hosts > 1 ? world.hosts : 0);
    world.limits = limits;
    world.limits.recv_buffer_bytes = plan_recv_buffer_bytes(world.topologies, limits.slot_bytes);
    arenas_open();
    links_open();
}

void world_open_layout(const char *layout, struct limits limits) {
    uint64_t host_of[FERRY_MAX_RANKS];
    int size = 0;
    for (; layout[size]; size++) {
        CHECK(size < FERRY_MAX_RANKS && layout[size] >= 'a' && layout[size] <= 'z');
        host_of[size] = (uint64_t)(layout[size] - 'a');
    }
    world_open(size, host_of, limits);
}

void world_close(void) {
    links_close();
    arenas_close();
    free(steps_of_stages);
    free(world.ranks);
    free(world.topologies);
}

/* ---- Stages ---- */

static bool takes_turn(const struct rank *rank, enum stage stage) {
    const struct cursor *cursor = &rank->stages[stage].cursor;
    return rank->one_ring && stage_may_use_device(stage) && cursor->chunk >= 0 &&
           rank->calls[cursor->call].plan.descriptor.on_device;
}

static bool has_turn(struct rank *rank, enum stage stage) {
    const struct cursor *cursor = &rank->stages[stage].cursor;
    for (; rank->ring_call < cursor->call; rank->ring_call++, rank->ring_turn = 0) {
        const struct plan *earlier = &rank->calls[rank->ring_call].plan;
        if (earlier->descriptor.on_device && rank->ring_turn < 2 * earlier->chunks)
            return false;
        REMEMBER(rank->ring_call);
        REMEMBER(rank->ring_turn);
    }
    int64_t chunk;
    return plan_serial_turn(&rank->calls[cursor->call].plan, rank->ring_turn, &chunk) == stage &&
           chunk == cursor->chunk;
}

/* NULL if the stage has finished, or its ring holds it back. */
static const struct steps *steps_of(struct rank *rank, enum stage stage) {
    struct stage_state *state = &rank->stages[stage];
    const struct cursor *cursor = &state->cursor;
    if (cursor->call == world.calls || (takes_turn(rank, stage) && !has_turn(rank, stage)))
        return NULL;
    if (state->planned.call == cursor->call && state->planned.chunk == cursor->chunk)
        return &state->steps;
    const struct plan *plan = &rank->calls[cursor->call].plan;
    state->steps.stage = stage;
    state->steps.index = cursor->chunk;
    plan_steps(plan, cursor->round, &state->steps);
    check_form(&state->steps);
    state->planned = *cursor;
    return &state->steps;
}

/* Moves the cursor past the calls in which its stage has no part. */
static void skip_calls(struct rank *rank, enum stage stage) {
    struct cursor *cursor = &rank->stages[stage].cursor;
    while (cursor->call < world.calls &&
           !(plan_stages(&rank->calls[cursor->call].plan) & STAGE_BIT(stage)))
        cursor->call++;
    REMEMBER(rank->stages_left);
    rank->stages_left -= cursor->call == world.calls;
}

void world_start(void) {
    for (int rank = 0; rank < world.size; rank++)
        for (int stage = 0; stage < stage_count(); stage++)
            skip_calls(&world.ranks[rank], stage);
}

static void end_chunk(struct rank *rank, enum stage stage) {
    struct cursor *cursor = &rank->stages[stage].cursor;
    const struct call *call = &rank->calls[cursor->call];
    REQUIRE(call->is_cut);
    REMEMBER(rank->ring_turn);
    rank->ring_turn += takes_turn(rank, stage);
    cursor->step = 0;
    if (++cursor->chunk < call->plan.chunks)
        return;
    cursor->round += call->plan.chunks;
    cursor->chunk = OPENING;
    cursor->call++;
    skip_calls(rank, stage);
}

static bool advance_stage(struct rank *rank, enum stage stage) {
    struct cursor *cursor = &rank->stages[stage].cursor;
    const struct steps *steps = steps_of(rank, stage);
    if (!steps ||
        (steps->count && !run_step(rank, &rank->calls[cursor->call], cursor->round + cursor->chunk,
                                   &steps->at[cursor->step])))
        return false;
    REMEMBER(*cursor);
    /* The CPU executor runs a signal and its notification in one call, so no other stage of the
     * rank can send anything between them. */
    if (cursor->step + 1 < steps->count && steps->at[cursor->step].kind == STEP_SIGNAL &&
        steps->at[cursor->step + 1].kind == STEP_NOTIFY)
        run_step(rank, &rank->calls[cursor->call], steps->number, &steps->at[++cursor->step]);
    if (++cursor->step >= steps->count)
        end_chunk(rank, stage);
    return true;
}

bool world_advance(struct rank *rank, int actor) {
    int host = actor - stage_count();
    if (host < 0)
        return advance_stage(rank, actor);
    return host == rank->host ? links_forward_room(rank) : links_deliver(rank, host);
}

static bool pass_wait(struct rank *rank, enum stage stage) {
    const struct steps *steps = steps_of(rank, stage);
    return steps &&
           (!steps->count || steps->at[rank->stages[stage].cursor.step].kind == STEP_WAIT) &&
           advance_stage(rank, stage);
}

void world_pass_waits(void) {
    for (int rank = 0; rank < world.size; rank++)
        for (int stage = 0; stage < stage_count(); stage++)
            while (pass_wait(&world.ranks[rank], stage))
                continue;
}

/* ---- Trials ---- */

void world_begin_trial(int calls) {
    world.random = ++world.seed << 32;
    world.calls = calls;
    arenas_clear_counters();
    links_begin_trial();
    for (struct rank *rank = world.ranks; rank < world.ranks + world.size; rank++) {
        rank->stages_left = stage_count();
        rank->one_ring = pick(2);
        rank->ring_call = 0;
        rank->ring_turn = 0;
        for (int stage = 0; stage < STAGE_COUNT; stage++) {
            rank->stages[stage].cursor = (struct cursor){.chunk = OPENING};
            rank->stages[stage].planned.call = -1;
        }
    }
}

void world_check_results(void) {
    bool is_deadlock = false;
    for (int rank = 0; rank < world.size; rank++)
        is_deadlock |= world.ranks[rank].stages_left > 0;
    REQUIRE(!is_deadlock);
    links_check_drained();
    for (int number = 0; number < world.calls; number++) {
        call_check_outputs(number);
        if (world.hosts > 1)
            traffic_check(number);
    }
}

void world_end_trial(void) {
    for (int number = 0; number < world.calls; number++)
        call_free(number);
}
