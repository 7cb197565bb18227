#include "device/copy_check.h"
#include "device/idle.h"
#include "device/staging_queue.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct span_node {
    struct span_node *next;
    const char *start;
    size_t bytes;
};

struct staging {
    struct staging_config config;
    ferry_device *self;
    ferry_device *streams; /* the owner of every stream that is not one of the queues */
    pthread_mutex_t lock;  /* guards the two lists */
    struct span_node *pinned;
    struct span_node *queues; /* each queue is listed as the one byte at its address */
    atomic_bool bounce_is_checked;
};

/* An event: either a count of copies in one of the layer's queues, or an event of the streams'
 * owner. */
struct marker {
    struct staging_queue *queue;
    uint64_t count;
    void *event;
    int64_t waiting_since;
};

static bool remember(struct staging *staging, struct span_node **list, const void *start,
                     size_t bytes) {
    struct span_node *node = malloc(sizeof *node);
    if (!node)
        return false;
    pthread_mutex_lock(&staging->lock);
    *node = (struct span_node){*list, start, bytes};
    *list = node;
    pthread_mutex_unlock(&staging->lock);
    return true;
}

static bool forget(struct staging *staging, struct span_node **link, const void *start) {
    pthread_mutex_lock(&staging->lock);
    while (*link && (*link)->start != start)
        link = &(*link)->next;
    struct span_node *node = *link;
    bool found = node != NULL;
    if (found)
        *link = node->next;
    pthread_mutex_unlock(&staging->lock);
    free(node);
    return found;
}

static bool covers(struct staging *staging, struct span_node *const *list, const void *start,
                   size_t bytes) {
    bool found = false;
    pthread_mutex_lock(&staging->lock);
    for (const struct span_node *node = *list; node && !found; node = node->next)
        found = bytes <= node->bytes &&
                (uintptr_t)start - (uintptr_t)node->start <= node->bytes - bytes;
    pthread_mutex_unlock(&staging->lock);
    return found;
}

static bool is_queue(struct staging *staging, const void *stream) {
    return covers(staging, &staging->queues, stream, 1);
}

/* Wraps each call that may have given the card work, or seen work complete. Gives `reason` back. */
static const char *note_work(const struct staging *staging, const char *reason) {
    if (staging->config.needs_idle_pause)
        idle_note_work();
    return reason;
}

static const char *queue_create(void *context, void **queue) {
    struct staging *staging = context;
    const char *reason = staging_queue_create(&staging->config, (struct staging_queue **)queue);
    if (reason || remember(staging, &staging->queues, *queue, 1))
        return reason;
    staging_queue_destroy(*queue);
    *queue = NULL;
    return "out of memory";
}

static void queue_destroy(void *context, void *queue) {
    struct staging *staging = context;
    forget(staging, &staging->queues, queue);
    staging_queue_destroy(queue);
}

static const char *copy(void *context, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction) {
    struct staging *staging = context;
    bool bounces =
        staging->config.route != ROUTE_CALLER && direction != FERRY_ON_DEVICE &&
        !covers(staging, &staging->pinned, direction == FERRY_TO_HOST ? to : from, bytes);
    return note_work(staging,
                     staging_queue_copy(queue, (struct copy){to, from, bytes, direction}, bounces));
}

static const char *event_record(void *context, void *stream, void **event) {
    struct staging *staging = context;
    struct marker *marker = calloc(1, sizeof *marker);
    if (!marker)
        return "out of memory";
    const char *reason = NULL;
    if (is_queue(staging, stream))
        *marker = (struct marker){.queue = stream, .count = staging_queue_count(stream)};
    else
        reason =
            note_work(staging, DEVICE_OP(staging->streams, event_record, stream, &marker->event));
    if (reason)
        free(marker);
    else
        *event = marker;
    return reason;
}

static const char *event_query(void *context, void *event, bool *done) {
    struct staging *staging = context;
    struct marker *marker = event;
    if (marker->queue)
        return note_work(staging, staging_queue_query(marker->queue, marker->count, done));
    const char *reason =
        note_work(staging, DEVICE_OP(staging->streams, event_query, marker->event, done));
    return reason || *done ? reason
                           : staging_check_health(&staging->config, &marker->waiting_since);
}

