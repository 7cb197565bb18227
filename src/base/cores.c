#include "base/cores.h"

#include "base/kernel_file.h"
#include "base/numbers.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_int per_rank = INT_MAX;

/* No limit is "max" or -1. */
static int32_t whole_cores(const char *quota_text, const char *period_text) {
    long long quota = strtoll(quota_text, NULL, 10), period = strtoll(period_text, NULL, 10);
    return quota > 0 && period > 0 ? (int32_t)MIN(quota / period, INT32_MAX) : INT32_MAX;
}

/* In either version of cgroups. */
static int32_t quota_of(const char *root, const char *group) {
    char quota[64], period[64];
    if (kernel_file_read(quota, sizeof quota, "%s/sys/fs/cgroup%s/cpu.max", root, group))
        return whole_cores(quota, quota + strcspn(quota, " "));
    kernel_file_read(quota, sizeof quota, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", root, group);
    kernel_file_read(period, sizeof period, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", root,
                     group);
    return whole_cores(quota, period);
}

/* A container may be told its whole path, and yet find its own cgroup at the top. */
static int32_t tightest_quota(const char *root) {
    char lines[PATH_MAX], *rest = NULL;
    int32_t tightest = quota_of(root, "");
    kernel_file_read(lines, sizeof lines, "%s/proc/self/cgroup", root);
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *group = strchr(line, '/');
        bool limits_cpu = !strncmp(line, "0::", 3) || strstr(line, ":cpu,") ||
                          strstr(line, ":cpu:") || strstr(line, ",cpu:");
        for (; limits_cpu && group && *group; *strrchr(group, '/') = '\0') {
            int32_t quota = quota_of(root, group);
            tightest = MIN(tightest, quota);
        }
    }
    return tightest;
}

void cores_survey(const char *root, struct cores *cores) {
    if (sched_getaffinity(0, sizeof cores->allowed, &cores->allowed) != 0)
        memset(&cores->allowed, 0xff, sizeof cores->allowed); /* more cores than the set has bits */
    cores->quota = tightest_quota(root);
    long cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    cores->cache_bytes = (uint32_t)MAX(cache_bytes, 0);
}

void cores_note_share(int share) {
    int known = atomic_load(&per_rank);
    while (share < known && !atomic_compare_exchange_weak(&per_rank, &known, share)) {
    }
}

int cores_per_rank(void) {
    return atomic_load_explicit(&per_rank, memory_order_relaxed);
}
