/* FERRY_VERIFY. A rank that writes to the slots also writes checksums, a rank that reads them
 * checks what it has read, and every copy is compared with its source. A difference fails the
 * communicator. `chunk` is the chunk's number on the run's channel. */
#pragma once

#include "device/device.h"
#include "exec/executor.h"
#include "reduce/reduce.h"

/* Fails the communicator with "data was corrupted in CALL, HOP", and returns false. */
bool fail_at_hop(const struct run *run, const struct text *hop);

/* Checks a copy that has completed. `source` and `target` are its two ends in host memory. */
void verify_copy(const struct run *run, int64_t chunk, struct copy copy, const void *source,
                 const void *target);

/* Does what reduce_range does, and checks the inputs. */
void verify_reduce(const struct run *run, int64_t chunk, const struct reduction *reduction,
                   size_t begin, size_t end);

/* A device's copies are read back into pinned memory of this size, one copy a queue at a time. */
size_t read_back_bytes(const struct arena *arena);
/* Queues the reading back, behind the copy itself. */
ferry_result read_back_queue(const struct run *run, void *queue, struct copy copy);
/* Checks the copy once it has been read back. */
void read_back_verify(const struct run *run, int64_t chunk, struct copy copy);
