#include "engine/verify.h"

#include "diag/checksum.h"
#include "engine/endpoint.h"

#include <string.h>

#define SCRATCH_BYTES (16 * KIB)

static bool is_in_arena(const struct arena *arena, const void *address) {
    return (uintptr_t)address - (uintptr_t)arena->base < arena->bytes;
}

bool fail_at_hop(const struct task *task, const struct text *hop) {
    struct arena *arena = &task->endpoint->arena;
    struct text call = {0};
    text_add_op(&call, arena->rank_map, &task->record);
    arena_fail(arena,
               fail(FERRY_CORRUPTED, "data was corrupted in %s, %s", call.string, hop->string));
    return false;
}

static bool fail_in_copy(const struct task *task, ferry_direction direction) {
    const char *side = task->device ? "device" : "buffer";
    struct text hop = {0};
    text_add(&hop, "by rank %d's ", arena_global_rank(&task->endpoint->arena));
    if (direction == FERRY_ON_DEVICE)
        text_add(&hop, "copy within its %s", task->device ? "device" : "memory");
    else if (direction == FERRY_TO_HOST)
        text_add(&hop, "copy up, from its %s to the arena", side);
    else
        text_add(&hop, "copy down, from the arena to its %s", side);
    return fail_at_hop(task, &hop);
}

static bool check_arena(const struct task *task, const char *place, size_t bytes, uint32_t seed,
                        const char *reading) {
    const struct arena *arena = &task->endpoint->arena;
    size_t wrong = checksums_check(arena, place, place, bytes, seed);
    if (wrong == bytes)
        return true;
    struct text hop = {0};
    int writer = checksums_writer(arena, place + wrong);
    text_add(&hop, "in %s, between rank %d's %s and rank %d's %s",
             topology_is_here(&arena->topology, writer) ? "the arena"
                                                        : "an arena or on the network",
             global_rank(arena->rank_map, writer), seed & 1 ? "sum" : "copy up",
             arena_global_rank(arena), reading);
    return fail_at_hop(task, &hop);
}

void verify_copy(const struct task *task, struct copy copy, const void *source, const void *target,
                 uint32_t seed) {
    const struct arena *arena = &task->endpoint->arena;
    if (copy.direction == FERRY_TO_HOST)
        checksums_write(arena, copy.to, source, copy.bytes, seed);
    bool is_wrong =
        copy.direction == FERRY_TO_DEVICE
            ? checksums_check(arena, copy.from, target, copy.bytes, seed) != copy.bytes &&
                  check_arena(task, copy.from, copy.bytes, seed, "copy down")
            : memcmp(source, target, copy.bytes) != 0;
    if (is_wrong)
        fail_in_copy(task, copy.direction);
}

/* Inputs are checked after they were read, so that no change can slip in between. The output may be
 * one of them, so the sum waits in `scratch` meanwhile. */
static bool verify_stretch(const struct task *task, struct reduction reduction, size_t offset,
                           size_t bytes, int64_t round) {
    const struct arena *arena = &task->endpoint->arena;
    _Alignas(CACHE_LINE) char scratch[SCRATCH_BYTES];
    const void *inputs[FERRY_MAX_RANKS];
    size_t width = partial_width(reduction.dtype, reduction.op);
    size_t output_width = reduction.makes_partial ? width : 1;
    char *output = (char *)reduction.output + offset * output_width;
    int ranks = reduction.ranks;
    for (int i = 0; i < ranks; i++)
        inputs[i] = (const char *)reduction.inputs[i] +
                    offset * (input_is_partial(&reduction, i) ? width : 1);
    reduction.inputs = inputs;
    reduction.output = scratch;
    reduce_range(task->endpoint->isa, &reduction, 0, bytes);
    for (int i = 0; i < ranks; i++)
        if (is_in_arena(arena, inputs[i]) &&
            !check_arena(task, inputs[i], bytes * (input_is_partial(&reduction, i) ? width : 1),
                         seed_of_inputs(round), "sum"))
            return false;
    memcpy(output, scratch, bytes * output_width);
    if (is_in_arena(arena, output))
        checksums_write(arena, output, scratch, bytes * output_width,
                        (reduction.makes_partial ? seed_of_inputs : seed_of_sums)(round));
    return true;
}

void verify_reduce(const struct task *task, const struct reduction *reduction, size_t begin,
                   size_t end, int64_t round) {
    size_t stretch = SCRATCH_BYTES / partial_width(reduction->dtype, reduction->op);
    for (size_t at = begin; at < end; at += stretch)
        if (!verify_stretch(task, *reduction, at, MIN(end - at, stretch), round))
            return;
}

/* ---- Reading back ---- */

/* One copy up, and the two ends of one copy down or within the device. */
enum { AREA_UP, AREA_SOURCE, AREA_TARGET, AREA_COUNT };

static size_t area_bytes(const struct endpoint *endpoint) {
    return MAX(endpoint->arena.slot_bytes, endpoint->arena.pair_slot_bytes);
}

size_t read_back_bytes(const struct endpoint *endpoint) {
    return AREA_COUNT * area_bytes(endpoint);
}

static char *area(const struct task *task, size_t which) {
    return task->read_back + which * area_bytes(task->endpoint);
}

static char *source_area(const struct task *task, struct copy copy) {
    return area(task, copy.direction == FERRY_TO_HOST ? AREA_UP : AREA_SOURCE);
}

/* Poisoned first, or a device that moves nothing could pass with what was there. */
static ferry_result read_into(const struct task *task, void *queue, char *to, const void *from,
                              size_t bytes) {
    memset(to, to == area(task, AREA_TARGET) ? 0xa7 : 0x5b, bytes);
    return DEVICE_CALL(task->device, copy, queue, to, from, bytes, FERRY_TO_HOST);
}

ferry_result read_back_queue(const struct task *task, void *queue, struct copy copy) {
    if (copy.direction != FERRY_TO_DEVICE)
        TRY(read_into(task, queue, source_area(task, copy), copy.from, copy.bytes));
    if (copy.direction != FERRY_TO_HOST)
        TRY(read_into(task, queue, area(task, AREA_TARGET), copy.to, copy.bytes));
    return FERRY_OK;
}

void read_back_verify(const struct task *task, struct copy copy, uint32_t seed) {
    verify_copy(task, copy, copy.direction == FERRY_TO_DEVICE ? copy.from : source_area(task, copy),
                copy.direction == FERRY_TO_HOST ? copy.to : area(task, AREA_TARGET), seed);
}
