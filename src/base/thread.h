/* Ferry's own threads, and the ways in which threads pause. */
#pragma once

#include "ferry.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* Detached, with all signals blocked, so that handlers run on the program's own threads. `run` must
 * never return. */
ferry_result thread_start(const char *name, void (*run)(void));
/* The same for a thread that ends, and must be joined. */
ferry_result thread_start_joinable(const char *name, void *(*run)(void *), void *context,
                                   pthread_t *thread);
/* For all the detached ones, later ones too. The first call decides. */
void threads_keep_to(const cpu_set_t *cores);
void threads_forget_after_fork(void);

#define FUTEX_EVERYONE UINT32_MAX
/* Sleeps while *word is `expected`, until `deadline` or a wake that shares one of `bits`. The word
 * may lie in shared memory. */
void futex_sleep(_Atomic uint32_t *word, uint32_t expected, uint32_t bits, int64_t deadline);
void futex_wake(_Atomic uint32_t *word, uint32_t bits);

void sleep_for(int64_t duration);
/* How long to sleep between looks at something that cannot wake us, after waiting so long for it:
 * the added delay stays a small share of the wait, and a long wait costs little. */
int64_t polling_nap(int64_t waited);
/* Takes such a nap, and gives its length less the time in which the process was stopped. */
int64_t nap_and_count(int64_t waited);

static inline void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Where threads of one process sleep until they are given work. A sleeper takes a ticket, looks
 * for work, and only then sleeps, so that no ring is lost. */
struct doorbell {
    _Atomic uint32_t rings;
    _Atomic uint32_t sleepers;
};

static inline uint32_t doorbell_epoch(struct doorbell *doorbell) {
    return atomic_load(&doorbell->rings);
}

/* Spins for `spin`, and then sleeps until a ring or the deadline. */
void doorbell_wait(struct doorbell *doorbell, uint32_t epoch, int64_t spin, int64_t deadline);
void doorbell_ring(struct doorbell *doorbell);
