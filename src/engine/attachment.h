/* What a communicator holds of a device, from its first call on that device until it closes. All
 * of these call the driver, so they run on the caller's threads. */
#pragma once

#include "device/device.h"
#include "engine/endpoint.h"

struct attachment {
    struct attachment *next;
    ferry_device *device;
    bool has_queues;
    void *queues[QUEUE_COUNT]; /* for stream order, where they may be parked on a gate */
    char *read_back;           /* under FERRY_VERIFY */
    int pinned_count;
    void *pinned[2 + 2 * CHANNEL_KINDS * FERRY_MAX_RANKS];
};

/* Prepares the task's device to copy to and from that part of the arena, if it has any bytes.
 * Stream-ordered tasks get their `queues`, and verified ones their `read_back`. */
ferry_result attachment_prepare(struct task *task, void *part, size_t bytes, void ***queues);

/* Fails the communicator if a device with stream-ordered work reports an error. */
void attachments_check(struct endpoint *endpoint);

/* Ends with the pause of idle.h. False if a device did not finish its work, and was left attached.
 */
bool attachments_close(struct endpoint *endpoint);
