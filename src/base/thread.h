/* Ferry's own threads, and the ways in which threads pause. */
#pragma once

#include "ferry.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* Starts a detached thread, whose `run` must never return. The thread may use all cores of the
 * process. It blocks all signals, so that handlers run on the program's own threads. */
ferry_result thread_start(const char *name, void (*run)(void));
/* Works like thread_start, for a thread that ends. The caller must join or detach it. */
ferry_result thread_start_joinable(const char *name, void *(*run)(void *), void *context,
                                   pthread_t *thread);
/* Confines all threads from thread_start, later ones too, to `cores`. Only the first call
 * counts. */
void threads_set_affinity(const cpu_set_t *cores);
void threads_forget_after_fork(void);

#define FUTEX_EVERYONE UINT32_MAX
/* Sleeps while *word is `expected`, until `deadline` or a wake that shares one of `bits`. The word
 * may lie in shared memory. */
void futex_sleep(_Atomic uint32_t *word, uint32_t expected, uint32_t bits, int64_t deadline);
void futex_wake(_Atomic uint32_t *word, uint32_t bits);

void sleep_for(int64_t duration);
/* Returns how long to sleep between polls of something that cannot wake the thread. The nap grows
 * with the time `waited`, so it adds little delay to a short wait and little load to a long one. */
int64_t polling_nap(int64_t waited);
/* Sleeps for polling_nap(waited), and returns the time that passed. That is capped at half a
 * second, so that a process that was stopped does not count the pause toward a timeout. */
int64_t nap_and_count(int64_t waited);

static inline void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* A doorbell lets threads of one process sleep until they get work. A thread reads the epoch,
 * checks for work, and only then waits on that epoch, so that no ring is lost. */
struct doorbell {
    _Atomic uint32_t rings;
    _Atomic uint32_t sleepers;
};

static inline uint32_t doorbell_epoch(struct doorbell *doorbell) {
    return atomic_load(&doorbell->rings);
}

/* Waits until the doorbell rings after `epoch`, or until `deadline`. It spins for `spin` first. */
void doorbell_wait(struct doorbell *doorbell, uint32_t epoch, int64_t spin, int64_t deadline);
void doorbell_ring(struct doorbell *doorbell);
