#include "base/thread.h"

#include "base/error.h"
#include "base/numbers.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void *thread_main(void *run) {
    /* The default slack of 50 us would dwarf the shortest naps. */
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    ((void (*)(void))run)();
    return NULL;
}

ferry_result thread_start(const char *name, void (*run)(void)) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, thread_main, (void *)run);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        errno = error;
        return fail(FERRY_SYSTEM_ERROR, "cannot start the thread %s: %m", name);
    }
    pthread_setname_np(thread, name);
    pthread_detach(thread);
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

void doorbell_wait(struct doorbell *bell, uint32_t ticket, int64_t spin, int64_t deadline) {
    for (int64_t until = MIN(clock_now() + spin, deadline); clock_now() < until; cpu_relax())
        if (doorbell_ticket(bell) != ticket)
            return;
    if (clock_now() >= deadline)
        return;
    atomic_fetch_add(&bell->sleepers, 1);
    futex_sleep(&bell->rings, ticket, FUTEX_EVERYONE, deadline);
    atomic_fetch_sub(&bell->sleepers, 1);
}

void doorbell_ring(struct doorbell *bell) {
    atomic_fetch_add(&bell->rings, 1);
    if (atomic_load(&bell->sleepers))
        futex_wake(&bell->rings, FUTEX_EVERYONE);
}
