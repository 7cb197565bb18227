/* A device: its table of functions, and the queues that host-ordered copies run on. Host memory
 * needs none of this, and is a NULL device. */
#pragma once

#include "base/error.h"
#include "base/numa.h"
#include "base/numbers.h"
#include "base/settings.h"
#include "device/kernel_ops.h"

#include <pthread.h>
#include <stdatomic.h>

/* After a failure, how long a device gets to finish the copies that it was given. */
#define DEVICE_GRACE (10 * SECOND)

/* One queue for each direction of the link, so that both run at once. */
enum queue { QUEUE_UP, QUEUE_DOWN, QUEUE_COUNT };

/* What a device has passed a check for. At most 5 bits are available. */
enum capability {
    CAPABILITY_STREAM_ORDER = 1, /* wait_word, write_word and wait_event work */
    CAPABILITY_KERNELS = 2,      /* Ferry's kernels run, and give the CPU's bits */
};

/* What device_pin needs to open the card again, on the bounce route. */
struct bounce_fallback {
    const struct card_kind *kind; /* NULL if the device may not fall back */
    int index;
    ferry_device *reference; /* for the start-up check; may be NULL */
    pthread_mutex_t lock;    /* held while opening */
    _Atomic(ferry_device *) device;
};

struct ferry_device {
    ferry_device_ops ops;
    void *context;
    atomic_int references;
    void *queues[QUEUE_COUNT];
    enum route route;                 /* set once the route has passed the start-up check */
    ferry_device *inner;              /* for a staging layer, the device that makes its copies */
    unsigned capabilities;            /* fixed before the device is handed out */
    const struct kernel_ops *kernels; /* NULL if it has none */
    void *kernel_context;
    bool needs_proof; /* its kernels count only once a communicator's ranks have proved them */
    uint64_t card_id; /* the same in all processes */
    struct numa_home home;
    atomic_bool is_stuck;
    atomic_bool has_voter; /* a thread is between its vote for a kernel and the launch */
    struct bounce_fallback fallback;
};

struct copy {
    void *to;
    const void *from;
    size_t bytes;
    ferry_direction direction;
};

/* Calls one of the table's functions that can fail, and gives a ferry_result. */
#define DEVICE_OP(device, function, ...) (device)->ops.function((device)->context, __VA_ARGS__)
#define DEVICE_CALL(device, function, ...)                                                         \
    device_result(#function, DEVICE_OP(device, function, __VA_ARGS__))

#define KERNEL_CALL(device, function, ...)                                                         \
    device_result(#function, (device)->kernels->function((device)->kernel_context, __VA_ARGS__))

static inline ferry_result device_result(const char *function, const char *reason) {
    return reason ? fail(FERRY_DEVICE_ERROR, "the device failed in %s: %s", function, reason)
                  : FERRY_OK;
}

/* Makes a device from a complete table, without checking what the device can do. */
ferry_result device_create(const ferry_device_ops *ops, void *context, ferry_device **device);
ferry_device *device_retain(ferry_device *device);
bool device_has_stream_order(const ferry_device *device);
/* Whether the device has copies that were never seen to complete. Nothing that they may use is
 * freed then, which also avoids driver calls that would wait for them forever. */
bool device_is_stuck(const ferry_device *device);

/* Pins a range of host memory, if the table has `pin`. `*via` is the device through which the range
 * must be copied: `device` itself or, if pinning failed, a host-ordered device on the bounce route.
 * That one belongs to `device`, takes the same streams, and can copy any host memory. */
ferry_result device_pin(ferry_device *device, void *host, size_t bytes, ferry_device **via);
void device_unpin(ferry_device *via, void *host);

ferry_result device_create_queues(ferry_device *device, void *queues[QUEUE_COUNT]);
void device_destroy_queues(ferry_device *device, void *queues[QUEUE_COUNT]);

/* Records an event after work that must be seen to complete before its memory is freed. It retries
 * for a moment, as a shortage may pass. A device that keeps failing is assumed to have stopped. */
ferry_result device_record(ferry_device *device, void *stream, void **event);

/* Waits until the work now in the stream has finished. */
ferry_result device_drain(ferry_device *device, void *stream, int64_t timeout);
