#include "engine/steps.h"

#include "base/crc32c.h"
#include "base/uncached.h"
#include "engine/crew.h"
#include "engine/forward.h"
#include "engine/refusal.h"
#include "engine/verify.h"
#include "shm/doorbell.h"

#include <string.h>

/* A sum and the handing on of its result take turns this often, so that they overlap. */
#define STRETCH_BYTES KIB

_Static_assert(sizeof(struct descriptor) <= sizeof(((struct header *)0)->descriptor), "fits");
_Static_assert(2 * sizeof(uint64_t) * FERRY_MAX_RANKS <= sizeof(((struct header *)0)->data),
               "fits");

void *collective_address(const struct collective *call, struct place place) {
    const struct arena *arena = &call->task.endpoint->arena;
    switch (place.region) {
    case REGION_SEND:
        return (char *)call->send[place.rank] + place.offset;
    case REGION_RECV:
        return call->recv[place.rank] + place.offset;
    case REGION_SLOTS:
        return arena_slots(arena, place.rank) + place.offset;
    case REGION_RECV_BUFFERS:
        return arena->recv_buffers + place.offset;
    default:
        return arena_header(arena, place.rank, call->plan.sequence)->data + place.offset;
    }
}

struct copy collective_copy(const struct collective *call, const struct step *step) {
    ferry_direction direction = step->to.region != REGION_RECV     ? FERRY_TO_HOST
                                : step->from.region != REGION_SEND ? FERRY_TO_DEVICE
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

static bool run_wait(struct endpoint *endpoint, struct stage_state *state,
                     const struct step *step) {
    struct wait *wait = &state->wait;
    int64_t *agreed = &endpoint->stages.checked_by_all;
    /* For an earlier call it is everyone's agreement that counts. */
    if (step->counter == COUNTER_CHECKED && step->value < state->call->plan.sequence) {
        if (*agreed < step->value)
            *agreed = lowest_count(&endpoint->arena, COUNTER_CHECKED, step->ranks, step->value);
        if (*agreed >= step->value) {
            wait->since = 0;
            return true;
        }
    }
    return wait_for(&endpoint->watch, wait,
                    count_condition(endpoint, step->counter, &step->ranks, step->value));
}

static uint32_t checksum_of(const struct descriptor *descriptor, int64_t sequence) {
    return crc32c(~(uint32_t)sequence, descriptor, sizeof *descriptor);
}

static void run_publish(struct arena *arena, const struct plan *plan) {
    struct header *header = arena_header(arena, arena->rank, plan->sequence);
    memcpy(header->descriptor, &plan->descriptor, sizeof plan->descriptor);
    if (arena->checksums)
        header->checksum = checksum_of(&plan->descriptor, plan->sequence);
    if (plan->descriptor.has_blocks)
        memcpy(header->data, plan->blocks.to, plan_inline_bytes(plan));
    arena_signal(arena, &header->sequence, (uint32_t)plan->sequence);
}

static bool fail_unreadable(struct arena *arena, const struct collective *call, int writer) {
    struct text hop = {0};
    text_add(&hop,
             "in the arena, between rank %d's description of the call and rank %d's reading of it",
             global_rank(arena->rank_map, writer), arena_global_rank(arena));
    return fail_at_hop(&call->task, &hop);
}

static bool run_check(struct endpoint *endpoint, struct wait *wait, struct collective *call) {
    struct arena *arena = &endpoint->arena;
    struct plan *plan = &call->plan;
    /* A rank's own header is not read back, as its line has by now gone to another core. */
    struct ranks awaited = arena->topology.everyone;
    if (call->is_published)
        remove_rank(&awaited, arena->rank);
    struct condition condition = {&arena_header(arena, 0, plan->sequence)->sequence,
                                  HEADER_COUNT * sizeof(struct header), &awaited,
                                  .value = (uint32_t)plan->sequence};
    if (endpoint->watch.probing)
        refusals_foresee(call);
    if (!wait_for(&endpoint->watch, wait, condition))
        return false;

    struct header_set headers;
    headers.sequence = (uint64_t)plan->sequence;
    headers.rank_map = arena->rank_map;
    headers.size = arena->size;
    for (int rank = 0; rank < arena->size; rank++) {
        const struct header *header = arena_header(arena, rank, plan->sequence);
        memcpy(&headers.descriptors[rank],
               has_rank(&awaited, rank) ? (const void *)header->descriptor : &plan->descriptor,
               sizeof *headers.descriptors);
        if (headers.descriptors[rank].bytes > endpoint->most_block_bytes ||
            (arena->checksums &&
             header->checksum != checksum_of(&headers.descriptors[rank], plan->sequence)))
            return fail_unreadable(arena, call, rank);
        headers.lengths[rank] = (const uint64_t *)header->data;
        call->factors[rank] = headers.descriptors[rank].factor;
    }
    if (!refusals_agree(call, headers.descriptors))
        return false;
    uint64_t longest;
    if (headers_compare(&headers, &longest) != FERRY_OK) {
        arena_fail(arena, FERRY_MISMATCH);
        return false;
    }
    if (plan->descriptor.open_ended) {
        plan_cut(plan, longest);
        atomic_fetch_add(&endpoint->issuer.rounds, plan->chunks);
    }
    call->is_checked = true;
    return true;
}

/* The rank's own counter lies in the arena too. A stage that took its word for the agreement could
 * write output unchecked, or run a plan that has not been cut. */
static bool agreement_is_real(struct endpoint *endpoint, const struct collective *call,
                              const struct step *wait) {
    if (wait->counter != COUNTER_CHECKED || wait->value != call->plan.sequence || call->is_checked)
        return true;
    arena_fail_here(&endpoint->arena,
                    fail(FERRY_CORRUPTED, "something has overwritten a counter in the arena"));
    return false;
}

uint32_t step_seed(const struct stage_state *state, const struct step *step) {
    bool reads_sums =
        step->to.region == REGION_RECV && kind_reduces(state->call->plan.descriptor.kind);
    return (reads_sums ? seed_of_sums : seed_of_inputs)(state->round + state->chunk);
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
                              step->to.region == REGION_RECV &&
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
    if (!job->task->endpoint->arena.checksums)
        return;
    struct copy whole = job->copy.whole;
    struct copy part = {(char *)whole.to + begin, (const char *)whole.from + begin, end - begin,
                        whole.direction};
    verify_copy(job->task, part, part.from, part.to, job->seed);
}

static void run_copy(const struct stage_state *state, const struct step *step) {
    const struct task *task = &state->call->task;
    struct copy_job job = {task, host_copy_of(state->call, step), step_seed(state, step)};
    pool_run(task->endpoint->threads, copy_part, &job, job.copy.whole.bytes);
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
    if (endpoint->arena.checksums) {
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

static void run_reduce(struct stage_state *state, const struct step *step) {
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
    bool is_nested = plan->topology->hosts > 1 && plan->topology->hosts < plan->size;
    struct sum sum = {&call->task, state->round + state->chunk,
                      .reduction = {plan->descriptor.dtype, plan->descriptor.op, count, inputs,
                                    factors, collective_address(call, step->to),
                                    is_nested ? roles : NULL, step->kind == STEP_PARTIAL,
                                    plan->size},
                      .is_for_card = plan->descriptor.on_device && step->kind == STEP_REDUCE};
    /* A copy that follows a sum takes its result on. */
    if (step[1].kind == STEP_COPY && !endpoint->arena.checksums) {
        sum.passed_on = host_copy_of(call, &step[1]);
        state->next_step++;
    }
    pool_run(endpoint->threads, reduce_part, &sum, step->bytes);
}

bool step_run(struct endpoint *endpoint, struct stage_state *state, const struct step *step) {
    switch (step->kind) {
    case STEP_WAIT:
        return run_wait(endpoint, state, step) && agreement_is_real(endpoint, state->call, step);
    case STEP_CHECK:
        return run_check(endpoint, &state->wait, state->call);
    case STEP_SIGNAL:
        arena_signal(&endpoint->arena, own_counter(endpoint, step->counter),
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
