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

/* The writer does not pause, so a notice is read until it stays the same, or this often. */
enum { MOST_READS = 8 };

static bool read_notice(int board, uint32_t place, struct notice *notice) {
    off_t offset = (off_t)(offsetof(struct board, notices) + place * sizeof *notice);
    unsigned char bytes[2][sizeof *notice];
    for (int turn = 0; turn < MOST_READS; turn++) {
        if (pread(board, bytes[turn % 2], sizeof *notice, offset) != sizeof *notice)
            return false;
        memcpy(notice, bytes[turn % 2], sizeof *notice);
        if (turn && memcmp(bytes[0], bytes[1], sizeof *notice) == 0)
            break;
    }
    return notice->state > NOTICE_FREE && notice->state <= NOTICE_FAILED &&
           notice->group.size <= FERRY_MAX_RANKS && notice->rank >= 0 &&
           notice->rank < notice->group.size;
}

static ferry_result add_member(struct census *census, int pid, const struct notice *notice) {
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
                              .state = notice->state,
                              .rank = notice->rank,
                              .group_id = notice->group_id,
                              .elsewhere = notice->elsewhere,
                              .journal = notice->journal};
    char name[GROUP_NAME_BYTES] = "";
    memcpy(name, notice->group.name, sizeof name - 1);
    group_init(&member->group, notice->group.size, notice->group.job_ranks, name);
    memcpy(member->failure, notice->failure, sizeof member->failure - 1);
    return FERRY_OK;
}

static ferry_result read_board(struct census *census, int pid, int board) {
    uint32_t used = 0;
    struct notice notice;
    if (pread(board, &used, sizeof used, offsetof(struct board, notices_ever_used)) != sizeof used)
        return FERRY_OK;
    for (uint32_t place = 0; place < MIN(used, BOARD_NOTICES); place++)
        if (read_notice(board, place, &notice))
            TRY(add_member(census, pid, &notice));
    return FERRY_OK;
}

static int open_board(struct census *census, int pid, DIR *files) {
    static const char any_build[] = "/memfd:" BOARD_PREFIX;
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
    int board = open_board(census, pid, files);
    closedir(files);
    if (board < 0)
        return FERRY_OK;
    ferry_result result = read_board(census, pid, board);
    close(board);
    return result;
}

bool share_a_group(const struct member *a, const struct member *b) {
    return a == b || (a->group_id && a->group_id == b->group_id && a->group.size == b->group.size);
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
    ORDER_BY(b->group.size, a->group.size);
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
