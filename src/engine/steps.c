#include "engine/steps.h"

#include "arena/bell.h"
#include "base/crc32c.h"
#include "base/uncached.h"
#include "engine/crew.h"
#include "engine/forward.h"
#include "engine/refusal.h"
#include "engine/verify.h"

#include <string.h>

/* A sum and the handing on of its result take turns this often, so that they overlap. */
#define STRETCH_BYTES KIB

_Static_assert(sizeof(struct descriptor) <= sizeof(((struct letter *)0)->descriptor), "fits");
_Static_assert(2 * sizeof(uint64_t) * FERRY_MAX_RANKS <= sizeof(((struct letter *)0)->data),
               "fits");

void *collective_address(const struct collective *call, struct place place) {
    const struct arena *arena = &call->task.endpoint->arena;
    switch (place.space) {
    case SPACE_SEND:
        return (char *)call->send[place.rank] + place.offset;
    case SPACE_RECV:
        return call->recv[place.rank] + place.offset;
    case SPACE_SLOTS:
        return arena_slots(arena, place.rank) + place.offset;
    case SPACE_DOCKS:
        return arena->docks + place.offset;
    default:
        return arena_letter(arena, place.rank, call->plan.sequence)->data + place.offset;
    }
}

struct copy collective_copy(const struct collective *call, const struct step *step) {
    ferry_direction direction = step->to.space != SPACE_RECV     ? FERRY_TO_HOST
                                : step->from.space != SPACE_SEND ? FERRY_TO_DEVICE
                                                                 : FERRY_ON_DEVICE;
    struct copy copy = {collective_address(call, step->to), collective_address(call, step->from),
                        step->bytes, direction};
    if (copy.to == copy.from)
        copy.bytes = 0;
    return copy;
}

int64_t lowest_count(const struct arena *arena, enum counter_name name, struct ranks ranks,
                     int64_t near) {
    int32_t lowest = INT32_MAX;
    FOR_EACH_RANK (rank, ranks) {
        uint32_t word = atomic_load(&arena->blocks[rank].counters[name].word);
        lowest = MIN(lowest, (int32_t)(word - counter_word(near)));
    }
    return near + lowest;
}

static bool run_wait(struct endpoint *endpoint, struct lane_state *state, const struct step *step) {
    struct wait *wait = &state->wait;
    int64_t *agreed = &endpoint->lanes.agreed_by_all;
    /* For an earlier call it is everyone's agreement that counts. */
    if (step->counter == COUNTER_AGREED && step->value < state->call->plan.sequence) {
        if (*agreed < step->value)
            *agreed = lowest_count(&endpoint->arena, COUNTER_AGREED, step->ranks, step->value);
        if (*agreed >= step->value) {
            wait->since = 0;
            return true;
        }
    }
    return wait_for(&endpoint->watch, wait,
                    count_goal(endpoint, step->counter, &step->ranks, step->value));
}

static uint32_t checksum_of(const struct descriptor *descriptor, int64_t sequence) {
    return crc32c(~(uint32_t)sequence, descriptor, sizeof *descriptor);
}

static void run_publish(struct arena *arena, const struct plan *plan) {
    struct letter *letter = arena_letter(arena, arena->rank, plan->sequence);
    memcpy(letter->descriptor, &plan->descriptor, sizeof plan->descriptor);
    if (arena->seals)
        letter->checksum = checksum_of(&plan->descriptor, plan->sequence);
    if (plan->descriptor.has_blocks)
        memcpy(letter->data, plan->blocks.to, plan_letter_bytes(plan));
    arena_post(arena, &letter->sequence, (uint32_t)plan->sequence);
}

static bool fail_unreadable(struct arena *arena, const struct collective *call, int writer) {
    struct text hop = {0};
    text_add(&hop,
             "in the arena, between rank %d's description of the call and rank %d's reading of it",
             job_rank(arena->group, writer), arena_job_rank(arena));
    return fail_at_hop(&call->task, &hop);
}

