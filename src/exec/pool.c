#include "exec/pool.h"

#include "base/cores.h"
#include "base/settings.h"
#include "base/thread.h"

/* Workers spin for long enough to bridge the gap between two chunks. */
#define WORKER_SPIN (500 * MICROSECOND)
/* Once work is shared, one more worker costs about as much as processing this. */
#define MIN_PART_BYTES (4 * KIB)
enum { SPINS_BEFORE_YIELD = 4096 };

enum part_state { PART_DONE, PART_OFFERED, PART_TAKEN };

static struct pool {
    /* A worker that has taken a part may read the job, which shares a line with the doorbell. */
    _Alignas(2 * CACHE_LINE) struct doorbell doorbell;
    pool_work *work;
    const void *context;
    size_t bytes, part_bytes;

    _Alignas(2 * CACHE_LINE) atomic_bool taken;
    int workers;
    atomic_int workers_running;
    /* A worker always gets the same part, and so finds the same lines in its own cache. */
    struct {
        _Alignas(2 * CACHE_LINE) _Atomic enum part_state state;
    } parts[MAX_THREADS];
} pool;

static void try_part(size_t part) {
    enum part_state offered = PART_OFFERED;
    if (!atomic_compare_exchange_strong(&pool.parts[part].state, &offered, PART_TAKEN))
        return;
    size_t begin = part * pool.part_bytes;
    pool.work(pool.context, begin, MIN(begin + pool.part_bytes, pool.bytes));
    atomic_store_explicit(&pool.parts[part].state, PART_DONE, memory_order_release);
}

static void run_worker(void) {
    size_t part = (size_t)atomic_fetch_add(&pool.workers_running, 1) + 1;
    for (;;) {
        uint32_t epoch = doorbell_epoch(&pool.doorbell);
        try_part(part);
        doorbell_wait(&pool.doorbell, epoch, cores_per_rank() > 2 ? WORKER_SPIN : 0, ETERNITY);
    }
}

static void await_part(size_t part) {
    for (unsigned spins = 0; atomic_load(&pool.parts[part].state) != PART_DONE; spins++)
        if (spins < SPINS_BEFORE_YIELD)
            cpu_relax();
        else
            sched_yield();
}

void pool_share(int threads, pool_work *work, const void *context, size_t bytes) {
    if (atomic_exchange(&pool.taken, true)) {
        work(context, 0, bytes);
        return;
    }
    /* If a worker cannot be started, the caller does its part. */
    while (pool.workers < threads - 1 && thread_start("ferry-reduce", run_worker) == FERRY_OK)
        pool.workers++;
    pool.work = work;
    pool.context = context;
    pool.bytes = bytes;
    pool.part_bytes =
        round_up(divide_up(bytes, MIN(bytes / MIN_PART_BYTES, (size_t)threads)), CACHE_LINE);
    size_t parts = divide_up(bytes, pool.part_bytes);
    for (size_t part = 1; part < parts; part++)
        atomic_store_explicit(&pool.parts[part].state, PART_OFFERED, memory_order_release);
    doorbell_ring(&pool.doorbell);
    work(context, 0, pool.part_bytes);
    /* Take over the parts of workers that are asleep or have no core. */
    for (size_t part = 1; part < parts; part++)
        if (atomic_load(&pool.parts[part].state) == PART_OFFERED)
            try_part(part);
    for (size_t part = 1; part < parts; part++)
        await_part(part);
    atomic_store_explicit(&pool.taken, false, memory_order_release);
}

void pool_forget_after_fork(void) {
    pool = (struct pool){0};
}
