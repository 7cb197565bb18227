/* The context of CUDA's driver device, which its copies and its kernels share. */
#pragma once

#include "device/cuda_driver.h"
#include "device/kernel_ops.h"

#include <pthread.h>

enum { SPARE_EVENTS = 64 };

struct cuda_card {
    int device;
    cu_context context;
    pthread_mutex_t lock;
    int spare_count;
    cu_event spare_events[SPARE_EVENTS];
    bool launches_early; /* which takes Hopper, and in a graph CUDA 12.3 */
    /* The second has Arc's protocols too, which only tests force on these cards. */
    struct cuda_module {
        cu_module module; /* NULL until it is loaded */
        cu_function functions[KERNEL_NAMES];
    } modules[2];
};

/* What cuda_leave() must undo. */
struct cuda_entry {
    bool pushed;
    int capture_mode;
};

/* Makes the card's context current; if that fails, so does the call that follows. Also relaxes the
 * capture mode: in the default one, polling an event would break any graph that the program is
 * capturing. */
static inline struct cuda_entry cuda_enter(const struct cuda_card *card) {
    struct cuda_entry entry = {.capture_mode = CU_CAPTURE_RELAXED};
    cu_context current = NULL;
    cu.context_current(&current);
    entry.pushed = current != card->context && cu.context_push(card->context) == CU_SUCCESS;
    cu.exchange_capture_mode(&entry.capture_mode);
    return entry;
}

static inline const char *cuda_leave(struct cuda_entry entry, cu_result result) {
    cu_context popped;
    cu.exchange_capture_mode(&entry.capture_mode);
    if (entry.pushed)
        cu.context_pop(&popped);
    return cuda_reason(result);
}

/* These work as ferry_device_ops's functions of the same names do. */
const char *cuda_event_record(void *context, void *stream, void **recorded);
const char *cuda_event_query(void *card, void *event, bool *done);
void cuda_event_release(void *context, void *event);

extern const struct kernel_ops cuda_kernel_ops;