static bool run_agree(struct endpoint *endpoint, struct wait *wait, struct collective *call) {
    struct arena *arena = &endpoint->arena;
    struct plan *plan = &call->plan;
    /* A rank's own letter is not read back, as its line has by now gone to another core. */
    struct ranks awaited = arena->spread.everyone;
    if (call->is_published)
        remove_rank(&awaited, arena->rank);
    struct goal goal = {&arena_letter(arena, 0, plan->sequence)->sequence,
                        LETTER_COUNT * sizeof(struct letter), &awaited,
                        .value = (uint32_t)plan->sequence};
    if (endpoint->watch.probing)
        refusals_foresee(call);
    if (!wait_for(&endpoint->watch, wait, goal))
        return false;

    struct roll_call roll;
    roll.sequence = (uint64_t)plan->sequence;
    roll.group = arena->group;
    roll.size = arena->size;
    for (int rank = 0; rank < arena->size; rank++) {
        const struct letter *letter = arena_letter(arena, rank, plan->sequence);
        memcpy(&roll.descriptors[rank],
               has_rank(&awaited, rank) ? (const void *)letter->descriptor : &plan->descriptor,
               sizeof *roll.descriptors);
        if (roll.descriptors[rank].bytes > endpoint->most_block_bytes ||
            (arena->seals &&
             letter->checksum != checksum_of(&roll.descriptors[rank], plan->sequence)))
            return fail_unreadable(arena, call, rank);
        roll.lengths[rank] = (const uint64_t *)letter->data;
        call->factors[rank] = roll.descriptors[rank].factor;
    }
    if (!refusals_agree(call, roll.descriptors))
        return false;
    uint64_t longest;
    if (roll_call_compare(&roll, &longest) != FERRY_OK) {
        arena_fail(arena, FERRY_MISMATCH);
        return false;
    }
    if (plan->descriptor.open_ended) {
        plan_cut(plan, longest);
        atomic_fetch_add(&endpoint->issuer.rounds, plan->pieces);
    }
    call->is_agreed = true;
    return true;
}

/* The rank's own counter lies in the arena too. A lane that took its word for the agreement could
 * write output unchecked, or run a plan that has not been cut. */
static bool agreement_is_real(struct endpoint *endpoint, const struct collective *call,
                              const struct step *wait) {
    if (wait->counter != COUNTER_AGREED || wait->value != call->plan.sequence || call->is_agreed)
        return true;
    arena_fail_here(&endpoint->arena,
                    fail(FERRY_CORRUPTED, "something has overwritten a counter in the arena"));
    return false;
}

uint32_t step_seed(const struct lane_state *state, const struct step *step) {
    bool reads_sums =
        step->to.space == SPACE_RECV && kind_reduces(state->call->plan.descriptor.kind);
    return (reads_sums ? seed_of_sums : seed_of_inputs)(state->round + state->piece);
}

struct host_copy {
    struct copy whole;
    bool is_uncached;
};

/* An output that was the input too has only just been read, so it is in cache anyway. */
static struct host_copy host_copy_of(const struct collective *call, const struct step *step) {
    int rank = call->plan.rank;
    bool was_input =
        kind_reduces(call->plan.descriptor.kind) && call->send[rank] == call->recv[rank];
    return (struct host_copy){collective_copy(call, step),
                              step->to.space == SPACE_RECV &&
                                  call->task.bytes_received >= LEAST_UNCACHED_BYTES && !was_input};
}

static void copy_range(const struct host_copy *copy, size_t begin, size_t end) {
    char *to = (char *)copy->whole.to + begin;
    const char *from = (const char *)copy->whole.from + begin;
    if (copy->is_uncached)
        uncached_copy(to, from, end - begin);
    else
        memcpy(to, from, end - begin);
}

struct copy_job {
    const struct task *task;
    struct host_copy copy;
    uint32_t seed;
};

static void copy_part(const void *context, size_t begin, size_t end) {
    const struct copy_job *job = context;
    copy_range(&job->copy, begin, end);
    if (job->copy.is_uncached)
        uncached_fence();
    if (!job->task->endpoint->arena.seals)
        return;
    struct copy whole = job->copy.whole;
    struct copy part = {(char *)whole.to + begin, (const char *)whole.from + begin, end - begin,
                        whole.direction};
    verify_copy(job->task, part, part.from, part.to, job->seed);
}

