#include "device/idle.h"
#include "device/proof.h"
#include "device/relay_queue.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct span_node {
    struct span_node *next;
    const char *start;
    size_t bytes;
};

struct relay {
    struct relay_parts parts;
    ferry_device *self;
    ferry_device *streams; /* the owner of every stream that is not one of the queues */
    pthread_mutex_t lock;  /* of the two lists */
    struct span_node *pinned;
    struct span_node *queues; /* each as the one byte at its address */
    atomic_bool bounce_is_proved;
};

/* In one of the queues, or else in a stream. */
struct mark {
    struct relay_queue *queue;
    uint64_t count;
    void *event;
    int64_t waiting_since;
};

static bool remember(struct relay *relay, struct span_node **list, const void *start,
                     size_t bytes) {
    struct span_node *node = malloc(sizeof *node);
    if (!node)
        return false;
    pthread_mutex_lock(&relay->lock);
    *node = (struct span_node){*list, start, bytes};
    *list = node;
    pthread_mutex_unlock(&relay->lock);
    return true;
}

static bool forget(struct relay *relay, struct span_node **link, const void *start) {
    pthread_mutex_lock(&relay->lock);
    while (*link && (*link)->start != start)
        link = &(*link)->next;
    struct span_node *node = *link;
    bool found = node != NULL;
    if (found)
        *link = node->next;
    pthread_mutex_unlock(&relay->lock);
    free(node);
    return found;
}

static bool covers(struct relay *relay, struct span_node *const *list, const void *start,
                   size_t bytes) {
    bool found = false;
    pthread_mutex_lock(&relay->lock);
    for (const struct span_node *node = *list; node && !found; node = node->next)
        found = bytes <= node->bytes &&
                (uintptr_t)start - (uintptr_t)node->start <= node->bytes - bytes;
    pthread_mutex_unlock(&relay->lock);
    return found;
}

static bool is_queue(struct relay *relay, const void *stream) {
    return covers(relay, &relay->queues, stream, 1);
}

/* Follows each call that may have given the card work, or seen it end. Passes `reason` on. */
static const char *note_work(const struct relay *relay, const char *reason) {
    if (relay->parts.needs_idle_pause)
        idle_note_work();
    return reason;
}

static const char *queue_create(void *context, void **queue) {
    struct relay *relay = context;
    const char *reason = relay_queue_create(&relay->parts, (struct relay_queue **)queue);
    if (reason || remember(relay, &relay->queues, *queue, 1))
        return reason;
    relay_queue_destroy(*queue);
    return "out of memory";
}

static void queue_destroy(void *context, void *queue) {
    struct relay *relay = context;
    forget(relay, &relay->queues, queue);
    relay_queue_destroy(queue);
}

static const char *copy(void *context, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction) {
    struct relay *relay = context;
    bool bounces = relay->parts.route != ROUTE_CALLER && direction != FERRY_ON_DEVICE &&
                   !covers(relay, &relay->pinned, direction == FERRY_TO_HOST ? to : from, bytes);
    return note_work(relay,
                     relay_queue_copy(queue, (struct copy){to, from, bytes, direction}, bounces));
}

static const char *event_record(void *context, void *stream, void **event) {
    struct relay *relay = context;
    struct mark *mark = calloc(1, sizeof *mark);
    if (!mark)
        return "out of memory";
    const char *reason = NULL;
    if (is_queue(relay, stream))
        *mark = (struct mark){.queue = stream, .count = relay_queue_count(stream)};
    else
        reason = note_work(relay, DEVICE_OP(relay->streams, event_record, stream, &mark->event));
    if (reason)
        free(mark);
    else
        *event = mark;
    return reason;
}

static const char *event_query(void *context, void *event, bool *done) {
    struct relay *relay = context;
    struct mark *mark = event;
    if (mark->queue)
        return note_work(relay, relay_queue_query(mark->queue, mark->count, done));
    const char *reason =
        note_work(relay, DEVICE_OP(relay->streams, event_query, mark->event, done));
    return reason || *done ? reason : relay_check_health(&relay->parts, &mark->waiting_since);
}

static void event_release(void *context, void *event) {
    struct mark *mark = event;
    if (!mark->queue)
        DEVICE_OP(((struct relay *)context)->streams, event_release, mark->event);
    free(mark);
}

/* What could not be pinned goes through the bounce buffer, once that too has passed the check. */
static const char *do_without_pinning(struct relay *relay, const char *reason) {
    static _Thread_local char why[MESSAGE_BYTES];
    if (!relay->parts.may_fall_back || !relay->self->route)
        return reason;
    if (atomic_load(&relay->bounce_is_proved))
        return NULL;
    int length = snprintf(why, sizeof why, "%.300s", reason);
    struct proof proof = {relay->self, relay->parts.witness, relay->streams, .unpinned = true};
    if (prove(proof) != FERRY_OK) {
        snprintf(why + length, sizeof why - (size_t)length, ", and bounce failed (%.600s)",
                 ferry_last_error());
        return why;
    }
    if (!atomic_exchange(&relay->bounce_is_proved, true))
        log_line(BOUNCE_NOTICE, why);
    return NULL;
}

static const char *pin(void *context, void *host, size_t bytes) {
    struct relay *relay = context;
    ferry_device *copies = relay->parts.copies;
    if (relay->parts.route == ROUTE_BOUNCE || !copies->ops.pin)
        return NULL;
    const char *reason = DEVICE_OP(copies, pin, host, bytes);
    if (reason)
        return do_without_pinning(relay, reason);
    if (remember(relay, &relay->pinned, host, bytes))
        return NULL;
    DEVICE_OP(copies, unpin, host);
    return "out of memory";
}

static void unpin(void *context, void *host) {
    struct relay *relay = context;
    if (forget(relay, &relay->pinned, host) && !device_is_stuck(relay->self))
        DEVICE_OP(relay->parts.copies, unpin, host);
}

static const char *is_capturing(void *context, void *stream, bool *capturing) {
    struct relay *relay = context;
    *capturing = false;
    if (!relay->streams->ops.is_capturing || is_queue(relay, stream))
        return NULL;
    return DEVICE_OP(relay->streams, is_capturing, stream, capturing);
}

static const char *memory_allocate(void *context, size_t bytes, void **memory) {
    return DEVICE_OP(((struct relay *)context)->streams, memory_allocate, bytes, memory);
}

static void memory_free(void *context, void *memory) {
    DEVICE_OP(((struct relay *)context)->streams, memory_free, memory);
}

static void close_relay(void *context) {
    struct relay *relay = context;
    ferry_device_release(relay->parts.copies);
    ferry_device_release(relay->parts.witness);
    ferry_device_release(relay->streams);
    if (relay->parts.needs_idle_pause)
        idle_pause();
    free(relay);
}

static const ferry_device_ops relay_ops = {
    .size = sizeof relay_ops,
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
    .close = close_relay,
};

ferry_result relay_create(const struct relay_parts *parts, ferry_device **device) {
    struct relay *relay = calloc(1, sizeof *relay);
    if (!relay)
        return fail_system("cannot allocate a device");
    relay->parts = *parts;
    if (parts->needs_idle_pause)
        idle_register_exit_handler();
    relay->streams = device_retain(parts->framework ? parts->framework : parts->copies);
    device_retain(parts->copies);
    if (parts->witness)
        device_retain(parts->witness);
    pthread_mutex_init(&relay->lock, NULL);
    ferry_result result = device_create(&relay_ops, relay, device);
    if (result != FERRY_OK) {
        close_relay(relay);
        return result;
    }
    relay->self = *device;
    relay->self->below = parts->copies;
    return FERRY_OK;
}
