/* A device context is what a communicator holds of a device, from its first op there until it
 * closes. These functions call the driver, so only the callers' threads may use them. */
#pragma once

#include "device/device.h"
#include "exec/executor.h"

struct device_context {
    struct device_context *next;
    ferry_device *device;
    bool has_queues;
    void *queues[QUEUE_COUNT]; /* for stream order, in which they may stand at a gate */
    void *check_event;         /* of device_contexts_check */
    char *read_back;           /* under FERRY_VERIFY */
    struct pinned_region *pinned;
    /* These are for the kernel path. */
    void *kernel_state;
    uint64_t kernel_owner;
    struct kernel_state *first_state; /* in the arena */
    void *state_is_ready;             /* an event */
    bool has_launched;                /* an eager kernel */
    uint64_t channel_addresses[KERNEL_CHANNELS];
};

/* Prepares the run's device to copy to and from the region, which may be empty. Sets the run's
 * device context, `via` and `read_back`. */
ferry_result device_context_attach(struct run *run, struct region region);
/* Makes the queues of the run's device context, unless it has them. */
ferry_result device_context_create_queues(struct run *run);

/* Prepares the run's device to launch kernels on that channel, and sets the run's device context
 * and `channel_address`. The caller holds the scheduler's lock for submitting. */
ferry_result device_context_attach_kernels(struct run *run, int channel);

/* Collectives end in order. So the replays that are launched from now on wait for an eager run that
 * has just been enqueued up to its end in that queue, unless the caller's stream does. */
ferry_result device_context_precede_replays(const struct run *run, enum queue queue);

/* Fails the communicator if a device with stream-ordered work reports an error. */
void device_contexts_check(struct exec_context *context);

/* Gives the devices back, and ends with the pause of idle.h. Returns false if a device did not
 * finish its work. That device stays attached, as it may still write to the arena. */
bool device_contexts_close(struct exec_context *context);
