#include "stages.h"

#include "faults.h"
#include "form.h"
#include "headers.h"
#include "steps.h"

struct cursor {
    int run, step;
    int64_t index;       /* of the chunk within the run, or OPENING */
    int64_t first_chunk; /* the number of the run's first chunk on the channel */
};

struct stage_state {
    struct pipeline *pipeline;
    struct cursor cursor;
    struct steps steps;
    int planned_run; /* the run that `steps` belong to */
};

struct pipeline {
    struct rank *rank;
    struct run *runs[MAX_OPS];
    int run_count;
    struct stage_state stages[STAGE_COUNT];
    /* These two tell how far a device with one ring has got. */
    int ring_run;
    int64_t ring_turn;
};

/* Each rank's pipeline for collectives comes first. Those for messages follow. */
static struct pipeline *pipelines;
static int pipeline_count;
/* These are the stages that have a part in the trial. */
static struct stage_state **active;
static int active_count;
static struct step *all_steps;

/* A list that is a little too long must fail check_form, and not overwrite the next list. */
static size_t room_for_steps(void) {
    return max_collective_steps(world.size) + 8;
}

void stages_open(void) {
    size_t max_pipelines = (size_t)world.size + 2 * (size_t)MAX_OPS;
    pipelines = allocate(max_pipelines * sizeof *pipelines);
    active = allocate(max_pipelines * STAGE_COUNT * sizeof(struct stage_state *));
    all_steps = allocate(max_pipelines * STAGE_COUNT * room_for_steps() * sizeof *all_steps);
}

void stages_begin_trial(void) {
    for (int rank = 0; rank < world.size; rank++)
        pipelines[rank] = (struct pipeline){.rank = &world.ranks[rank]};
    pipeline_count = world.size;
    active_count = 0;
}

void stages_close(void) {
    free(pipelines);
    free(active);
    free(all_steps);
}

static struct pipeline *pipeline_of(const struct run *run) {
    if (!run->op->is_message)
        return &pipelines[run->rank->number];
    for (int i = world.size; i < pipeline_count; i++) {
        const struct run *first = pipelines[i].runs[0];
        if (first->pair == run->pair && first->plan.descriptor.kind == run->plan.descriptor.kind)
            return &pipelines[i];
    }
    pipelines[pipeline_count] = (struct pipeline){.rank = run->rank};
    return &pipelines[pipeline_count++];
}

void stages_add_run(struct run *run) {
    struct pipeline *pipeline = pipeline_of(run);
    pipeline->runs[pipeline->run_count++] = run;
    run->plan.sequence = pipeline->run_count;
}

/* ---- What holds a stage back ---- */

/* Returns NULL if the stage has finished all its runs. */
static struct run *run_of(const struct stage_state *state) {
    const struct pipeline *pipeline = state->pipeline;
    return state->cursor.run < pipeline->run_count ? pipeline->runs[state->cursor.run] : NULL;
}

static bool has_begun(const struct run *run) {
    for (int earlier = 0; run->rank->is_blocking && earlier < run->op->number; earlier++)
        if (run->rank->stages_left_of_op[earlier])
            return false;
    return true;
}

static bool is_tagged_send(const struct run *run) {
    return run->plan.descriptor.kind == KIND_SEND && run->plan.tag;
}

/* A tagged send enters its channel only when the sender has read its clear-to-send. */
static bool may_open(const struct run *run) {
    return has_begun(run) && (!is_tagged_send(run) || cts_is_read(run) || fault == FAULT_NO_CTS);
}

/* Only collectives can be stream-ordered, so messages take no turns in a device's ring. */
static bool takes_turn(const struct stage_state *state, const struct run *run) {
    return run->rank->has_one_ring && stage_may_use_device(state->steps.stage) &&
           state->cursor.index != OPENING && run->plan.descriptor.on_device && !run->op->is_message;
}

static bool has_turn(const struct stage_state *state, const struct run *run) {
    struct pipeline *pipeline = state->pipeline;
    for (; pipeline->ring_run < state->cursor.run; pipeline->ring_run++, pipeline->ring_turn = 0) {
        const struct plan *earlier = &pipeline->runs[pipeline->ring_run]->plan;
        if (earlier->descriptor.on_device && pipeline->ring_turn < 2 * earlier->chunks)
            return false;
        REMEMBER(pipeline->ring_run);
        REMEMBER(pipeline->ring_turn);
    }
    int64_t index;
    return plan_serial_turn(&run->plan, pipeline->ring_turn, &index) == state->steps.stage &&
           index == state->cursor.index;
}

/* ---- Advancing ---- */

