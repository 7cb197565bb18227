#include "device/staging_queue.h"

#include "base/numbers.h"
#include "base/thread.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_IN_FLIGHT = 8 };
#define BOUNCE_SLOT_BYTES MIB

#define HEALTH_INTERVAL (100 * MILLISECOND)
/* How long copies get to complete on a lost card: one engine may have hung while this queue's still
 * runs. */
#define GRACE_WHEN_LOST (500 * MILLISECOND)

struct waiting_copy {
    struct waiting_copy *next;
    struct copy rest;
    bool bounces;
};

/* A part of a copy that has been submitted to the inner device. */
struct part {
    void *event;
    void *deliver_to; /* where its bounce slot is copied on completion; may be NULL */
    size_t bytes;
    bool ends_a_copy;
};

struct staging_queue {
    const struct staging_config *config;
    void *inner;
    pthread_mutex_t lock;
    struct waiting_copy *first, *last;
    uint64_t copies_queued, copies_completed;
    struct part parts[MAX_IN_FLIGHT];
    uint64_t parts_submitted, parts_completed, last_delivery;
    int64_t waiting_since;
    char *bounce_buffer;
    bool has_untracked_copy; /* submitted, but its event could not be recorded */
    char failure[256];
};

#define INNER(queue, function, ...) DEVICE_OP((queue)->config->inner, function, __VA_ARGS__)

const char *staging_check_health(const struct staging_config *config, int64_t *since) {
    if (!config->kind || !config->kind->check_health)
        return NULL;
    int64_t now = clock_now();
    if (*since && now - *since < HEALTH_INTERVAL)
        return NULL;
    bool has_waited = *since != 0;
    *since = now;
    return has_waited ? config->kind->check_health(config->inner->context) : NULL;
}

static char *bounce_slot(const struct staging_queue *queue, uint64_t part) {
    return queue->bounce_buffer + part % MAX_IN_FLIGHT * BOUNCE_SLOT_BYTES;
}

static const char *complete_parts(struct staging_queue *queue) {
    for (; queue->parts_completed < queue->parts_submitted; queue->parts_completed++) {
        const struct part *part = &queue->parts[queue->parts_completed % MAX_IN_FLIGHT];
        bool done = false;
        const char *reason = INNER(queue, event_query, part->event, &done);
        if (reason || !done)
            return reason;
        if (part->deliver_to && !*queue->failure)
            memcpy(part->deliver_to, bounce_slot(queue, queue->parts_completed), part->bytes);
        INNER(queue, event_release, part->event);
        queue->copies_completed += part->ends_a_copy;
        queue->waiting_since = 0;
    }
    return NULL;
}

/* Bounced copies are cut at aligned addresses, so that no part spans two physical blocks of a
 * virtual range. Spanning them may be what failed on the import route. */
static size_t next_part_bytes(const struct waiting_copy *copy, enum route route) {
    size_t bytes = copy->rest.bytes, unit = BOUNCE_SLOT_BYTES;
    if (!copy->bounces && route != ROUTE_BOUNCE)
        return bytes;
    if (copy->rest.direction != FERRY_TO_DEVICE)
        bytes = MIN(bytes, unit - (uintptr_t)copy->rest.from % unit);
    if (copy->rest.direction != FERRY_TO_HOST)
        bytes = MIN(bytes, unit - (uintptr_t)copy->rest.to % unit);
    return bytes;
}

static bool may_submit(const struct staging_queue *queue, ferry_direction direction) {
    uint64_t in_flight = queue->parts_submitted - queue->parts_completed;
    bool may_lack_its_source =
        direction == FERRY_TO_DEVICE && queue->parts_completed < queue->last_delivery;
    return in_flight < MAX_IN_FLIGHT && !may_lack_its_source;
}

static const char *bounce(struct staging_queue *queue, struct copy *copy, struct part *part) {
    const struct staging_config *config = queue->config;
    if (!queue->bounce_buffer) {
        void *buffer;
        const char *reason = config->kind->host_allocate(
            config->inner->context, MAX_IN_FLIGHT * BOUNCE_SLOT_BYTES, &buffer);
        if (reason)
            return reason;
        queue->bounce_buffer = buffer;
    }
    char *slot = bounce_slot(queue, queue->parts_submitted);
    if (copy->direction == FERRY_TO_DEVICE) {
        copy->from = memcpy(slot, copy->from, copy->bytes);
    } else {
        part->deliver_to = copy->to;
        copy->to = slot;
        queue->last_delivery = queue->parts_submitted + 1;
    }
    return NULL;
}

