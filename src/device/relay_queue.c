#include "device/relay_queue.h"

#include "base/numbers.h"
#include "base/thread.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FLIGHTS = 8 };
#define BOUNCE_BYTES_A_FLIGHT MIB

/* Intel's driver does copies up to this size on the CPU, after blocking until the list is idle. */
#define SMALL_COPY (64 * KIB)

#define HEALTH_INTERVAL (100 * MILLISECOND)
/* One engine may have hung while ours still copies. */
#define GRACE_WHEN_LOST (500 * MILLISECOND)

struct waiting_copy {
    struct waiting_copy *next;
    struct copy rest;
    bool bounces;
};

/* A part of a copy that the device has been given. */
struct flight {
    void *event;
    void *deliver_to; /* from its share of the bounce buffer, once it has landed */
    size_t bytes;
    bool ends_a_copy;
};

struct relay_queue {
    const struct relay_parts *parts;
    void *below;
    pthread_mutex_t lock;
    struct waiting_copy *first, *last;
    uint64_t copies_taken, copies_landed;
    struct flight flights[FLIGHTS];
    uint64_t flights_given, flights_landed, last_delivery;
    int64_t waiting_since;
    char *bounce_buffer;
    bool has_unseen_work; /* a copy that no flight stands for */
    char failure[256];
};

#define BELOW(queue, function, ...) DEVICE_OP((queue)->parts->copies, function, __VA_ARGS__)

const char *relay_check_health(const struct relay_parts *parts, int64_t *since) {
    if (!parts->kind || !parts->kind->check_health)
        return NULL;
    int64_t now = clock_now();
    if (*since && now - *since < HEALTH_INTERVAL)
        return NULL;
    bool has_waited = *since != 0;
    *since = now;
    return has_waited ? parts->kind->check_health(parts->copies->context) : NULL;
}

static char *bounce_share(const struct relay_queue *queue, uint64_t flight) {
    return queue->bounce_buffer + flight % FLIGHTS * BOUNCE_BYTES_A_FLIGHT;
}

static const char *land_flights(struct relay_queue *queue) {
    for (; queue->flights_landed < queue->flights_given; queue->flights_landed++) {
        const struct flight *flight = &queue->flights[queue->flights_landed % FLIGHTS];
        bool done = false;
        const char *reason = BELOW(queue, event_query, flight->event, &done);
        if (reason || !done)
            return reason;
        if (flight->deliver_to && !*queue->failure)
            memcpy(flight->deliver_to, bounce_share(queue, queue->flights_landed), flight->bytes);
        BELOW(queue, event_release, flight->event);
        queue->copies_landed += flight->ends_a_copy;
        queue->waiting_since = 0;
    }
    return NULL;
}

/* Cuts at aligned addresses keep a bounced part within one physical block of a virtual range, in
 * case it was spanning them that failed the import route. */
static size_t next_part_bytes(const struct waiting_copy *copy, enum route route) {
    size_t bytes = copy->rest.bytes, unit = BOUNCE_BYTES_A_FLIGHT;
    if (!copy->bounces && route != ROUTE_BOUNCE)
        return bytes;
    if (copy->rest.direction != FERRY_TO_DEVICE)
        bytes = MIN(bytes, unit - (uintptr_t)copy->rest.from % unit);
    if (copy->rest.direction != FERRY_TO_HOST)
        bytes = MIN(bytes, unit - (uintptr_t)copy->rest.to % unit);
    return bytes;
}

static bool may_take_off(const struct relay_queue *queue, ferry_direction direction, size_t bytes) {
    uint64_t in_flight = queue->flights_given - queue->flights_landed;
    bool would_block = bytes <= SMALL_COPY && direction != FERRY_ON_DEVICE;
    bool may_lack_its_source =
        direction == FERRY_TO_DEVICE && queue->flights_landed < queue->last_delivery;
    return in_flight < (would_block ? 1 : FLIGHTS) && !may_lack_its_source;
}

static const char *bounce(struct relay_queue *queue, struct copy *part, struct flight *flight) {
    const struct relay_parts *parts = queue->parts;
    if (!queue->bounce_buffer) {
        void *buffer;
        const char *reason = parts->kind->host_allocate(parts->copies->context,
                                                        FLIGHTS * BOUNCE_BYTES_A_FLIGHT, &buffer);
        if (reason)
            return reason;
        queue->bounce_buffer = buffer;
    }
    char *share = bounce_share(queue, queue->flights_given);
    if (part->direction == FERRY_TO_DEVICE) {
        part->from = memcpy(share, part->from, part->bytes);
    } else {
        flight->deliver_to = part->to;
        part->to = share;
        queue->last_delivery = queue->flights_given + 1;
    }
    return NULL;
}

