#include "base/cores.h"

#include "base/numbers.h"
#include "base/text.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static atomic_int per_rank = INT_MAX;

void cores_allowed(cpu_set_t *cores) {
    if (sched_getaffinity(0, sizeof *cores, cores) != 0)
        memset(cores, 0xff, sizeof *cores); /* more cores than the set has bits */
}

/* A container sees its own cgroup as the root. */
static int quota_in_cores(void) {
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file)
        return INT_MAX;
    char quota_text[32], period_text[32];
    uint64_t quota, period;
    bool limited = fscanf(file, "%31s %31s", quota_text, period_text) == 2 &&
                   parse_number(quota_text, &quota) && parse_number(period_text, &period) && period;
    fclose(file);
    return limited ? (int)MIN(quota / period, INT_MAX) : INT_MAX;
}

void cores_note_ranks(int ranks, int rivals) {
    cpu_set_t cores;
    cores_allowed(&cores);
    int by_affinity = CPU_COUNT(&cores) / rivals;
    int by_quota = quota_in_cores() / ranks;
    int share = MIN(by_affinity, by_quota);
    int known = atomic_load(&per_rank);
    while (share < known && !atomic_compare_exchange_weak(&per_rank, &known, share)) {
    }
}

int cores_per_rank(void) {
    return atomic_load_explicit(&per_rank, memory_order_relaxed);
}
