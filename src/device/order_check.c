/* The calling thread queues a few rounds, each with a gate, a copy and signals around them. A
 * second thread observes the signals and opens the gates. That thread never calls the driver, so
 * the gates open even if queuing blocks behind one of them.
 *
 * A busy card can only delay a signal. So a signal that comes too early fails the check at once,
 * and one that is late fails it only at the timeout. */
#include "device/order_check.h"

#include "base/random.h"
#include "base/shared_file.h"
#include "base/thread.h"
#include "device/copy_check.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

/* Each round catches another wrong way to compare the word with the awaited value. */
static const struct gate_values {
    uint32_t closed, awaited, open;
} gate_values[] = {
    {0xffffffff, 1, 1},                   /* unsigned >= does not hold */
    {0x7fffffff, 0x80000000, 0x80000000}, /* signed >= does not hold */
    {0xfffffffe, 0xffffffff, 1},          /* == does not open */
};

enum { ROUNDS = COUNT_OF(gate_values) };
/* Long enough that a signal which overtakes the copy is seen before the copy's end. */
#define BLOCK_BYTES (256 * KIB)
/* How long a gate must hold a queue that has reached it. */
#define HOLD_TIME (500 * MICROSECOND)
#define SPIN_TIME (200 * MICROSECOND)
/* After this long, queuing is taken to be blocked behind a gate. */
#define QUEUING_TIME (50 * MILLISECOND)

/* The pinned host memory. The three counters hold numbers of rounds. */
struct area {
    char source[ROUNDS][BLOCK_BYTES], target[ROUNDS][BLOCK_BYTES];
    _Atomic uint32_t gates[ROUNDS];
    _Alignas(CACHE_LINE) _Atomic uint32_t reached, passed, copied;
    _Atomic uint32_t event_passed; /* written by the second queue */
};

#define AREA_BYTES round_up(sizeof(struct area), 64 * KIB)

struct check {
    ferry_device *device, *allocator;
    int64_t timeout;
    struct area *area;
    bool is_pinned, has_queues;
    void *queues[QUEUE_COUNT];
    void *on_card; /* NULL if the check makes no copies */
    _Atomic uint32_t is_queued, is_cancelled;
    struct saved_error observed;
};

/* ---- The observer ---- */

static bool reaches(const struct check *check, const _Atomic uint32_t *counter, uint32_t count,
                    int64_t timeout) {
    for (int64_t until = clock_now() + SPIN_TIME; clock_now() < until; cpu_relax())
        if (atomic_load(counter) >= count)
            return true;
    for (int64_t waited = 0; atomic_load(counter) < count; waited += nap_and_count(waited))
        if (waited > timeout || atomic_load(&check->is_cancelled))
            return false;
    return true;
}

static ferry_result await(const struct check *check, const _Atomic uint32_t *counter,
                          uint32_t count, const char *what) {
    if (reaches(check, counter, count, check->timeout))
        return FERRY_OK;
    return fail(FERRY_TIMEOUT, "%s within %g s", what, (double)check->timeout / SECOND);
}

/* Compares the end first, as that is what an unfinished copy lacks. */
static bool block_has_arrived(const struct area *area, uint32_t round) {
    size_t tail = BLOCK_BYTES - CACHE_LINE;
    return memcmp(area->target[round] + tail, area->source[round] + tail, CACHE_LINE) == 0 &&
           memcmp(area->target[round], area->source[round], tail) == 0;
}

static ferry_result observe_round(const struct check *check, uint32_t round) {
    struct area *area = check->area;
    struct gate_values values = gate_values[round];
    TRY(await(check, &area->reached, round + 1, "write_word wrote nothing"));
    sleep_for(HOLD_TIME);
    if (atomic_load(&area->passed) > round)
        return fail(FERRY_DEVICE_ERROR, "a wait for %#" PRIx32 " ended with the word at %#" PRIx32,
                    values.awaited, values.closed);
    if (atomic_load(&area->event_passed))
        return fail(FERRY_DEVICE_ERROR, "wait_event did not hold its queue");
    atomic_store(&area->gates[round], values.open);
    TRY(await(check, &area->copied, round + 1, "a wait did not end"));
    if (check->on_card && !block_has_arrived(area, round))
        return fail(FERRY_DEVICE_ERROR, "a word was written before the copy ahead of it completed");
    return FERRY_OK;
}

static ferry_result observe_rounds(const struct check *check) {
    /* A gate that has not been queued yet would seem to hold. */
    reaches(check, &check->is_queued, 1, QUEUING_TIME);
    for (uint32_t round = 0; round < ROUNDS; round++)
        TRY(observe_round(check, round));
    return await(check, &check->area->event_passed, 1, "wait_event did not end");
}

