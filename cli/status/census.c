#include "status/census.h"

#include "base/build_id.h"
#include "base/numbers.h"
#include "base/process_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The writer does not pause, so a status entry is read until it stays the same, or this often. */
enum { MAX_READS = 8 };

static bool read_status_entry(int status_page, uint32_t place, struct status_entry *status_entry) {
    off_t offset = (off_t)(offsetof(struct status_page, entries) + place * sizeof *status_entry);
    unsigned char bytes[2][sizeof *status_entry];
    for (int turn = 0; turn < MAX_READS; turn++) {
        if (pread(status_page, bytes[turn % 2], sizeof *status_entry, offset) !=
            sizeof *status_entry)
            return false;
        memcpy(status_entry, bytes[turn % 2], sizeof *status_entry);
        if (turn && memcmp(bytes[0], bytes[1], sizeof *status_entry) == 0)
            break;
    }
    return status_entry->state > STATUS_FREE && status_entry->state <= STATUS_FAILED &&
           status_entry->rank_map.size <= FERRY_MAX_RANKS && status_entry->rank >= 0 &&
           status_entry->rank < status_entry->rank_map.size;
}

static ferry_result add_member(struct census *census, int pid,
                               const struct status_entry *status_entry) {
    if (census->count == census->capacity) {
        size_t capacity = MAX(2 * census->capacity, 16);
        struct member *members = realloc(census->members, capacity * sizeof *members);
        if (!members)
            return fail_system("cannot list the ranks");
        census->members = members;
        census->capacity = capacity;
    }
    struct member *member = &census->members[census->count++];
    *member = (struct member){.pid = pid,
                              .job = pid,
                              .is_stopped = process_is_stopped(pid),
                              .state = status_entry->state,
                              .rank = status_entry->rank,
                              .group_id = status_entry->group_id,
                              .elsewhere = status_entry->elsewhere,
                              .flight_record = status_entry->flight_record};
    char name[COMM_NAME_BYTES] = "";
    memcpy(name, status_entry->rank_map.name, sizeof name - 1);
    rank_map_init(&member->rank_map, status_entry->rank_map.size,
                  status_entry->rank_map.global_ranks, name);
    memcpy(member->failure, status_entry->failure, sizeof member->failure - 1);
    return FERRY_OK;
}

static ferry_result read_status_page(struct census *census, int pid, int status_page) {
    uint32_t used = 0;
    struct status_entry status_entry;
    if (pread(status_page, &used, sizeof used, offsetof(struct status_page, entries_ever_used)) !=
        sizeof used)
        return FERRY_OK;
    for (uint32_t place = 0; place < MIN(used, STATUS_ENTRIES); place++)
        if (read_status_entry(status_page, place, &status_entry))
            TRY(add_member(census, pid, &status_entry));
    return FERRY_OK;
}

static int open_status_page(struct census *census, int pid, DIR *files) {
    static const char any_build[] = "/memfd:" STATUS_PAGE_PREFIX;
    char this_build[64];
    snprintf(this_build, sizeof this_build, "%s%u (deleted)", any_build, build_id);
    bool has_other_build = false;
    for (const struct dirent *file; (file = readdir(files));) {
        char target[64] = "";
        if (readlinkat(dirfd(files), file->d_name, target, sizeof target - 1) <= 0)
            continue;
        if (strcmp(target, this_build) == 0)
            return openat(dirfd(files), file->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        has_other_build |= strncmp(target, any_build, strlen(any_build)) == 0;
    }
    if (has_other_build)
        text_add(&census->other_builds, "%s%d", census->other_builds.length ? ", " : "", pid);
    return -1;
}

/* The kernel keeps other users out. Root, whom it lets in, is shown only its own jobs too. */
static ferry_result visit(struct census *census, int pid) {
    char path[32];
    struct stat owner;
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *files = stat(path, &owner) == 0 && owner.st_uid == geteuid() ? opendir(path) : NULL;
    if (!files)
        return FERRY_OK;
    int status_page = open_status_page(census, pid, files);
    closedir(files);
    if (status_page < 0)
        return FERRY_OK;
    ferry_result result = read_status_page(census, pid, status_page);
    close(status_page);
    return result;
}

bool share_a_group(const struct member *a, const struct member *b) {
    return a == b ||
           (a->group_id && a->group_id == b->group_id && a->rank_map.size == b->rank_map.size);
}

static void join_into_jobs(struct census *census) {
    struct member *members = census->members, *end = members + census->count;
    for (struct member *a = members; a < end; a++)
        for (const struct member *b = members; b < a; b++) {
            if (a->job == b->job || !share_a_group(a, b))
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
    ORDER_BY(b->rank_map.size, a->rank_map.size);
    ORDER_BY(a->group_id, b->group_id);
    ORDER_BY(a->rank, b->rank);
    return 0;
}

ferry_result census_take(struct census *census) {
    *census = (struct census){0};
    DIR *processes = opendir("/proc");
    if (!processes)
        return fail_system("cannot read /proc");
    ferry_result result = FERRY_OK;
    uint64_t pid;
    for (const struct dirent *entry; result == FERRY_OK && (entry = readdir(processes));)
        if (parse_number(entry->d_name, &pid))
            result = visit(census, (int)pid);
    closedir(processes);
    if (!census->count)
        return result;
    join_into_jobs(census);
    qsort(census->members, census->count, sizeof *census->members, compare_members);
    return result;
}

void census_free(struct census *census) {
    free(census->members);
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
