#include "world.h"

#include "calls.h"
#include "links.h"
#include "steps.h"
#include "traffic.h"

struct world world;

/* One block, of which only the pages in use are ever touched. */
static struct steps *steps_of_lanes;

static int lane_count(void) {
    return lanes_of(world.spreads);
}

void world_open(int size, const uint64_t *host_of, struct limits limits) {
    world.size = size;
    world.hosts = 0;
    world.ranks = allocate((size_t)size * sizeof *world.ranks);
    world.spreads = allocate(FERRY_MAX_HOSTS * sizeof *world.spreads);
    for (int rank = 0; rank < size; rank++) {
        int host = (int)host_of[rank];
        CHECK(host <= world.hosts);
        if (host == world.hosts)
            OK(spread_init(&world.spreads[world.hosts++], rank, size, host_of));
        world.ranks[rank] = (struct rank){.number = rank, .host = host};
    }
    steps_of_lanes = allocate((size_t)size * LANE_COUNT * sizeof *steps_of_lanes);
    for (int i = 0; i < size * LANE_COUNT; i++)
        world.ranks[i / LANE_COUNT].lanes[i % LANE_COUNT].steps = &steps_of_lanes[i];
    world.actors = lane_count() + (world.hosts > 1 ? world.hosts : 0);
    world.limits = limits;
    world.limits.dock_bytes = plan_dock_bytes(world.spreads, limits.slot_bytes);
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
    free(steps_of_lanes);
    free(world.ranks);
    free(world.spreads);
}

/* ---- Lanes ---- */

static bool takes_turn(const struct rank *rank, enum lane lane) {
    const struct cursor *cursor = &rank->lanes[lane].cursor;
    return rank->one_ring && lane_may_use_device(lane) && cursor->piece >= 0 &&
           rank->calls[cursor->call].plan.descriptor.on_device;
}

static bool has_turn(struct rank *rank, enum lane lane) {
    const struct cursor *cursor = &rank->lanes[lane].cursor;
    for (; rank->ring_call < cursor->call; rank->ring_call++, rank->ring_turn = 0) {
        const struct plan *earlier = &rank->calls[rank->ring_call].plan;
        if (earlier->descriptor.on_device && rank->ring_turn < 2 * earlier->pieces)
            return false;
        REMEMBER(rank->ring_call);
        REMEMBER(rank->ring_turn);
    }
    int64_t piece;
    return plan_serial_turn(&rank->calls[cursor->call].plan, rank->ring_turn, &piece) == lane &&
           piece == cursor->piece;
}

/* NULL if the lane has finished, or its ring holds it back. */
static const struct steps *steps_of(struct rank *rank, enum lane lane) {
    struct lane_state *state = &rank->lanes[lane];
    const struct cursor *cursor = &state->cursor;
    if (cursor->call == world.calls || (takes_turn(rank, lane) && !has_turn(rank, lane)))
        return NULL;
    if (state->planned.call == cursor->call && state->planned.piece == cursor->piece)
        return state->steps;
    const struct plan *plan = &rank->calls[cursor->call].plan;
    if (cursor->piece < 0)
        plan_opening(plan, lane, state->steps);
    else
        plan_piece(plan, lane, cursor->round, cursor->piece, state->steps);
    check_form(state->steps, lane, cursor->piece >= 0);
    state->planned = *cursor;
    return state->steps;
}

static void end_piece(struct rank *rank, enum lane lane) {
    struct cursor *cursor = &rank->lanes[lane].cursor;
    const struct call *call = &rank->calls[cursor->call];
    REQUIRE(call->is_cut);
    REMEMBER(rank->ring_turn);
    rank->ring_turn += takes_turn(rank, lane);
    cursor->step = 0;
    if (++cursor->piece < call->plan.pieces)
        return;
    cursor->round += call->plan.pieces;
    cursor->piece = -1;
    REMEMBER(rank->lanes_left);
    rank->lanes_left -= ++cursor->call == world.calls;
}

static bool advance_lane(struct rank *rank, enum lane lane) {
    struct cursor *cursor = &rank->lanes[lane].cursor;
    const struct steps *steps = steps_of(rank, lane);
    if (!steps ||
        (steps->count && !run_step(rank, &rank->calls[cursor->call], cursor->round + cursor->piece,
                                   &steps->at[cursor->step])))
        return false;
    REMEMBER(*cursor);
    if (++cursor->step >= steps->count)
        end_piece(rank, lane);
    return true;
}

bool world_advance(struct rank *rank, int actor) {
    int host = actor - lane_count();
    if (host < 0)
        return advance_lane(rank, actor);
    return host == rank->host ? links_forward_room(rank) : links_deliver(rank, host);
}

static bool pass_wait(struct rank *rank, enum lane lane) {
    const struct steps *steps = steps_of(rank, lane);
    return steps && (!steps->count || steps->at[rank->lanes[lane].cursor.step].kind == STEP_WAIT) &&
           advance_lane(rank, lane);
}

void world_pass_waits(void) {
    for (int rank = 0; rank < world.size; rank++)
        for (int lane = 0; lane < lane_count(); lane++)
            while (pass_wait(&world.ranks[rank], lane))
                continue;
}

/* ---- Trials ---- */

void world_begin_trial(int calls) {
    world.random = ++world.seed << 32;
    world.calls = calls;
    arenas_clear_counters();
    links_begin_trial();
    for (struct rank *rank = world.ranks; rank < world.ranks + world.size; rank++) {
        rank->lanes_left = lane_count();
        rank->one_ring = pick(2);
        rank->ring_call = 0;
        rank->ring_turn = 0;
        for (int lane = 0; lane < LANE_COUNT; lane++) {
            rank->lanes[lane].cursor = (struct cursor){.piece = -1};
            rank->lanes[lane].planned.call = -1;
        }
    }
}

void world_check_results(void) {
    bool is_deadlock = false;
    for (int rank = 0; rank < world.size; rank++)
        is_deadlock |= world.ranks[rank].lanes_left > 0;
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