static const char *give_part(struct relay_queue *queue, struct waiting_copy *copy, size_t bytes) {
    struct flight *flight = &queue->flights[queue->flights_given % FLIGHTS];
    struct copy part = {copy->rest.to, copy->rest.from, bytes, copy->rest.direction};
    *flight = (struct flight){.bytes = bytes, .ends_a_copy = bytes == copy->rest.bytes};
    const char *reason = copy->bounces ? bounce(queue, &part, flight) : NULL;
    if (!reason)
        reason = BELOW(queue, copy, queue->below, part.to, part.from, bytes, part.direction);
    if (!reason && (reason = BELOW(queue, event_record, queue->below, &flight->event)))
        queue->has_unseen_work = true;
    if (reason)
        return reason;
    queue->flights_given++;
    copy->rest.to = (char *)copy->rest.to + bytes;
    copy->rest.from = (const char *)copy->rest.from + bytes;
    copy->rest.bytes -= bytes;
    return NULL;
}

static void drop_first(struct relay_queue *queue) {
    struct waiting_copy *copy = queue->first;
    queue->first = copy->next;
    free(copy);
}

static const char *give_flights(struct relay_queue *queue) {
    for (struct waiting_copy *copy; (copy = queue->first);) {
        size_t bytes = next_part_bytes(copy, queue->parts->route);
        if (!may_take_off(queue, copy->rest.direction, bytes))
            break;
        const char *reason = give_part(queue, copy, bytes);
        if (reason)
            return reason;
        if (!copy->rest.bytes)
            drop_first(queue);
    }
    return NULL;
}

static bool comes_to_rest(struct relay_queue *queue, int64_t grace) {
    if (queue->has_unseen_work &&
        device_drain(queue->parts->copies, queue->below, grace) != FERRY_OK)
        return false;
    for (int64_t start = clock_now(); !land_flights(queue);) {
        int64_t waited = clock_now() - start;
        if (queue->flights_landed == queue->flights_given)
            return true;
        if (waited > grace)
            break;
        sleep_for(polling_nap(waited));
    }
    return false;
}

/* Whoever hears of a failure lets go of the buffers, so the card must be done with them first. */
static void stop(struct relay_queue *queue, const char *reason, int64_t grace) {
    snprintf(queue->failure, sizeof queue->failure, "%s", *reason ? reason : "no reason given");
    while (queue->first)
        drop_first(queue);
    if (!comes_to_rest(queue, grace))
        atomic_store(&queue->parts->copies->is_stuck, true);
}

static void advance(struct relay_queue *queue) {
    if (*queue->failure)
        return;
    const char *reason = land_flights(queue);
    if (!reason)
        reason = give_flights(queue);
    if (reason)
        stop(queue, reason, DEVICE_GRACE);
    else if (queue->flights_landed < queue->flights_given &&
             (reason = relay_check_health(queue->parts, &queue->waiting_since)))
        stop(queue, reason, GRACE_WHEN_LOST);
}

/* The text of a failure never changes again, so it may be read without the lock. */
static const char *unlock(struct relay_queue *queue) {
    const char *failure = *queue->failure ? queue->failure : NULL;
    pthread_mutex_unlock(&queue->lock);
    return failure;
}

const char *relay_queue_copy(struct relay_queue *queue, struct copy copy, bool bounces) {
    if (!copy.bytes)
        return NULL;
    struct waiting_copy *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return "out of memory";
    *waiting = (struct waiting_copy){.rest = copy, .bounces = bounces};
    pthread_mutex_lock(&queue->lock);
    *(queue->first ? &queue->last->next : &queue->first) = waiting;
    queue->last = waiting;
    queue->copies_taken++;
    if (*queue->failure)
        drop_first(queue);
    else
        advance(queue);
    return unlock(queue);
}

uint64_t relay_queue_count(struct relay_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    uint64_t count = queue->copies_taken;
    pthread_mutex_unlock(&queue->lock);
    return count;
}

const char *relay_queue_query(struct relay_queue *queue, uint64_t count, bool *done) {
    pthread_mutex_lock(&queue->lock);
    advance(queue);
    *done = !*queue->failure && queue->copies_landed >= count;
    return unlock(queue);
}

const char *relay_queue_create(const struct relay_parts *parts, struct relay_queue **created) {
    struct relay_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return "out of memory";
    queue->parts = parts;
    pthread_mutex_init(&queue->lock, NULL);
    const char *reason = BELOW(queue, queue_create, &queue->below);
    if (reason)
        free(queue);
    else
        *created = queue;
    return reason;
}

void relay_queue_destroy(struct relay_queue *queue) {
    if (!*queue->failure)
        stop(queue, "the queue was destroyed", DEVICE_GRACE);
    if (!device_is_stuck(queue->parts->copies)) {
        BELOW(queue, queue_destroy, queue->below);
        if (queue->bounce_buffer)
            queue->parts->kind->host_free(queue->parts->copies->context, queue->bounce_buffer);
    }
    free(queue);
}