static void run_copy(const struct lane_state *state, const struct step *step) {
    const struct task *task = &state->call->task;
    struct copy_job job = {task, host_copy_of(state->call, step), step_seed(state, step)};
    crew_run(task->endpoint->threads, copy_part, &job, job.copy.whole.bytes);
}

struct sum {
    const struct task *task;
    int64_t round;
    struct reduction reduction;
    struct host_copy passed_on; /* of the result, if it has any bytes */
    bool is_for_card;           /* whose DMA is slow on lines in a core's own cache */
};

static void reduce_part(const void *context, size_t begin, size_t end) {
    const struct sum *sum = context;
    const struct endpoint *endpoint = sum->task->endpoint;
    if (endpoint->arena.seals) {
        verify_reduce(sum->task, &sum->reduction, begin, end, sum->round);
        return;
    }
    size_t stretch = sum->passed_on.whole.bytes || sum->is_for_card ? STRETCH_BYTES : end - begin;
    for (size_t at = begin; at < end; at += stretch) {
        size_t until = MIN(at + stretch, end);
        reduce_range(endpoint->isa, &sum->reduction, at, until);
        if (sum->passed_on.whole.bytes)
            copy_range(&sum->passed_on, at, until);
        if (sum->is_for_card)
            uncached_demote((char *)sum->reduction.output + at, until - at);
    }
    if (sum->passed_on.is_uncached)
        uncached_fence();
}

static void run_reduce(struct lane_state *state, const struct step *step) {
    const struct collective *call = state->call;
    const struct plan *plan = &call->plan;
    const struct endpoint *endpoint = call->task.endpoint;
    struct input listed[FERRY_MAX_RANKS];
    const void *inputs[FERRY_MAX_RANKS];
    double factors[FERRY_MAX_RANKS];
    enum role roles[FERRY_MAX_RANKS];
    int count = plan_inputs(plan, step, listed);
    for (int i = 0; i < count; i++) {
        inputs[i] = collective_address(call, listed[i].place);
        factors[i] = call->factors[listed[i].rank];
        roles[i] = listed[i].role;
    }
    /* With one host, or one rank on each, there is only one level. */
    bool is_nested = plan->spread->hosts > 1 && plan->spread->hosts < plan->size;
    struct sum sum = {&call->task, state->round + state->piece,
                      .reduction = {plan->descriptor.dtype, plan->descriptor.op, count, inputs,
                                    factors, collective_address(call, step->to),
                                    is_nested ? roles : NULL, step->kind == STEP_PARTIAL,
                                    plan->size},
                      .is_for_card = plan->descriptor.on_device && step->kind == STEP_REDUCE};
    /* A copy that follows a sum takes its result on. */
    if (step[1].kind == STEP_COPY && !endpoint->arena.seals) {
        sum.passed_on = host_copy_of(call, &step[1]);
        state->next_step++;
    }
    crew_run(endpoint->threads, reduce_part, &sum, step->bytes);
}

bool step_run(struct endpoint *endpoint, struct lane_state *state, const struct step *step) {
    switch (step->kind) {
    case STEP_WAIT:
        return run_wait(endpoint, state, step) && agreement_is_real(endpoint, state->call, step);
    case STEP_AGREE:
        return run_agree(endpoint, &state->wait, state->call);
    case STEP_POST:
        arena_post(&endpoint->arena, own_counter(endpoint, step->counter),
                   counter_word(step->value));
        break;
    case STEP_PUBLISH:
        run_publish(&endpoint->arena, &state->call->plan);
        state->call->is_published = true;
        break;
    case STEP_COPY:
        run_copy(state, step);
        break;
    case STEP_REDUCE:
    case STEP_PARTIAL:
        run_reduce(state, step);
        break;
    case STEP_SEND:
        break;
    }
    if (endpoint->net)
        forward_step(state->call, step);
    return true;
}
