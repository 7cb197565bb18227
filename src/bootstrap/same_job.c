#include "bootstrap/same_job.h"

#include "base/numbers.h"
#include "base/proc.h"
#include "base/settings.h"
#include "base/text.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_ANCESTORS = 16 };

struct process {
    int rank, pid;
    struct string_list command, environment;
};

/* ---- Files ---- */

/* Returns the status of the file behind a link in /proc/PID, or zeros if there is none. */
static struct stat file_of(int pid, const char *link) {
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/%s", pid, link);
    return stat(path, &file) == 0 ? file : (struct stat){0};
}

static bool is_same_file(struct stat a, struct stat b) {
    return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Compares the standard inputs only if both are regular files, as launchers give each rank its own
 * pipe or /dev/null. */
static bool read_different_files(int a, int b) {
    struct stat first = file_of(a, "fd/0"), second = file_of(b, "fd/0");
    return S_ISREG(first.st_mode) && S_ISREG(second.st_mode) && !is_same_file(first, second);
}

/* ---- The environment ---- */

static bool may_differ_by_rank(const char *entry, int rank) {
    static const char *const patterns[] = {"RANK=*", "LOCAL_RANK=*", "ROLE_RANK=*",
                                           "TORCHELASTIC_ERROR_FILE=*", "FERRY_*",
                                           /* These choose a rank's card and cores. */
                                           "CUDA_VISIBLE_DEVICES=*", "ZE_AFFINITY_MASK=*",
                                           "ONEAPI_DEVICE_SELECTOR=*", "OMP_*", "GOMP_*", "KMP_*",
                                           /* A shell sets these itself. */
                                           "_=*", "SHLVL=*", "PWD=*", "OLDPWD=*"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], entry, 0) == 0)
            return true;
    char rank_by_another_name[32];
    snprintf(rank_by_another_name, sizeof rank_by_another_name, "*_RANK=%d", rank);
    return fnmatch(rank_by_another_name, entry, 0) == 0;
}

static const char *entry_only_in(const struct process *a, const struct process *b) {
    const char *end = a->environment.bytes + a->environment.length;
    for (const char *entry = a->environment.bytes; entry < end; entry += strlen(entry) + 1)
        if (!string_list_has(b->environment, entry) && !may_differ_by_rank(entry, a->rank))
            return entry;
    return NULL;
}

/* ---- The parent ---- */

/* A child that reads the rank's output, as in `program | tee log`, does not count. */
static bool has_other_child(int parent, int child, const struct process *rank) {
    DIR *processes = opendir("/proc");
    if (!processes)
        return true;
    struct stat output = file_of(rank->pid, "fd/1");
    bool found = false;
    uint64_t pid;
    for (const struct dirent *entry; !found && (entry = readdir(processes));)
        found = parse_number(entry->d_name, &pid) && (int)pid != child &&
                proc_parent((int)pid) == parent &&
                !(S_ISFIFO(output.st_mode) && is_same_file(output, file_of((int)pid, "fd/0")));
    closedir(processes);
    return found;
}

/* Lists the rank, its wrappers, and the process that started those. A wrapper was given the rank's
 * number, or runs nothing else. */
static int list_ancestors(const struct process *rank, int pids[MAX_ANCESTORS]) {
    int count = 0;
    for (int pid = rank->pid; pid && count < MAX_ANCESTORS; pid = proc_parent(pid)) {
        pids[count++] = pid;
        if (count > 1 && !proc_began_with(pid, "RANK", rank->rank) &&
            has_other_child(pid, pids[count - 2], rank))
            break;
    }
    return count;
}

static bool share_a_launcher(const struct process *a, const struct process *b) {
    int parent = proc_parent(a->pid);
    if (parent && parent == proc_parent(b->pid))
        return true;
    int first[MAX_ANCESTORS], second[MAX_ANCESTORS];
    int first_count = list_ancestors(a, first), second_count = list_ancestors(b, second);
    for (int i = 0; i < first_count; i++)
        for (int j = 0; j < second_count; j++)
            if (first[i] == second[j])
                return true;
    return false;
}

/* ---- The comparison ---- */

static bool read_process(struct process *process) {
    return proc_read_list(process->pid, "cmdline", &process->command) &&
           proc_read_list(process->pid, "environ", &process->environment);
}

static void describe_difference(struct text *text, struct process *a, struct process *b) {
    const char *entry;
    if (!proc_is_usable() || !read_process(a) || !read_process(b))
        text_add(text, "/proc does not show how they were started");
    else if (a->command.length != b->command.length ||
             memcmp(a->command.bytes, b->command.bytes, a->command.length) != 0 ||
             !is_same_file(file_of(a->pid, "exe"), file_of(b->pid, "exe")))
        text_add(text, "their commands differ");
    else if (!is_same_file(file_of(a->pid, "cwd"), file_of(b->pid, "cwd")))
        text_add(text, "their working directories differ");
    else if (read_different_files(a->pid, b->pid))
        text_add(text, "their standard inputs are different files");
    else if ((entry = entry_only_in(a, b)) || (entry = entry_only_in(b, a)))
        text_add(text, "their environments differ in %.*s", (int)MIN(strcspn(entry, "="), 100),
                 entry);
    /* Check twice, as a launcher that ends meanwhile hands its children to another parent. */
    else if (!share_a_launcher(a, b) && !share_a_launcher(b, a))
        text_add(text, "different processes started them");
}

ferry_result check_same_job(int rank, int pid) {
    struct process root = {0, .pid = getpid()}, other = {rank, .pid = pid};
    struct text difference = {0};
    if (other.pid != root.pid)
        describe_difference(&difference, &root, &other);
    free(root.command.bytes);
    free(root.environment.bytes);
    free(other.command.bytes);
    free(other.environment.bytes);
    if (!difference.length)
        return FERRY_OK;
    return fail(FERRY_MISMATCH,
                "ranks 0 and %d may be of two jobs with the same MASTER_PORT, as %s; set %s to a "
                "value that is the same for all ranks of a job, and differs between jobs",
                rank, difference.string, setting_name(SETTING_JOB_TOKEN));
}
