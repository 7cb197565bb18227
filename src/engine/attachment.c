#include "engine/attachment.h"

#include "base/shared_file.h"
#include "base/thread.h"
#include "device/idle.h"
#include "engine/copier.h"
#include "engine/process.h"
#include "engine/tuning.h"
#include "engine/verify.h"

#include <stdlib.h>
#include <sys/mman.h>

static ferry_result find_or_add(struct endpoint *endpoint, ferry_device *device,
                                struct attachment **found) {
    for (*found = endpoint->attachments; *found; *found = (*found)->next)
        if ((*found)->device == device)
            return FERRY_OK;
    TRY(proxy_start());
    process_renew_exit_handler();
    cpu_set_t near;
    if (tuning_cores_near(&endpoint->arena, &device->home, endpoint->threads, &near))
        threads_keep_to(&near);
    *found = calloc(1, sizeof **found);
    if (!*found)
        return fail_system("cannot allocate a device's state");
    (*found)->device = device_retain(device);
    (*found)->next = endpoint->attachments;
    endpoint->attachments = *found;
    return FERRY_OK;
}

static ferry_result pin_once(const struct task *task, struct attachment *attachment, void *part,
                             size_t bytes) {
    if (!bytes)
        return FERRY_OK;
    for (int i = 0; i < attachment->pinned_count; i++)
        if (attachment->pinned[i] == part)
            return FERRY_OK;
    arena_populate(&task->endpoint->arena, part, bytes, &task->device->home);
    if (attachment->device->ops.pin)
        TRY(DEVICE_CALL(attachment->device, pin, part, bytes));
    attachment->pinned[attachment->pinned_count++] = part;
    return FERRY_OK;
}

static ferry_result prepare_read_back(struct attachment *attachment, struct task *task) {
    size_t bytes = read_back_bytes(task->endpoint);
    if (!attachment->read_back)
        TRY(shared_memory_create("ferry-read-back", "room to read copies back", bytes,
                                 (void **)&attachment->read_back));
    task->read_back = attachment->read_back;
    return pin_once(task, attachment, attachment->read_back, bytes);
}

static ferry_result prepare(struct task *task, void *part, size_t bytes, void ***queues) {
    struct attachment *attachment;
    TRY(find_or_add(task->endpoint, task->device, &attachment));
    TRY(pin_once(task, attachment, part, bytes));
    if (task->endpoint->arena.checksums)
        TRY(prepare_read_back(attachment, task));
    if (!task->stream_ordered)
        return FERRY_OK;
    if (!attachment->has_queues)
        TRY(device_create_queues(task->device, attachment->queues));
    attachment->has_queues = true;
    *queues = attachment->queues;
    return FERRY_OK;
}

ferry_result attachment_prepare(struct task *task, void *part, size_t bytes, void ***queues) {
    pthread_mutex_lock(&task->endpoint->attachments_lock);
    ferry_result result = prepare(task, part, bytes, queues);
    pthread_mutex_unlock(&task->endpoint->attachments_lock);
    return result;
}

static ferry_result check_queue(ferry_device *device, void *queue) {
    void *event;
    bool done;
    TRY(DEVICE_CALL(device, event_record, queue, &event));
    ferry_result result = DEVICE_CALL(device, event_query, event, &done);
    device->ops.event_release(device->context, event);
    return result;
}

void attachments_check(struct endpoint *endpoint) {
    if (pthread_mutex_trylock(&endpoint->attachments_lock) != 0)
        return;
    for (struct attachment *each = endpoint->attachments; each; each = each->next)
        if (each->has_queues && check_queue(each->device, each->queues[QUEUE_DOWN]) != FERRY_OK) {
            arena_fail_here(&endpoint->arena, FERRY_DEVICE_ERROR);
            atomic_store(&endpoint->device_is_broken, true);
        }
    pthread_mutex_unlock(&endpoint->attachments_lock);
}

static bool proxy_lets_go(struct endpoint *endpoint) {
    for (int64_t start = clock_now(); atomic_load(&endpoint->proxy_jobs);) {
        int64_t waited = clock_now() - start;
        if (waited > DEVICE_GRACE)
            return false;
        sleep_for(polling_nap(waited));
    }
    return true;
}

/* A device that reports an error has stopped. One that merely does not finish has not. */
static bool queues_are_done(const struct attachment *attachment) {
    for (int queue = 0; attachment->has_queues && queue < QUEUE_COUNT; queue++)
        if (device_drain(attachment->device, attachment->queues[queue], DEVICE_GRACE) ==
            FERRY_TIMEOUT)
            return false;
    return !device_is_stuck(attachment->device);
}

static void detach(const struct endpoint *endpoint, struct attachment *attachment) {
    ferry_device *device = attachment->device;
    if (attachment->has_queues)
        device_destroy_queues(device, attachment->queues);
    for (int i = 0; i < attachment->pinned_count && device->ops.pin; i++)
        device->ops.unpin(device->context, attachment->pinned[i]);
    if (attachment->read_back)
        munmap(attachment->read_back, read_back_bytes(endpoint));
    ferry_device_release(device);
    free(attachment);
}

bool attachments_close(struct endpoint *endpoint) {
    pthread_mutex_lock(&endpoint->attachments_lock);
    bool done = proxy_lets_go(endpoint);
    for (const struct attachment *each = endpoint->attachments; each; each = each->next)
        done = done && queues_are_done(each);
    for (struct attachment *first; done && (first = endpoint->attachments);) {
        endpoint->attachments = first->next;
        detach(endpoint, first);
    }
    pthread_mutex_unlock(&endpoint->attachments_lock);
    /* A framework keeps its devices open, so this may be the last that Ferry sees of the process.
     */
    idle_pause();
    return done;
}