static void *observe(void *context) {
    struct check *check = context;
    error_save(&check->observed, observe_rounds(check));
    /* The awaited value itself opens a gate however the device compares. */
    for (int round = 0; round < ROUNDS; round++)
        atomic_store(&check->area->gates[round], gate_values[round].awaited);
    return NULL;
}

/* ---- The calling thread ---- */

static ferry_result queue_round(const struct check *check, uint32_t round) {
    ferry_device *device = check->device;
    struct area *area = check->area;
    void *queue = check->queues[QUEUE_UP];
    TRY(DEVICE_CALL(device, write_word, queue, (void *)&area->reached, round + 1));
    TRY(DEVICE_CALL(device, wait_word, queue, (void *)&area->gates[round],
                    gate_values[round].awaited));
    TRY(DEVICE_CALL(device, write_word, queue, (void *)&area->passed, round + 1));
    if (check->on_card)
        TRY(DEVICE_CALL(device, copy, queue, area->target[round],
                        (char *)check->on_card + round * BLOCK_BYTES, BLOCK_BYTES, FERRY_TO_HOST));
    return DEVICE_CALL(device, write_word, queue, (void *)&area->copied, round + 1);
}

static ferry_result queue_rounds(const struct check *check) {
    ferry_device *device = check->device;
    struct area *area = check->area;
    if (check->on_card)
        TRY(DEVICE_CALL(device, copy, check->queues[QUEUE_UP], check->on_card, area->source,
                        sizeof area->source, FERRY_TO_DEVICE));
    for (uint32_t round = 0; round < ROUNDS; round++)
        TRY(queue_round(check, round));
    void *event, *second = check->queues[QUEUE_DOWN];
    TRY(device_record(device, check->queues[QUEUE_UP], &event));
    ferry_result result = DEVICE_CALL(device, wait_event, second, event);
    device->ops.event_release(device->context, event);
    TRY(result);
    return DEVICE_CALL(device, write_word, second, (void *)&area->event_passed, 1);
}

static ferry_result prepare(struct check *check) {
    TRY(check_timeout(&check->timeout));
    TRY(shared_memory_create("ferry-check", "room for the check", AREA_BYTES,
                             (void **)&check->area));
    memset(check->area, 0, AREA_BYTES);
    random_fill(check->area->source, sizeof check->area->source, (uint64_t)clock_now());
    for (int round = 0; round < ROUNDS; round++)
        atomic_store(&check->area->gates[round], gate_values[round].closed);
    if (check->device->ops.pin) {
        TRY(DEVICE_CALL(check->device, pin, check->area, AREA_BYTES));
        check->is_pinned = true;
    }
    if (check->allocator->ops.memory_allocate && check->allocator->ops.memory_free) {
        void *memory;
        TRY(DEVICE_CALL(check->allocator, memory_allocate, sizeof check->area->source, &memory));
        check->on_card = memory;
    }
    /* A gate that never opens must not block the queues that host order uses. */
    TRY(device_create_queues(check->device, check->queues));
    check->has_queues = true;
    return FERRY_OK;
}

static ferry_result run(struct check *check) {
    TRY(prepare(check));
    pthread_t observer;
    TRY(thread_start_joinable("ferry-check", observe, check, &observer));
    ferry_result result = queue_rounds(check);
    atomic_store(result == FERRY_OK ? &check->is_queued : &check->is_cancelled, 1);
    pthread_join(observer, NULL);
    TRY(result);
    return error_restore(&check->observed);
}

/* If a queue does not drain, its work may still run, so the memory and both devices are kept. */
static ferry_result release(struct check *check) {
    for (int queue = 0; check->has_queues && queue < QUEUE_COUNT; queue++)
        if (device_drain(check->device, check->queues[queue], check->timeout) == FERRY_TIMEOUT) {
            device_retain(check->device);
            device_retain(check->allocator);
            return FERRY_TIMEOUT;
        }
    if (check->has_queues)
        device_destroy_queues(check->device, check->queues);
    if (check->on_card)
        DEVICE_OP(check->allocator, memory_free, check->on_card);
    if (check->is_pinned)
        DEVICE_OP(check->device, unpin, check->area);
    if (check->area)
        munmap(check->area, AREA_BYTES);
    return FERRY_OK;
}

void check_stream_order(ferry_device *device, ferry_device *allocator, const char *label) {
    if (!device->ops.wait_event || !device->ops.wait_word || !device->ops.write_word)
        return;
    struct check check = {.device = device, .allocator = allocator};
    struct saved_error failure = {0};
    error_save(&failure, run(&check));
    error_save(&failure, release(&check));
    if (failure.result == FERRY_OK)
        device->capabilities |= CAPABILITY_STREAM_ORDER;
    else
        log_line("%s: stream order failed its check (%.300s); using host order", label,
                 failure.message);
}
