#include "base/random.h"
#include "selftest/selftest.h"

#include <string.h>
#include <sys/mman.h>

#define TIMED_BYTES (64 * MIB)
enum { CHECKS = 16, TIMINGS = 3 };

const char *trial_route_name(const struct route_trial *trial) {
    return setting_choice(SETTING_ROUTE, trial->route);
}

static ferry_result time_copy(ferry_device *device, void *to, const void *from,
                              ferry_direction direction, double *best_rate) {
    void *stream;
    TRY(inspect_stream_create(device, &stream));
    for (int i = 0; i < TIMINGS; i++) {
        int64_t start = clock_now();
        TRY(inspect_copy(device, stream, to, from, TIMED_BYTES, direction));
        TRY(inspect_drain(device, stream, ETERNITY));
        double rate = (double)TIMED_BYTES * SECOND / (double)(clock_now() - start);
        *best_rate = MAX(*best_rate, rate);
    }
    inspect_stream_destroy(device, stream);
    return FERRY_OK;
}

/* Checks and times one route, in a child process. A failure ends that process, so nothing is freed
 * after one. */
ferry_result route_trial_run(int child, void *data) {
    (void)child;
    struct route_trial *trial = data;
    ferry_device *device;
    TRY(inspect_open_route(trial->driver, trial->index, trial->route, CHECKS, &device));

    char *host = mmap(NULL, 2 * TIMED_BYTES, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (host == MAP_FAILED)
        return fail_system("cannot map memory");
    char *back = host + TIMED_BYTES;
    void *card;
    random_fill(host, TIMED_BYTES, (uint64_t)clock_now());
    TRY(inspect_pin(device, host, 2 * TIMED_BYTES));
    TRY(inspect_allocate(device, TIMED_BYTES, &card));
    TRY(time_copy(device, card, host, FERRY_TO_DEVICE, &trial->down_rate));
    TRY(time_copy(device, back, card, FERRY_TO_HOST, &trial->up_rate));
    if (memcmp(host, back, TIMED_BYTES) != 0)
        return fail(FERRY_DEVICE_ERROR, "%zu MiB came back from the card changed",
                    TIMED_BYTES / MIB);
    inspect_free(device, card);
    inspect_unpin(device, host);
    ferry_device_release(device);
    return FERRY_OK;
}
