#include "base/cores.h"

#include "base/kernel_file.h"
#include "base/numbers.h"
#include "base/proc.h"
#include "base/text.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_bool has_warned;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int comms_by_share[CPU_SETSIZE + 1];
static atomic_int least_share = INT_MAX;

/* ---- Affinity ---- */

static void add_thread_masks(cpu_set_t *allowed) {
    DIR *threads = proc_is_usable() ? opendir("/proc/self/task") : NULL;
    if (!threads)
        return;
    for (const struct dirent *entry; (entry = readdir(threads));) {
        uint64_t id;
        cpu_set_t mask;
        if (parse_number(entry->d_name, &id) && !sched_getaffinity((pid_t)id, sizeof mask, &mask))
            CPU_OR(allowed, allowed, &mask);
    }
    closedir(threads);
}

/* Returns NULL unless the function is GNU OpenMP's. LLVM's and Intel's runtimes start up at their
 * first call, and may then pin the thread that made it. */
static void *gnu_openmp_function(const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    void *llvm_only = function ? dlsym(RTLD_DEFAULT, "__kmpc_fork_call") : NULL;
    Dl_info found, llvm;
    if (llvm_only && dladdr(function, &found) && dladdr(llvm_only, &llvm) &&
        found.dli_fbase == llvm.dli_fbase)
        return NULL;
    return function;
}

/* GNU OpenMP pins the main thread to the first of its places as it loads, long before it starts
 * workers on the others. All places lie within the mask that the process had until then. They count
 * only while the main thread is on the first, as otherwise the program has chosen its own cores. */
static void add_openmp_places(cpu_set_t *allowed) {
    int (*count_cores)(int) = (int (*)(int))gnu_openmp_function("omp_get_place_num_procs");
    void (*list_cores)(int, int *) =
        count_cores ? (void (*)(int, int *))gnu_openmp_function("omp_get_place_proc_ids") : NULL;
    cpu_set_t main_thread;
    if (!list_cores || sched_getaffinity(getpid(), sizeof main_thread, &main_thread) != 0)
        return;
    for (int place = 0, count; (count = count_cores(place)) > 0 && count <= CPU_SETSIZE; place++) {
        int ids[CPU_SETSIZE];
        cpu_set_t mask;
        CPU_ZERO(&mask);
        list_cores(place, ids);
        for (int i = 0; i < count; i++)
            CPU_SET(ids[i], &mask);
        if (place == 0 && !CPU_EQUAL(&mask, &main_thread))
            return;
        CPU_OR(allowed, allowed, &mask);
    }
}

bool cores_of_process(cpu_set_t *allowed) {
    if (sched_getaffinity(0, sizeof *allowed, allowed) != 0)
        return false;
    add_thread_masks(allowed);
    add_openmp_places(allowed);
    return true;
}

/* ---- Quotas ---- */

/* Converts a cgroup's quota and period to whole cores. A quota of "max" or -1 means no limit. */
static int32_t whole_cores(const char *quota_text, const char *period_text) {
    long long quota = strtoll(quota_text, NULL, 10), period = strtoll(period_text, NULL, 10);
    return quota > 0 && period > 0 ? (int32_t)MIN(quota / period, INT32_MAX) : INT32_MAX;
}

/* Returns the quota of one cgroup, in cgroups v2 or v1. */
static int32_t quota_of(const char *root, const char *group) {
    char quota[64], period[64];
    if (kernel_file_read(quota, sizeof quota, "%s/sys/fs/cgroup%s/cpu.max", root, group))
        return whole_cores(quota, quota + strcspn(quota, " "));
    kernel_file_read(quota, sizeof quota, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", root, group);
    kernel_file_read(period, sizeof period, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", root,
                     group);
    return whole_cores(quota, period);
}

/* Returns the least quota of the process's cgroup and its ancestors. The root counts too, as a
 * container may see its full cgroup path and yet have its own cgroup mounted at the root. */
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

/* ---- The survey ---- */

void cores_survey(const char *root, struct cores *cores) {
    if (!cores_of_process(&cores->allowed))
        memset(&cores->allowed, 0xff, sizeof cores->allowed); /* more cores than the set has bits */
    cores->quota = tightest_quota(root);
    long cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    cores->cache_bytes = (uint32_t)MAX(cache_bytes, 0);
}

void cores_warn_if_alone(const struct cores *cores) {
    if (CPU_COUNT(&cores->allowed) != 1 || atomic_exchange(&has_warned, true))
        return;
    long on_machine = sysconf(_SC_NPROCESSORS_CONF);
    if (on_machine > 1)
        log_line("warning: process %d may use only 1 of this machine's %ld cores, so Ferry's "
                 "threads take turns with the program's; check taskset, OMP_PROC_BIND and the "
                 "launcher's binding",
                 getpid(), on_machine);
}

/* ---- Shares ---- */

static void count_share(int share, int change) {
    pthread_mutex_lock(&lock);
    comms_by_share[CLAMP(share, 0, CPU_SETSIZE)] += change;
    int least = 0;
    while (least <= CPU_SETSIZE && comms_by_share[least] <= 0)
        least++;
    atomic_store(&least_share, least <= CPU_SETSIZE ? least : INT_MAX);
    pthread_mutex_unlock(&lock);
}

void cores_add_share(int share) {
    count_share(share, 1);
}

void cores_remove_share(int share) {
    count_share(share, -1);
}

int cores_per_rank(void) {
    return atomic_load_explicit(&least_share, memory_order_relaxed);
}

void cores_forget_after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    memset(comms_by_share, 0, sizeof comms_by_share);
    atomic_store(&least_share, INT_MAX);
    atomic_store(&has_warned, false);
}
