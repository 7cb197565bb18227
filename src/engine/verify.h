/* FERRY_VERIFY. Whoever writes to the slots checksums what it wrote, whoever reads them checks what
 * it made of them, and every copy is compared with its source. A difference fails the communicator.
 */
#pragma once

#include "device/device.h"
#include "engine/task.h"
#include "reduce/reduce.h"

/* Seeds for the checksums. A sum replaces its input, and must not be taken for it. */
static inline uint32_t seed_of_inputs(int64_t round) {
    return (uint32_t)round * 2;
}

static inline uint32_t seed_of_sums(int64_t round) {
    return seed_of_inputs(round) + 1;
}

/* Fails the communicator with "data was corrupted in CALL, HOP", and gives false. */
bool fail_at_hop(const struct task *task, const struct text *hop);

/* Checks a copy that has landed. What lies on a device has been read back to `source` or `target`;
 * otherwise these are the copy's own addresses. */
void verify_copy(const struct task *task, struct copy copy, const void *source, const void *target,
                 uint32_t seed);

/* Does what reduce_range does, and checks it. */
void verify_reduce(const struct task *task, const struct reduction *reduction, size_t begin,
                   size_t end, int64_t round);

/* A device's copies are read back into pinned memory of this size, one copy a queue at a time. */
size_t read_back_bytes(const struct endpoint *endpoint);
/* Queues the reading back, behind the copy itself. */
ferry_result read_back_queue(const struct task *task, void *queue, struct copy copy);
/* Once that has landed. */
void read_back_verify(const struct task *task, struct copy copy, uint32_t seed);
