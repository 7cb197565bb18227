/* An executor moves and reduces a run's data. The scheduler does all waiting for other ranks, and
 * calls the executor when a chunk's waits are over. An executor never calls the scheduler.
 *
 * On the copy path all executors run the same steps, so each rank chooses one by itself. A kernel
 * runs no steps, and does its own waiting, so the ranks choose that path together. */
#pragma once

#include "exec/context.h"
#include "op/run.h"

/* A function that an executor has no use for is NULL. */
struct executor {
    /* The submitting thread calls these three, and they may block in the driver. */

    /* Does all that can fail, before other ranks can see the op. */
    ferry_result (*prepare)(struct run *run);
    /* Queues one chunk ahead of its waits. Returns FERRY_PENDING while more remain. */
    ferry_result (*enqueue)(struct run *run);
    /* Makes a stream wait for the run. Returns FERRY_PENDING if only the host can wait for it. */
    ferry_result (*join)(struct run *run, void *stream);

    /* The polling thread calls the rest. They never block, and never call a driver. */

    /* Runs or starts steps whose waits are over. */
    void (*start)(struct run *run, const struct steps *steps);
    /* Returns whether the device has stopped using the run's buffers. */
    bool (*test)(struct run *run);
    /* After a failure, releases whatever the device waits on. */
    void (*cancel)(struct run *run);
    /* Comes just before the op completes, also if it has failed. */
    void (*finish)(struct run *run);
    /* Returns whether the op's scalar has come from the device into its descriptor. The header
     * waits for that. A kernel reads the scalar itself. */
    bool (*fetch_scalar)(struct run *run);
};

/* Host memory, and the stages of any op that only touch the arena. */
extern const struct executor cpu_executor;
void cpu_start(struct run *run, const struct steps *steps);
/* Host order: a thread gives the device its copies when their waits are over. */
extern const struct executor proxy_executor;
/* Stream order: all copies are queued at once, behind gates. */
extern const struct executor stream_executor;
/* The kernel path: one launch, in stream order or by the proxy. */
extern const struct executor kernel_executor, proxy_kernel_executor;
