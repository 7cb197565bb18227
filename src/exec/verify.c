#include "exec/verify.h"

#include "diag/checksum.h"
#include "diag/op_text.h"

#include <string.h>

#define SCRATCH_BYTES (8 * KIB)

/* A result overwrites its input and must not pass for it, so their seeds differ in the lowest bit.
 * A message's seed also vouches for its header, and for the tag that it was matched by. */
static uint32_t seed_of(const struct run *run, int64_t chunk, bool is_result) {
    const struct plan *plan = &run->op.plan;
    if (!is_collective(&run->record))
        chunk += (int64_t)plan->slice_bytes + plan->tag;
    return (uint32_t)chunk * 2 + is_result;
}

static bool is_in_arena(const struct arena *arena, const void *address) {
    return (uintptr_t)address - (uintptr_t)arena->base < arena->bytes;
}

bool fail_at_hop(const struct run *run, const struct text *hop) {
    struct arena *arena = run->context->arena;
    struct text call = {0};
    text_add_op(&call, arena->rank_map, &run->record);
    arena_fail(arena,
               fail(FERRY_CORRUPTED, "data was corrupted in %s, %s", call.string, hop->string));
    return false;
}

static bool fail_in_copy(const struct run *run, ferry_direction direction) {
    const char *side = run->op.device ? "device" : "buffer";
    struct text hop = {0};
    text_add(&hop, "by rank %d's ", arena_global_rank(run->context->arena));
    if (direction == FERRY_ON_DEVICE)
        text_add(&hop, "copy within its %s", run->op.device ? "device" : "memory");
    else if (direction == FERRY_TO_HOST)
        text_add(&hop, "copy up, from its %s to the arena", side);
    else
        text_add(&hop, "copy down, from the arena to its %s", side);
    return fail_at_hop(run, &hop);
}

static bool check_arena(const struct run *run, const char *place, size_t bytes, uint32_t seed,
                        const char *reading) {
    const struct arena *arena = run->context->arena;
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
    return fail_at_hop(run, &hop);
}

void verify_copy(const struct run *run, int64_t chunk, struct copy copy, const void *source,
                 const void *target) {
    const struct arena *arena = run->context->arena;
    bool reads_result =
        copy.direction != FERRY_TO_HOST && kind_reduces(run->op.plan.descriptor.kind);
    uint32_t seed = seed_of(run, chunk, reads_result);
    if (copy.direction == FERRY_TO_HOST)
        checksums_write(arena, copy.to, source, copy.bytes, seed);
    bool is_wrong =
        copy.direction == FERRY_TO_DEVICE
            ? checksums_check(arena, copy.from, target, copy.bytes, seed) != copy.bytes &&
                  check_arena(run, copy.from, copy.bytes, seed, "copy down")
            : memcmp(source, target, copy.bytes) != 0;
    if (is_wrong)
        fail_in_copy(run, copy.direction);
}

/* Inputs are checked after they were read, so that no change can slip in between. The output may be
 * one of them, so the result waits in `scratch` meanwhile. */
static bool verify_tile(const struct run *run, int64_t chunk, struct reduction reduction,
                        size_t offset, size_t bytes) {
    const struct arena *arena = run->context->arena;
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
    reduce_range(run->context->isa, &reduction, 0, bytes);
    for (int i = 0; i < ranks; i++)
        if (is_in_arena(arena, inputs[i]) &&
            !check_arena(run, inputs[i], bytes * (input_is_partial(&reduction, i) ? width : 1),
                         seed_of(run, chunk, false), "sum"))
            return false;
    memcpy(output, scratch, bytes * output_width);
    if (is_in_arena(arena, output))
        checksums_write(arena, output, scratch, bytes * output_width,
                        seed_of(run, chunk, !reduction.makes_partial));
    return true;
}

void verify_reduce(const struct run *run, int64_t chunk, const struct reduction *reduction,
                   size_t begin, size_t end) {
    size_t tile = SCRATCH_BYTES / partial_width(reduction->dtype, reduction->op);
    for (size_t at = begin; at < end; at += tile)
        if (!verify_tile(run, chunk, *reduction, at, MIN(end - at, tile)))
            return;
}

/* ---- Reading back ---- */

/* There is room for one upload, and for both ends of one download or copy within the device. The
 * bounce route has queues of its own, which work at the same time, and so a second set. */
enum { AREA_UP, AREA_SOURCE, AREA_TARGET, AREA_COUNT };

static size_t area_bytes(const struct arena *arena) {
    return MAX(arena->slot_bytes, arena->pair_slot_bytes);
}

size_t read_back_bytes(const struct arena *arena) {
    return area_bytes(arena) * AREA_COUNT * 2;
}

static char *area(const struct run *run, size_t which) {
    size_t set = run->device.via != run->op.device;
    return run->device.read_back + (set * AREA_COUNT + which) * area_bytes(run->context->arena);
}

static char *source_area(const struct run *run, struct copy copy) {
    return area(run, copy.direction == FERRY_TO_HOST ? AREA_UP : AREA_SOURCE);
}

/* The area is poisoned first, or a device that moves nothing could pass with what was there. */
static ferry_result read_into(const struct run *run, void *queue, char *to, const void *from,
                              size_t bytes) {
    memset(to, to == area(run, AREA_TARGET) ? 0xa7 : 0x5b, bytes);
    return DEVICE_CALL(run->device.via, copy, queue, to, from, bytes, FERRY_TO_HOST);
}

ferry_result read_back_queue(const struct run *run, void *queue, struct copy copy) {
    if (copy.direction != FERRY_TO_DEVICE)
        TRY(read_into(run, queue, source_area(run, copy), copy.from, copy.bytes));
    if (copy.direction != FERRY_TO_HOST)
        TRY(read_into(run, queue, area(run, AREA_TARGET), copy.to, copy.bytes));
    return FERRY_OK;
}

void read_back_verify(const struct run *run, int64_t chunk, struct copy copy) {
    verify_copy(run, chunk, copy,
                copy.direction == FERRY_TO_DEVICE ? copy.from : source_area(run, copy),
                copy.direction == FERRY_TO_HOST ? copy.to : area(run, AREA_TARGET));
}