/* Returns the steps of the stage's current chunk, or NULL if it has finished or is held back. */
static const struct steps *steps_of(struct stage_state *state) {
    const struct cursor *cursor = &state->cursor;
    const struct run *run = run_of(state);
    if (!run || (cursor->index == OPENING && !may_open(run)) ||
        (takes_turn(state, run) && !has_turn(state, run)))
        return NULL;
    if (state->planned_run == cursor->run && state->steps.index == cursor->index)
        return &state->steps;
    state->planned_run = cursor->run;
    state->steps.index = cursor->index;
    plan_steps(&run->plan, cursor->first_chunk, &state->steps);
    fault_inject(&state->steps);
    check_form(run, &state->steps);
    return &state->steps;
}

/* Moves the cursor past the runs in which its stage has no part. */
static void skip_runs(struct stage_state *state) {
    while (run_of(state) && !(plan_stages(&run_of(state)->plan) & STAGE_BIT(state->steps.stage)))
        state->cursor.run++;
}

static void end_chunk(struct stage_state *state, const struct run *run) {
    struct cursor *cursor = &state->cursor;
    REQUIRE(run->is_cut);
    REMEMBER(state->pipeline->ring_turn);
    state->pipeline->ring_turn += takes_turn(state, run);
    cursor->step = 0;
    if (++cursor->index < run->plan.chunks)
        return;
    cursor->first_chunk += run->plan.chunks;
    cursor->index = OPENING;
    cursor->run++;
    skip_runs(state);
    REMEMBER(run->rank->stages_left);
    REMEMBER(run->rank->stages_left_of_op[run->op->number]);
    run->rank->stages_left--;
    run->rank->stages_left_of_op[run->op->number]--;
}

static bool advance_stage(void *stage) {
    struct stage_state *state = stage;
    struct cursor *cursor = &state->cursor;
    const struct steps *steps = steps_of(state);
    if (!steps)
        return false;
    struct run *run = run_of(state);
    const struct step *step = &steps->at[cursor->step];
    if (steps->count && !run_step(run, steps->number, step))
        return false;
    REMEMBER(*cursor);
    /* The CPU executor runs a signal and its notification in one call, so no other stage of the
     * rank can send anything between them. */
    if (cursor->step + 1 < steps->count && step->kind == STEP_SIGNAL && step[1].kind == STEP_NOTIFY)
        run_step(run, steps->number, &steps->at[++cursor->step]);
    if (++cursor->step >= steps->count)
        end_chunk(state, run);
    return true;
}

/* The sender reads clear-to-sends whatever its stages are doing, so this is an actor too. */
static bool advance_tagged_sends(void *sends) {
    const struct pipeline *pipeline = sends;
    for (int i = 0; i < pipeline->run_count; i++)
        if (!cts_is_read(pipeline->runs[i]))
            return has_begun(pipeline->runs[i]) && cts_read(pipeline->runs[i]);
    return false;
}

static void start_stage(struct pipeline *pipeline, enum stage stage) {
    struct stage_state *state = &pipeline->stages[stage];
    struct step *room = all_steps + (size_t)active_count * room_for_steps();
    *state = (struct stage_state){pipeline, {.index = OPENING}, {stage, .at = room}, -1};
    for (int i = 0; i < pipeline->run_count; i++) {
        const struct run *run = pipeline->runs[i];
        bool has_part = plan_stages(&run->plan) & STAGE_BIT(stage);
        run->rank->stages_left += has_part;
        run->rank->stages_left_of_op[run->op->number] += has_part;
    }
    skip_runs(state);
    if (!run_of(state))
        return;
    active[active_count++] = state;
    world_add_actor(advance_stage, state);
}

void stages_start_trial(void) {
    for (struct pipeline *pipeline = pipelines; pipeline < pipelines + pipeline_count; pipeline++) {
        for (int stage = 0; stage < STAGE_COUNT; stage++)
            start_stage(pipeline, stage);
        if (pipeline->run_count && is_tagged_send(pipeline->runs[0]))
            world_add_actor(advance_tagged_sends, pipeline);
    }
}

/* ---- For the search ---- */

static bool pass_wait(struct stage_state *state) {
    const struct steps *steps = steps_of(state);
    return steps && (!steps->count || steps->at[state->cursor.step].kind == STEP_WAIT) &&
           advance_stage(state);
}

void stages_pass_waits(void) {
    for (int i = 0; i < active_count; i++)
        while (pass_wait(active[i]))
            continue;
}

uint64_t stages_hash(void) {
    uint64_t hash = 0;
    for (int i = 0; i < active_count; i++) {
        const struct cursor *cursor = &active[i]->cursor;
        hash = scramble(hash + (uint64_t)(cursor->run << 20 | cursor->step) +
                        ((uint64_t)(cursor->index + 1) << 8));
    }
    return hash;
}
