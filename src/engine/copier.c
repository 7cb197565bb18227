#include "engine/copier.h"

#include "base/thread.h"
#include "engine/progress.h"
#include "engine/verify.h"
#include "shm/doorbell.h"

#include <stdlib.h>
#include <string.h>

struct job {
    struct job *next;
    struct task *task;
    void *stream;
    void *event;
    bool watches; /* the caller's stream, so it came with its event and has no copies */
    counter *word;
    uint32_t value;
    uint32_t seed;
    int copy_count, copies_queued;
    struct copy copies[];
};

static struct proxy {
    pthread_mutex_t lock;
    bool started;
    struct job *first_new, *last_new;
    struct doorbell doorbell;
} proxy = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void hand_over(struct job *job) {
    task_retain(job->task);
    atomic_fetch_add(&job->task->jobs, 1);
    atomic_fetch_add(&job->task->endpoint->proxy_jobs, 1);
    pthread_mutex_lock(&proxy.lock);
    *(proxy.first_new ? &proxy.last_new->next : &proxy.first_new) = job;
    proxy.last_new = job;
    pthread_mutex_unlock(&proxy.lock);
    doorbell_ring(&proxy.doorbell);
}

ferry_result proxy_watch_stream(struct task *task) {
    struct job *job = malloc(sizeof *job);
    if (!job)
        return fail_system("cannot allocate a call");
    *job = (struct job){
        .task = task, .stream = task->stream, .watches = true, .word = &task->ready, .value = 1};
    ferry_result result = DEVICE_CALL(task->device, event_record, task->stream, &job->event);
    if (result != FERRY_OK) {
        free(job);
        return result;
    }
    atomic_store(&task->ready, 0);
    hand_over(job);
    return FERRY_OK;
}

void proxy_copy_and_signal(struct task *task, enum queue queue, const struct copy *copies,
                           int count, uint32_t seed, counter *word, uint32_t value) {
    struct job *job = malloc(sizeof *job + (size_t)count * sizeof *copies);
    if (!job) {
        arena_fail_here(&task->endpoint->arena, fail_system("cannot allocate a copy"));
        return;
    }
    *job = (struct job){.task = task,
                        .stream = task->device->queues[queue],
                        .word = word,
                        .value = value,
                        .seed = seed,
                        .copy_count = count};
    memcpy(job->copies, copies, (size_t)count * sizeof *copies);
    hand_over(job);
}

/* Gives whether the job has an event to wait for. Copies that were queued before a failure must
 * still be waited for. */
static bool queue_copies(struct job *job, int count) {
    const struct task *task = job->task;
    struct arena *arena = &task->endpoint->arena;
    if (arena_has_failed(arena))
        return false;
    ferry_result result = FERRY_OK;
    for (; count && result == FERRY_OK; count--) {
        struct copy copy = job->copies[job->copies_queued++];
        result = DEVICE_CALL(task->device, copy, job->stream, copy.to, copy.from, copy.bytes,
                             copy.direction);
        if (result == FERRY_OK && task->read_back)
            result = read_back_queue(task, job->stream, copy);
    }
    if (result != FERRY_OK)
        arena_fail_here(arena, result);
    result = device_record(task->device, job->stream, &job->event);
    if (result != FERRY_OK)
        arena_fail_here(arena, result);
    return result == FERRY_OK;
}

static bool begin(struct job *job) {
    return job->watches || queue_copies(job, job->task->read_back ? 0 : job->copy_count);
}

static bool has_landed(struct job *job) {
    struct arena *arena = &job->task->endpoint->arena;
    bool done = false;
    ferry_result result = DEVICE_CALL(job->task->device, event_query, job->event, &done);
    if (result != FERRY_OK)
        arena_fail_here(arena, result);
    return done || result != FERRY_OK;
}

/* For the first job of its queue, once it has landed. Copies that are read back go one at a time,
 * as they share the room for that. Gives whether another is under way. */
