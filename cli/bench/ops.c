#include "base/numbers.h"
#include "bench/bench.h"

#include <ctype.h>

#define OPERATION(name)                                                                            \
    static ferry_result name(const struct bench *bench, const void *send, void *recv,              \
                             size_t count, const ferry_options *options)

OPERATION(all_reduce) {
    return ferry_all_reduce(send, recv, count, bench->dtype, FERRY_SUM, bench->comm, options);
}

OPERATION(reduce) {
    return ferry_reduce(send, recv, count, bench->dtype, FERRY_SUM, 0, bench->comm, options);
}

OPERATION(reduce_scatter) {
    return ferry_reduce_scatter(send, recv, count, bench->dtype, FERRY_SUM, bench->comm, options);
}

OPERATION(broadcast) {
    return ferry_broadcast(send, recv, count, bench->dtype, 0, bench->comm, options);
}

OPERATION(all_gather) {
    return ferry_all_gather(send, recv, count, bench->dtype, bench->comm, options);
}

OPERATION(all_to_all) {
    return ferry_all_to_all(send, recv, count, bench->dtype, bench->comm, options);
}

OPERATION(gather) {
    return ferry_gather(send, recv, count, bench->dtype, 0, bench->comm, options);
}

OPERATION(scatter) {
    return ferry_scatter(send, recv, count, bench->dtype, 0, bench->comm, options);
}

OPERATION(send_recv) {
    int next = (bench->rank + 1) % bench->size;
    int previous = (bench->rank + bench->size - 1) % bench->size;
    TRY(ferry_group_start());
    TRY(ferry_send(send, count, bench->dtype, next, bench->comm, options));
    TRY(ferry_recv(recv, count, bench->dtype, previous, bench->comm, options));
    return ferry_group_end(NULL);
}

OPERATION(barrier) {
    (void)send, (void)recv, (void)count;
    return ferry_barrier(bench->comm, options);
}

static const struct bench_op ops[] = {
    {"all_reduce", all_reduce, .reduces = true, .bus_passes = 2},
    {"reduce", reduce, .reduces = true, .to_root = true},
    {"reduce_scatter", reduce_scatter, .splits = true, .reduces = true, .bus_passes = 1},
    {"broadcast", broadcast, .from_root = true},
    {"all_gather", all_gather, .gathers = true, .bus_passes = 1},
    {"all_to_all", all_to_all, .splits = true, .gathers = true, .bus_passes = 1},
    {"gather", gather, .gathers = true, .to_root = true, .bus_passes = 1},
    {"scatter", scatter, .splits = true, .from_root = true, .bus_passes = 1},
    {"send_recv", send_recv, .in_ring = true},
    {"barrier", barrier, .has_no_data = true},
};

static bool same_letters(const char *a, const char *b) {
    for (;; a++, b++) {
        a += *a == '_' || *a == '-';
        b += *b == '_' || *b == '-';
        if (tolower((unsigned char)*a) != *b || !*a)
            return !*a && !*b;
    }
}

const struct bench_op *bench_find_op(const char *name) {
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (same_letters(name, ops[i].name))
            return &ops[i];
    return NULL;
}
