/* The proxy executor, for host order. The proxy is the one thread of Ferry's that calls drivers. It
 * is given only copies that can run at once, and signals a counter when they have completed. So the
 * device never waits for another rank, and a driver that blocks holds up no reduction. */
#include "exec/proxy.h"

#include "base/thread.h"
#include "exec/resolve.h"
#include "exec/scalar.h"
#include "exec/verify.h"
#include "shm/doorbell.h"
#include "wait/backoff.h"

/* One chunk's copies and their signal, a call, or a watch for the caller's stream to reach the op.
 */
struct job {
    struct job *next;
    struct run *run;
    void (*call)(struct run *run);
    void *stream;
    void *event;
    counter *word; /* NULL unless it has copies */
    uint32_t value;
    int64_t chunk;
    int copy_count, copies_queued;
    struct copy copies[];
};

static struct proxy {
    pthread_mutex_t lock;
    atomic_bool started;
    atomic_int runs;
    struct job *first_new, *last_new;
    struct doorbell doorbell;
    TAILQ_HEAD(, run) collectives; /* in flight, oldest first */
} proxy = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .collectives = TAILQ_HEAD_INITIALIZER(proxy.collectives)};

/* ---- The thread ---- */

/* Queues the job's next copies, and returns whether it then has an event to wait for. Copies that
 * were queued before a failure must still be waited for. */
static bool queue_copies(struct job *job, int count) {
    const struct run *run = job->run;
    struct arena *arena = run->context->arena;
    if (arena_has_failed(arena))
        return false;
    ferry_result result = FERRY_OK;
    for (; count && result == FERRY_OK; count--) {
        struct copy copy = job->copies[job->copies_queued++];
        result = DEVICE_CALL(run->device.via, copy, job->stream, copy.to, copy.from, copy.bytes,
                             copy.direction);
        if (result == FERRY_OK && run->device.read_back)
            result = read_back_queue(run, job->stream, copy);
    }
    if (result != FERRY_OK)
        arena_fail_here(arena, result);
    result = device_record(run->device.via, job->stream, &job->event);
    if (result != FERRY_OK)
        arena_fail_here(arena, result);
    return result == FERRY_OK;
}

/* Returns whether the job has an event to wait for. */
static bool begin(struct job *job) {
    if (job->call) {
        job->call(job->run);
        return false;
    }
    return !job->word || queue_copies(job, job->run->device.read_back ? 0 : job->copy_count);
}

static bool has_completed(struct job *job) {
    struct arena *arena = job->run->context->arena;
    bool done = false;
    ferry_result result = DEVICE_CALL(job->run->device.via, event_query, job->event, &done);
    if (result != FERRY_OK)
        arena_fail_here(arena, result);
    return done || result != FERRY_OK;
}

/* Verifies the copy that has just completed, and returns whether it has queued another. Copies that
 * are read back go one at a time, as they share the room for that. */
static bool verify_and_go_on(struct job *job) {
    const struct run *run = job->run;
    if (!run->device.read_back || arena_has_failed(run->context->arena))
        return false;
    if (job->copies_queued)
        read_back_verify(run, job->chunk, job->copies[job->copies_queued - 1]);
    if (job->copies_queued == job->copy_count)
        return false;
    run->device.via->ops.event_release(run->device.via->context, job->event);
    job->event = NULL;
    return queue_copies(job, 1);
}

static void end(struct job *job) {
    struct run *run = job->run;
    struct exec_context *context = run->context;
    ferry_device *device = run->device.via;
    bool has_failed = arena_has_failed(context->arena);
    if (job->word && !has_failed)
        atomic_store(job->word, job->value);
    else if (!has_failed)
        atomic_store(&run->awaits_stream, false);
    atomic_fetch_sub(&run->device.proxy_jobs, 1);
    arena_ring(context->arena);
    if (job->event)
        device->ops.event_release(device->context, job->event);
    free(job);
    run_release(run);
    /* This comes last, as the communicator may close once it has no jobs. */
    atomic_fetch_sub(&context->proxy_jobs, 1);
}

/* The streams in which this sweep has found unfinished work. Later jobs in them are not queried,
 * which also keeps the signals in order. */
struct busy_streams {
    int count;
    struct {
        const ferry_device *device;
        const void *stream;
    } at[64];
};

static bool is_behind(const struct busy_streams *busy, const struct job *job) {
    for (int i = 0; i < busy->count; i++)
        if (busy->at[i].device == job->run->device.via && busy->at[i].stream == job->stream)
            return true;
    return false;
}

