#include "base/numbers.h"
#include "bench/bench.h"

#include <stdlib.h>
#include <string.h>

/* Beyond the caches. Many CPU ranks share it out. */
#define LINK_BYTES (256 * MIB)
enum { LINK_SAMPLES = 9 };

/* Each has room for what is sent and, after that, for what is received. */
struct link {
    size_t bytes;
    char *host;
    char *card;
};

static ferry_result copy_both_ways(const struct bench *bench, const struct link *link) {
    ferry_device *device = bench->device;
    if (!device) {
        memcpy(link->host + link->bytes, link->host, link->bytes);
        return FERRY_OK;
    }
    TRY(DEVICE_CALL(device, copy, bench->queues[QUEUE_UP], link->host + link->bytes, link->card,
                    link->bytes, FERRY_TO_HOST));
    TRY(DEVICE_CALL(device, copy, bench->queues[QUEUE_DOWN], link->card + link->bytes, link->host,
                    link->bytes, FERRY_TO_DEVICE));
    TRY(device_drain(device, bench->queues[QUEUE_UP], ETERNITY));
    return device_drain(device, bench->queues[QUEUE_DOWN], ETERNITY);
}

static ferry_result time_copies(const struct bench *bench, struct link *link, double *seconds) {
    if (link->host && bench->device) {
        TRY(DEVICE_CALL(bench->device, pin, link->host, 2 * link->bytes));
        TRY(DEVICE_CALL(bench->device, memory_allocate, 2 * link->bytes, (void **)&link->card));
    }
    double samples[LINK_SAMPLES];
    for (int i = 0; i < LINK_SAMPLES; i++) {
        TRY(ferry_barrier(bench->comm, NULL));
        int64_t start = clock_now();
        if (link->host)
            TRY(copy_both_ways(bench, link));
        samples[i] = (double)(clock_now() - start) / SECOND;
    }
    return bench_median(bench, samples, LINK_SAMPLES, seconds);
}

ferry_result bench_link_rate(const struct bench *bench, double *rate) {
    /* One rank drives each card: several would only get in each other's way. */
    int drivers = bench->device ? MIN(bench->cards, bench->size) : bench->size;
    struct link link = {.bytes = LINK_BYTES};
    if (!bench->device)
        link.bytes = round_up(LINK_BYTES / (size_t)drivers, 4 * KIB);
    if (bench->rank < drivers) {
        link.host = aligned_alloc(4 * KIB, 2 * link.bytes);
        if (!link.host)
            return fail_system("cannot allocate the buffers");
        memset(link.host, 1, 2 * link.bytes);
    }
    double seconds = 1;
    ferry_result result = time_copies(bench, &link, &seconds);
    *rate = (double)link.bytes * drivers / seconds;
    if (link.host && bench->device) {
        bench->device->ops.memory_free(bench->device->context, link.card);
        bench->device->ops.unpin(bench->device->context, link.host);
    }
    free(link.host);
    return result;
}