static const char *submit_part(struct staging_queue *queue, struct waiting_copy *copy,
                               size_t bytes) {
    struct part *part = &queue->parts[queue->parts_submitted % MAX_IN_FLIGHT];
    struct copy next = {copy->rest.to, copy->rest.from, bytes, copy->rest.direction};
    *part = (struct part){.bytes = bytes, .ends_a_copy = bytes == copy->rest.bytes};
    const char *reason = copy->bounces ? bounce(queue, &next, part) : NULL;
    if (!reason)
        reason = INNER(queue, copy, queue->inner, next.to, next.from, bytes, next.direction);
    if (!reason && (reason = INNER(queue, event_record, queue->inner, &part->event)))
        queue->has_untracked_copy = true;
    if (reason)
        return reason;
    queue->parts_submitted++;
    copy->rest.to = (char *)copy->rest.to + bytes;
    copy->rest.from = (const char *)copy->rest.from + bytes;
    copy->rest.bytes -= bytes;
    return NULL;
}

static void drop_first(struct staging_queue *queue) {
    struct waiting_copy *copy = queue->first;
    queue->first = copy->next;
    free(copy);
}

static const char *submit_parts(struct staging_queue *queue) {
    for (struct waiting_copy *copy; (copy = queue->first);) {
        if (!may_submit(queue, copy->rest.direction))
            break;
        const char *reason = submit_part(queue, copy, next_part_bytes(copy, queue->config->route));
        if (reason)
            return reason;
        if (!copy->rest.bytes)
            drop_first(queue);
    }
    return NULL;
}

static bool drains(struct staging_queue *queue, int64_t grace) {
    if (queue->has_untracked_copy &&
        device_drain(queue->config->inner, queue->inner, grace) != FERRY_OK)
        return false;
    for (int64_t start = clock_now(); !complete_parts(queue);) {
        int64_t waited = clock_now() - start;
        if (queue->parts_completed == queue->parts_submitted)
            return true;
        if (waited > grace)
            break;
        sleep_for(polling_nap(waited));
    }
    return false;
}

/* Fails the queue. Callers free their buffers when they see a failure, so it first waits for the
 * card to finish with them. */
static void stop(struct staging_queue *queue, const char *reason, int64_t grace) {
    snprintf(queue->failure, sizeof queue->failure, "%s", *reason ? reason : "no reason given");
    while (queue->first)
        drop_first(queue);
    if (!drains(queue, grace))
        atomic_store(&queue->config->inner->is_stuck, true);
}

static void advance(struct staging_queue *queue) {
    if (*queue->failure)
        return;
    const char *reason = complete_parts(queue);
    if (!reason)
        reason = submit_parts(queue);
    if (reason)
        stop(queue, reason, DEVICE_GRACE);
    else if (queue->parts_completed < queue->parts_submitted &&
             (reason = staging_check_health(queue->config, &queue->waiting_since)))
        stop(queue, reason, GRACE_WHEN_LOST);
}

/* Unlocks the queue and gives its failure, if any. That text never changes once set, so it may be
 * read without the lock. */
static const char *unlock(struct staging_queue *queue) {
    const char *failure = *queue->failure ? queue->failure : NULL;
    pthread_mutex_unlock(&queue->lock);
    return failure;
}

const char *staging_queue_copy(struct staging_queue *queue, struct copy copy, bool bounces) {
    if (!copy.bytes)
        return NULL;
    struct waiting_copy *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return "out of memory";
    *waiting = (struct waiting_copy){.rest = copy, .bounces = bounces};
    pthread_mutex_lock(&queue->lock);
    *(queue->first ? &queue->last->next : &queue->first) = waiting;
    queue->last = waiting;
    queue->copies_queued++;
    if (*queue->failure)
        drop_first(queue);
    else
        advance(queue);
    return unlock(queue);
}

uint64_t staging_queue_count(struct staging_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    uint64_t count = queue->copies_queued;
    pthread_mutex_unlock(&queue->lock);
    return count;
}

const char *staging_queue_query(struct staging_queue *queue, uint64_t count, bool *done) {
    pthread_mutex_lock(&queue->lock);
    advance(queue);
    *done = !*queue->failure && queue->copies_completed >= count;
    return unlock(queue);
}

const char *staging_queue_create(const struct staging_config *config,
                                 struct staging_queue **created) {
    struct staging_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return "out of memory";
    queue->config = config;
    pthread_mutex_init(&queue->lock, NULL);
    const char *reason = INNER(queue, queue_create, &queue->inner);
    if (reason)
        free(queue);
    else
        *created = queue;
    return reason;
}

void staging_queue_destroy(struct staging_queue *queue) {
    if (!*queue->failure)
        stop(queue, "the queue was destroyed", DEVICE_GRACE);
    if (!device_is_stuck(queue->config->inner)) {
        INNER(queue, queue_destroy, queue->inner);
        if (queue->bounce_buffer)
            queue->config->kind->host_free(queue->config->inner->context, queue->bounce_buffer);
    }
    free(queue);
}
