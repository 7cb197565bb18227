#include "base/numbers.h"
#include "bench/bench.h"

#include <stdlib.h>
#include <string.h>

/* Larger than the caches. CPU ranks divide it among themselves. */
#define LINK_BYTES (256 * MIB)
enum { LINK_SAMPLES = 9 };

enum ways { UP = 1, DOWN = 2, BOTH_WAYS = UP | DOWN };

/* Each buffer has room for what is sent and, after that, for what is received. */
struct link {
    int drivers;
    size_t bytes;
    char *host;
    char *card;
};

static ferry_result copy(const struct bench *bench, const struct link *link, enum ways ways) {
    ferry_device *device = bench->device;
    if (!device) {
        memcpy(link->host + link->bytes, link->host, link->bytes);
        return FERRY_OK;
    }
    if (ways & UP)
        TRY(inspect_copy(device, bench->streams[STREAM_UP], link->host + link->bytes, link->card,
                         link->bytes, FERRY_TO_HOST));
    if (ways & DOWN)
        TRY(inspect_copy(device, bench->streams[STREAM_DOWN], link->card + link->bytes, link->host,
                         link->bytes, FERRY_TO_DEVICE));
    TRY(inspect_drain(device, bench->streams[STREAM_UP], ETERNITY));
    return inspect_drain(device, bench->streams[STREAM_DOWN], ETERNITY);
}

static ferry_result measure_rate(const struct bench *bench, const struct link *link, enum ways ways,
                                 double *rate) {
    double samples[LINK_SAMPLES], seconds;
    for (int i = 0; i < LINK_SAMPLES; i++) {
        TRY(ferry_barrier(bench->comm, NULL));
        int64_t start = clock_now();
        if (link->host)
            TRY(copy(bench, link, ways));
        samples[i] = (double)(clock_now() - start) / SECOND;
    }
    TRY(bench_median(bench, samples, LINK_SAMPLES, &seconds));
    *rate = (double)link->bytes * link->drivers / seconds;
    return FERRY_OK;
}

static ferry_result measure_rates(const struct bench *bench, struct link *link,
                                  struct link_rates *rates) {
    if (link->host && bench->device) {
        TRY(inspect_pin(bench->device, link->host, 2 * link->bytes));
        TRY(inspect_allocate(bench->device, 2 * link->bytes, (void **)&link->card));
    }
    TRY(measure_rate(bench, link, BOTH_WAYS, &rates->two_way));
    if (!bench->device)
        return FERRY_OK;
    TRY(measure_rate(bench, link, UP, &rates->up));
    return measure_rate(bench, link, DOWN, &rates->down);
}

ferry_result bench_link_rates(const struct bench *bench, struct link_rates *rates) {
    *rates = (struct link_rates){0};
    /* One rank drives each card: several would only get in each other's way. */
    struct link link = {.drivers = bench->device ? bench->cards : bench->size, .bytes = LINK_BYTES};
    if (!bench->device)
        link.bytes = round_up(LINK_BYTES / (size_t)link.drivers, 4 * KIB);
    if (bench->rank < link.drivers) {
        link.host = aligned_alloc(4 * KIB, 2 * link.bytes);
        if (!link.host)
            return fail_system("cannot allocate the buffers");
        memset(link.host, 1, 2 * link.bytes);
    }
    ferry_result result = measure_rates(bench, &link, rates);
    if (result != FERRY_OK && bench->device)
        return result; // NOLINT(clang-analyzer-unix.Malloc): a copy may still use the buffers
    if (link.host && bench->device) {
        inspect_free(bench->device, link.card);
        inspect_unpin(bench->device, link.host);
    }
    free(link.host);
    return result;
}