static void event_release(void *context, void *event) {
    struct marker *marker = event;
    if (!marker->queue)
        DEVICE_OP(((struct staging *)context)->streams, event_release, marker->event);
    free(marker);
}

/* Decides whether memory that could not be pinned may use the bounce buffer, which is checked the
 * first time. Gives NULL if so, and else why not. */
static const char *fall_back_to_bounce(struct staging *staging, const char *reason) {
    static _Thread_local char why[MESSAGE_BYTES];
    if (!staging->config.may_fall_back || !staging->self->route)
        return reason;
    if (atomic_load(&staging->bounce_is_checked))
        return NULL;
    int length = snprintf(why, sizeof why, "%.300s", reason);
    struct copy_check check = {staging->self, staging->config.reference, staging->streams,
                               .unpinned = true};
    if (check_copies(check) != FERRY_OK) {
        snprintf(why + length, sizeof why - (size_t)length, ", and bounce failed (%.600s)",
                 ferry_last_error());
        return why;
    }
    if (!atomic_exchange(&staging->bounce_is_checked, true))
        log_line(BOUNCE_NOTICE, why);
    return NULL;
}

static const char *pin(void *context, void *host, size_t bytes) {
    struct staging *staging = context;
    ferry_device *inner = staging->config.inner;
    if (staging->config.route == ROUTE_BOUNCE || !inner->ops.pin)
        return NULL;
    const char *reason = DEVICE_OP(inner, pin, host, bytes);
    if (reason)
        return fall_back_to_bounce(staging, reason);
    if (remember(staging, &staging->pinned, host, bytes))
        return NULL;
    DEVICE_OP(inner, unpin, host);
    return "out of memory";
}

static void unpin(void *context, void *host) {
    struct staging *staging = context;
    if (forget(staging, &staging->pinned, host) && !device_is_stuck(staging->self))
        DEVICE_OP(staging->config.inner, unpin, host);
}

static const char *is_capturing(void *context, void *stream, bool *capturing) {
    struct staging *staging = context;
    *capturing = false;
    if (!staging->streams->ops.is_capturing || is_queue(staging, stream))
        return NULL;
    return DEVICE_OP(staging->streams, is_capturing, stream, capturing);
}

static const char *memory_allocate(void *context, size_t bytes, void **memory) {
    return DEVICE_OP(((struct staging *)context)->streams, memory_allocate, bytes, memory);
}

static void memory_free(void *context, void *memory) {
    DEVICE_OP(((struct staging *)context)->streams, memory_free, memory);
}

static void close_staging(void *context) {
    struct staging *staging = context;
    ferry_device_release(staging->config.inner);
    ferry_device_release(staging->config.reference);
    ferry_device_release(staging->streams);
    if (staging->config.needs_idle_pause)
        idle_pause();
    free(staging);
}

static const ferry_device_ops staging_ops = {
    .size = sizeof staging_ops,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .copy = copy,
    .event_record = event_record,
    .event_query = event_query,
    .event_release = event_release,
    .pin = pin,
    .unpin = unpin,
    .is_capturing = is_capturing,
    .memory_allocate = memory_allocate,
    .memory_free = memory_free,
    .close = close_staging,
};

ferry_result staging_create(const struct staging_config *config, ferry_device **device) {
    struct staging *staging = calloc(1, sizeof *staging);
    if (!staging)
        return fail_system("cannot allocate a device");
    staging->config = *config;
    if (config->needs_idle_pause)
        idle_register_exit_handler();
    staging->streams = device_retain(config->framework ? config->framework : config->inner);
    device_retain(config->inner);
    if (config->reference)
        device_retain(config->reference);
    pthread_mutex_init(&staging->lock, NULL);
    ferry_result result = device_create(&staging_ops, staging, device);
    if (result != FERRY_OK) {
        close_staging(staging);
        return result;
    }
    staging->self = *device;
    staging->self->inner = config->inner;
    return FERRY_OK;
}