static bool verify_and_go_on(struct job *job) {
    const struct task *task = job->task;
    if (!task->read_back || arena_has_failed(&task->endpoint->arena))
        return false;
    if (job->copies_queued)
        read_back_verify(task, job->copies[job->copies_queued - 1], job->seed);
    if (job->copies_queued == job->copy_count)
        return false;
    task->device->ops.event_release(task->device->context, job->event);
    job->event = NULL;
    return queue_copies(job, 1);
}

static void end(struct job *job) {
    struct task *task = job->task;
    struct endpoint *endpoint = task->endpoint;
    if (!arena_has_failed(&endpoint->arena))
        arena_signal(&endpoint->arena, job->word, job->value);
    if (job->event)
        task->device->ops.event_release(task->device->context, job->event);
    free(job);
    atomic_fetch_sub(&task->jobs, 1);
    atomic_fetch_sub(&endpoint->proxy_jobs, 1);
    task_release(task);
}

/* The streams in which this sweep found unfinished work. What follows it is not asked about, which
 * also keeps the posts in order. */
struct busy_streams {
    int count;
    struct {
        const ferry_device *device;
        const void *stream;
    } at[64];
};

static bool is_behind(const struct busy_streams *busy, const struct job *job) {
    for (int i = 0; i < busy->count; i++)
        if (busy->at[i].device == job->task->device && busy->at[i].stream == job->stream)
            return true;
    return false;
}

/* Ends the jobs that have landed, and gives the link after the last one left. */
static struct job **sweep(struct job **link, bool *moved) {
    struct busy_streams busy;
    busy.count = 0;
    for (struct job *job; (job = *link);) {
        bool pointless = job->watches && arena_has_failed(&job->task->endpoint->arena);
        /* However many of the caller's streams are busy, copies keep half of the places. */
        int places = (int)COUNT_OF(busy.at) / (job->watches ? 2 : 1);
        bool skipped = is_behind(&busy, job) || busy.count >= places;
        bool landed = pointless || (!skipped && has_landed(job));
        *moved |= landed;
        if (landed && !verify_and_go_on(job)) {
            *link = job->next;
            end(job);
            continue;
        }
        if (!skipped) {
            busy.at[busy.count].device = job->task->device;
            busy.at[busy.count++].stream = job->stream;
        }
        link = &job->next;
    }
    return link;
}

static struct job *take_new_jobs(void) {
    pthread_mutex_lock(&proxy.lock);
    struct job *jobs = proxy.first_new;
    proxy.first_new = NULL;
    pthread_mutex_unlock(&proxy.lock);
    return jobs;
}

static void run(void) {
    struct job *in_flight = NULL;
    int64_t last_moved = 0;
    for (;;) {
        uint32_t epoch = doorbell_epoch(&proxy.doorbell);
        bool moved = false;
        struct job **tail = sweep(&in_flight, &moved);
        for (struct job *job = take_new_jobs(), *next; job; job = next) {
            next = job->next;
            job->next = NULL;
            moved = true;
            if (begin(job)) {
                *tail = job;
                tail = &job->next;
            } else {
                end(job);
            }
        }
        int64_t now = clock_now();
        int64_t spin = progress_spin((struct pass){.uses_device = true}, 2);
        if (moved)
            last_moved = now;
        else if (!in_flight)
            doorbell_wait(&proxy.doorbell, epoch, spin, ETERNITY);
        else if (now - last_moved >= spin)
            doorbell_wait(&proxy.doorbell, epoch, 0, now + polling_nap(now - last_moved));
        else /* so as not to keep the driver's locks from the caller */
            doorbell_wait(&proxy.doorbell, epoch, 2 * MICROSECOND, now + 2 * MICROSECOND);
    }
}

ferry_result proxy_start(void) {
    pthread_mutex_lock(&proxy.lock);
    ferry_result result = proxy.started ? FERRY_OK : thread_start("ferry-copier", run);
    proxy.started = result == FERRY_OK;
    pthread_mutex_unlock(&proxy.lock);
    return result;
}

void proxy_forget_after_fork(void) {
    proxy = (struct proxy){.lock = PTHREAD_MUTEX_INITIALIZER};
}