/* Ends the jobs that have completed, and returns the link after the last one that is left. */
static struct job **sweep(struct job **link, bool *moved) {
    struct busy_streams busy;
    busy.count = 0;
    for (struct job *job; (job = *link);) {
        bool is_obsolete = !job->word && arena_has_failed(job->run->context->arena);
        /* However many of the caller's streams are busy, copies keep half of the places. */
        int places = (int)COUNT_OF(busy.at) / (job->word ? 1 : 2);
        bool skipped = is_behind(&busy, job) || busy.count >= places;
        bool completed = is_obsolete || (!skipped && has_completed(job));
        *moved |= completed;
        if (completed && !verify_and_go_on(job)) {
            *link = job->next;
            end(job);
            continue;
        }
        if (!skipped) {
            busy.at[busy.count].device = job->run->device.via;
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

static void run_proxy(void) {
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
        int64_t spin = backoff_spin((struct poll_result){.uses_device = true}, 2);
        if (moved)
            last_moved = now;
        else if (!in_flight)
            doorbell_wait(&proxy.doorbell, epoch, spin, ETERNITY);
        else if (now - last_moved >= spin)
            doorbell_wait(&proxy.doorbell, epoch, 0, now + polling_nap(now - last_moved));
        else /* pause, or the queries would keep the driver's locks from the caller */
            doorbell_wait(&proxy.doorbell, epoch, 2 * MICROSECOND, now + 2 * MICROSECOND);
    }
}

static ferry_result start_thread(void) {
    if (atomic_load(&proxy.started))
        return FERRY_OK;
    pthread_mutex_lock(&proxy.lock);
    ferry_result result = proxy.started ? FERRY_OK : thread_start("ferry-proxy", run_proxy);
    proxy.started = result == FERRY_OK;
    pthread_mutex_unlock(&proxy.lock);
    return result;
}

void proxy_forget_after_fork(void) {
    proxy = (struct proxy){.lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&proxy.collectives);
}

/* ---- The executor ---- */

static void hand_over(struct job *job) {
    run_retain(job->run);
    atomic_fetch_add(&job->run->device.proxy_jobs, 1);
    atomic_fetch_add(&job->run->context->proxy_jobs, 1);
    pthread_mutex_lock(&proxy.lock);
    *(proxy.first_new ? &proxy.last_new->next : &proxy.first_new) = job;
    proxy.last_new = job;
    pthread_mutex_unlock(&proxy.lock);
    doorbell_ring(&proxy.doorbell);
}

ferry_result proxy_prepare(struct run *run) {
    TRY(start_thread());
    struct job *job = malloc(sizeof *job);
    if (!job)
        return fail_system("cannot allocate a call");
    *job = (struct job){.run = run, .stream = run->op.stream};
    ferry_result result = DEVICE_CALL(run->device.via, event_record, job->stream, &job->event);
    if (result != FERRY_OK) {
        free(job);
        return result;
    }
    atomic_store(&run->awaits_stream, true);
    atomic_fetch_add(&proxy.runs, 1);
    if (kind_is_collective(run->op.plan.descriptor.kind)) {
        pthread_mutex_lock(&proxy.lock);
        TAILQ_INSERT_TAIL(&proxy.collectives, run, device.listed);
        pthread_mutex_unlock(&proxy.lock);
    }
    hand_over(job);
    return FERRY_OK;
}

/* The steps are copies, and then one signal. */
static void proxy_start(struct run *run, const struct steps *steps) {
    const struct step *signal = &steps->at[steps->count - 1];
    struct job *job = malloc(sizeof *job + (size_t)steps->count * sizeof *job->copies);
    if (!job) {
        arena_fail_here(run->context->arena, fail_system("cannot allocate a copy"));
        return;
    }
    *job = (struct job){.run = run,
                        .stream = run->device.via->queues[queue_of(steps->stage)],
                        .word = resolve_counter(run, signal),
                        .value = channel_word(run->channel, signal->value),
                        .chunk = steps->number};
    for (const struct step *step = steps->at; step < signal; step++) {
        job->copies[job->copy_count] = resolve_copy(run, step);
        job->copy_count += job->copies[job->copy_count].bytes != 0;
    }
    hand_over(job);
}

bool proxy_test(struct run *run) {
    return !atomic_load(&run->device.proxy_jobs);
}

void proxy_finish(struct run *run) {
    if (is_collective(&run->record)) {
        pthread_mutex_lock(&proxy.lock);
        TAILQ_REMOVE(&proxy.collectives, run, device.listed);
        pthread_mutex_unlock(&proxy.lock);
    }
    atomic_fetch_sub(&proxy.runs, 1);
}

/* The queue holds only copies that can run at once, so the proxy does not wait long. */
static void copy_scalar(struct run *run) {
    void *queue = run->device.via->queues[QUEUE_UP];
    ferry_result result = scalar_queue_copy(run, queue);
    if (result == FERRY_OK)
        result = device_drain(run->device.via, queue, DEVICE_GRACE);
    if (result == FERRY_OK)
        atomic_store(&scalar_slot_of(run)->has_landed, true);
    else
        arena_fail_here(run->context->arena, result);
}

static bool proxy_fetch_scalar(struct run *run) {
    if (!run->device.is_handed_over)
        proxy_call(run, copy_scalar);
    run->device.is_handed_over = true;
    return scalar_take(run);
}

const struct executor proxy_executor = {proxy_prepare, .start = proxy_start, .test = proxy_test,
                                        .finish = proxy_finish, .fetch_scalar = proxy_fetch_scalar};

bool proxy_has_work(void) {
    return atomic_load(&proxy.runs) > 0;
}

void proxy_call(struct run *run, void (*function)(struct run *run)) {
    struct job *job = malloc(sizeof *job);
    if (!job) {
        arena_fail_here(run->context->arena, fail_system("cannot allocate a launch"));
        return;
    }
    *job = (struct job){.run = run, .call = function};
    hand_over(job);
}

bool proxy_has_earlier_collective(const struct run *run) {
    pthread_mutex_lock(&proxy.lock);
    const struct run *earlier = TAILQ_FIRST(&proxy.collectives);
    while (earlier != run &&
           !(pthread_equal(earlier->device.submitter, run->device.submitter) &&
             arena_global_rank(earlier->context->arena) == arena_global_rank(run->context->arena)))
        earlier = TAILQ_NEXT(earlier, device.listed);
    pthread_mutex_unlock(&proxy.lock);
    return earlier != run;
}
