#include "base/thread.h"

#include "base/cores.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/settings.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct threads {
    pthread_mutex_t lock;
    int count;
    pthread_t started[MAX_THREADS + 1]; /* the pool, the progress thread and the proxy */
    bool has_cores;
    cpu_set_t cores;
} threads = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void apply_mask(void) {
    for (int i = 0; threads.has_cores && i < threads.count; i++)
        pthread_setaffinity_np(threads.started[i], sizeof threads.cores, &threads.cores);
}

static void register_thread(pthread_t thread) {
    pthread_mutex_lock(&threads.lock);
    if (threads.count < (int)COUNT_OF(threads.started))
        threads.started[threads.count++] = thread;
    apply_mask();
    pthread_mutex_unlock(&threads.lock);
}

void threads_set_affinity(const cpu_set_t *cores) {
    pthread_mutex_lock(&threads.lock);
    if (!threads.has_cores) {
        threads.has_cores = true;
        threads.cores = *cores;
        apply_mask();
    }
    pthread_mutex_unlock(&threads.lock);
}

void threads_forget_after_fork(void) {
    threads = (struct threads){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void *thread_main(void *run) {
    /* The default timer slack of 50 us would dwarf the shortest naps. */
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    ((void (*)(void))run)();
    return NULL;
}

/* Works like pthread_create, but the thread gets all cores of the process. It would otherwise
 * inherit its creator's mask, which may be one core. */
static int create_on_all_cores(pthread_t *thread, void *(*run)(void *), void *context) {
    cpu_set_t allowed;
    pthread_attr_t attributes;
    if (cores_of_process(&allowed) && pthread_attr_init(&attributes) == 0) {
        pthread_attr_setaffinity_np(&attributes, sizeof allowed, &allowed);
        int error = pthread_create(thread, &attributes, run, context);
        pthread_attr_destroy(&attributes);
        /* Any other error means that the mask was refused, as it is in some sandboxes. */
        if (!error || error == EAGAIN)
            return error;
    }
    return pthread_create(thread, NULL, run, context);
}

ferry_result thread_start_joinable(const char *name, void *(*run)(void *), void *context,
                                   pthread_t *thread) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = create_on_all_cores(thread, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        errno = error;
        return fail(FERRY_SYSTEM_ERROR, "cannot start the thread %s: %m", name);
    }
    pthread_setname_np(*thread, name);
    return FERRY_OK;
}

ferry_result thread_start(const char *name, void (*run)(void)) {
    pthread_t thread;
    TRY(thread_start_joinable(name, thread_main, (void *)run, &thread));
    pthread_detach(thread);
    register_thread(thread);
    return FERRY_OK;
}

void futex_sleep(_Atomic uint32_t *word, uint32_t expected, uint32_t bits, int64_t deadline) {
    struct timespec until = to_timespec(deadline);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET, expected, deadline >= ETERNITY ? NULL : &until,
            NULL, bits);
}

void futex_wake(_Atomic uint32_t *word, uint32_t bits) {
    syscall(SYS_futex, word, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, bits);
}

void sleep_for(int64_t duration) {
    struct timespec time = to_timespec(duration);
    nanosleep(&time, NULL);
}

int64_t polling_nap(int64_t waited) {
    return CLAMP(waited / 32, 20 * MICROSECOND, MILLISECOND);
}

void doorbell_wait(struct doorbell *doorbell, uint32_t epoch, int64_t spin, int64_t deadline) {
    for (int64_t until = MIN(clock_now() + spin, deadline); clock_now() < until; cpu_relax())
        if (doorbell_epoch(doorbell) != epoch)
            return;
    if (clock_now() >= deadline)
        return;
    atomic_fetch_add(&doorbell->sleepers, 1);
    futex_sleep(&doorbell->rings, epoch, FUTEX_EVERYONE, deadline);
    atomic_fetch_sub(&doorbell->sleepers, 1);
}

void doorbell_ring(struct doorbell *doorbell) {
    atomic_fetch_add(&doorbell->rings, 1);
    if (atomic_load(&doorbell->sleepers))
        futex_wake(&doorbell->rings, FUTEX_EVERYONE);
}

int64_t nap_and_count(int64_t waited) {
    int64_t began = clock_now();
    sleep_for(polling_nap(waited));
    return MIN(clock_now() - began, SECOND / 2);
}
