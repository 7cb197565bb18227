#include "engine/crew.h"

#include "base/cores.h"
#include "base/numbers.h"
#include "base/thread.h"

/* Long enough to bridge the gap between two pieces. */
#define HELPER_SPIN (500 * MICROSECOND)
enum { SPINS_BEFORE_YIELD = 4096 };

static struct crew {
    struct doorbell doorbell;
    atomic_bool taken;
    int helpers;
    /* Whoever has claimed a part may read these. */
    crew_work *work;
    const void *context;
    size_t bytes, part_bytes, parts;
    /* Contended, so apart from the doorbell that helpers spin on. */
    _Alignas(CACHE_LINE) atomic_size_t unclaimed;
    atomic_size_t unfinished;
} crew;

static void work_on_parts(void) {
    for (size_t left = atomic_load(&crew.unclaimed); left;) {
        if (!atomic_compare_exchange_weak(&crew.unclaimed, &left, left - 1))
            continue;
        size_t begin = (crew.parts - left) * crew.part_bytes;
        crew.work(crew.context, begin, MIN(begin + crew.part_bytes, crew.bytes));
        atomic_fetch_sub(&crew.unfinished, 1);
        left = atomic_load(&crew.unclaimed);
    }
}

static void help(void) {
    for (;;) {
        uint32_t ticket = doorbell_ticket(&crew.doorbell);
        work_on_parts();
        doorbell_wait(&crew.doorbell, ticket, cores_per_rank() > 2 ? HELPER_SPIN : 0, ETERNITY);
    }
}

void crew_run(int threads, crew_work *work, const void *context, size_t bytes, size_t part_bytes) {
    if (threads < 2 || bytes < 2 * part_bytes || atomic_exchange(&crew.taken, true)) {
        work(context, 0, bytes);
        return;
    }
    /* Fewer helpers are only slower. */
    while (crew.helpers < threads - 1 && thread_start("ferry-sum", help) == FERRY_OK)
        crew.helpers++;
    crew.work = work;
    crew.context = context;
    crew.bytes = bytes;
    crew.part_bytes = part_bytes;
    crew.parts = divide_up(bytes, part_bytes);
    atomic_store(&crew.unfinished, crew.parts);
    atomic_store(&crew.unclaimed, crew.parts);
    doorbell_ring(&crew.doorbell);
    work_on_parts();
    for (unsigned spins = 0; atomic_load(&crew.unfinished); spins++)
        if (spins < SPINS_BEFORE_YIELD)
            cpu_relax();
        else
            sched_yield();
    atomic_store(&crew.taken, false);
}

void crew_forget_after_fork(void) {
    crew = (struct crew){0};
}
