/* How the copy path gets a factor that lies on the device. */
#pragma once

#include "device/device.h"
#include "exec/executor.h"
#include "reduce/reduce.h"

static inline struct scalar_slot *scalar_slot_of(const struct run *run) {
    struct rank_block *block = arena_own_block(run->context->arena);
    return &block->scalars[(size_t)run->device.first_chunk % COUNT_OF(block->scalars)];
}

static inline ferry_result scalar_queue_copy(const struct run *run, void *queue) {
    return DEVICE_CALL(run->device.via, copy, queue, &scalar_slot_of(run)->element, run->op.scalar,
                       dtype_size(run->op.plan.descriptor.dtype), FERRY_TO_HOST);
}

/* Returns whether the copy has landed, and then frees its slot. */
static inline bool scalar_take(struct run *run) {
    struct scalar_slot *slot = scalar_slot_of(run);
    if (!atomic_load(&slot->has_landed))
        return false;
    struct descriptor *descriptor = &run->op.plan.descriptor;
    descriptor->factor = factor_of_element(descriptor->dtype, &slot->element);
    atomic_store(&slot->has_landed, false);
    return true;
}
