#include "status/snapshot.h"

#include "base/numbers.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static ferry_result add_member(struct snapshot *snapshot, const struct rank_status *status) {
    if (snapshot->count == snapshot->capacity) {
        size_t capacity = MAX(2 * snapshot->capacity, 16);
        struct member *members = realloc(snapshot->members, capacity * sizeof *members);
        if (!members)
            return fail_system("cannot list the ranks");
        snapshot->members = members;
        snapshot->capacity = capacity;
    }
    snapshot->members[snapshot->count++] = (struct member){status->pid, *status};
    return FERRY_OK;
}

static ferry_result add_process(struct snapshot *snapshot, int pid) {
    bool is_other_build;
    int page = inspect_open_status_page(pid, &is_other_build);
    if (is_other_build)
        text_add(&snapshot->other_builds, "%s%d", snapshot->other_builds.length ? ", " : "", pid);
    if (page < 0)
        return FERRY_OK;
    ferry_result result = FERRY_OK;
    struct rank_status status;
    uint32_t cursor = 0;
    while (result == FERRY_OK && inspect_next_status(page, pid, &cursor, &status))
        result = add_member(snapshot, &status);
    close(page);
    return result;
}

bool share_a_comm(const struct rank_status *a, const struct rank_status *b) {
    return a == b ||
           (a->comm_id && a->comm_id == b->comm_id && a->rank_map.size == b->rank_map.size);
}

static void join_into_jobs(struct snapshot *snapshot) {
    struct member *members = snapshot->members, *end = members + snapshot->count;
    for (struct member *a = members; a < end; a++)
        for (const struct member *b = members; b < a; b++) {
            if (a->job == b->job || !share_a_comm(&a->status, &b->status))
                continue;
            int kept = MIN(a->job, b->job), dropped = MAX(a->job, b->job);
            for (struct member *each = members; each < end; each++)
                each->job = each->job == dropped ? kept : each->job;
        }
}

#define ORDER_BY(a, b)                                                                             \
    if ((a) != (b))                                                                                \
    return (a) < (b) ? -1 : 1

static int compare_members(const void *first, const void *second) {
    const struct member *a = first, *b = second;
    ORDER_BY(a->job, b->job);
    ORDER_BY(b->status.rank_map.size, a->status.rank_map.size);
    ORDER_BY(a->status.comm_id, b->status.comm_id);
    ORDER_BY(a->status.rank, b->status.rank);
    return 0;
}

ferry_result snapshot_take(struct snapshot *snapshot) {
    *snapshot = (struct snapshot){0};
    DIR *processes = opendir("/proc");
    if (!processes)
        return fail_system("cannot read /proc");
    ferry_result result = FERRY_OK;
    uint64_t pid;
    for (const struct dirent *entry; result == FERRY_OK && (entry = readdir(processes));)
        if (parse_number(entry->d_name, &pid))
            result = add_process(snapshot, (int)pid);
    closedir(processes);
    if (!snapshot->count)
        return result;
    join_into_jobs(snapshot);
    qsort(snapshot->members, snapshot->count, sizeof *snapshot->members, compare_members);
    return result;
}

void snapshot_free(struct snapshot *snapshot) {
    free(snapshot->members);
}

void read_command(int pid, struct text *command) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    *command = (struct text){0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    ssize_t length = read(fd, command->string, sizeof command->string - 1);
    close(fd);
    for (ssize_t i = 0; i + 1 < length; i++)
        if (!command->string[i])
            command->string[i] = ' ';
    command->length = strlen(command->string);
}
