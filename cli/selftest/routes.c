#include "base/random.h"
#include "device/proof.h"
#include "selftest/selftest.h"

#include <string.h>
#include <sys/mman.h>

#define TIMED_BYTES (64 * MIB)
enum { MORE_PROOFS = 15, TIMINGS = 3 };

static ferry_result time_copy(ferry_device *device, struct copy copy, double *best_rate) {
    void *queue = device->queues[copy.direction == FERRY_TO_HOST ? QUEUE_UP : QUEUE_DOWN];
    for (int i = 0; i < TIMINGS; i++) {
        int64_t start = clock_now();
        TRY(DEVICE_CALL(device, copy, queue, copy.to, copy.from, copy.bytes, copy.direction));
        TRY(device_drain(device, queue, ETERNITY));
        double rate = (double)copy.bytes * SECOND / (double)(clock_now() - start);
        *best_rate = MAX(*best_rate, rate);
    }
    return FERRY_OK;
}

/* A failure ends the process, which is why it frees nothing. */
ferry_result route_trial_run(int child, void *data) {
    (void)child;
    struct route_trial *trial = data;
    ferry_device *device;
    TRY(route_try(trial->kind, trial->index, trial->route, &device));
    for (int i = 0; i < MORE_PROOFS; i++)
        TRY(prove((struct proof){.device = device, .allocator = device}));

    char *host = mmap(NULL, 2 * TIMED_BYTES, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (host == MAP_FAILED)
        return fail_system("cannot map memory");
    char *back = host + TIMED_BYTES;
    void *card;
    random_fill(host, TIMED_BYTES, (uint64_t)clock_now());
    TRY(DEVICE_CALL(device, pin, host, 2 * TIMED_BYTES));
    TRY(DEVICE_CALL(device, memory_allocate, TIMED_BYTES, &card));
    TRY(time_copy(device, (struct copy){card, host, TIMED_BYTES, FERRY_TO_DEVICE},
                  &trial->down_rate));
    TRY(time_copy(device, (struct copy){back, card, TIMED_BYTES, FERRY_TO_HOST}, &trial->up_rate));
    if (memcmp(host, back, TIMED_BYTES) != 0)
        return fail(FERRY_DEVICE_ERROR, "%zu MiB came back from the card changed",
                    TIMED_BYTES / MIB);
    device->ops.memory_free(device->context, card);
    device->ops.unpin(device->context, host);
    ferry_device_release(device);
    return FERRY_OK;
}
