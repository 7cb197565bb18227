/* Reads other processes' status pages, for `ferry status`. */
#include "base/build_id.h"
#include "base/process_state.h"
#include "device/device.h"
#include "diag/blame.h"
#include "diag/status_page.h"
#include "inspect/inspect.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The writer does not pause, so an entry is read until it stays the same, or this many times. */
enum { MAX_READS = 8 };

static int find_status_page(DIR *files, bool *is_other_build) {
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
    *is_other_build = has_other_build;
    return -1;
}

/* The kernel lets root read every process, so this checks the owner too. */
int inspect_open_status_page(int pid, bool *is_other_build) {
    char path[32];
    struct stat owner;
    *is_other_build = false;
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *files = stat(path, &owner) == 0 && owner.st_uid == geteuid() ? opendir(path) : NULL;
    if (!files)
        return -1;
    int page = find_status_page(files, is_other_build);
    closedir(files);
    return page;
}

static bool read_entry(int page, uint32_t index, struct status_entry *entry) {
    off_t offset = (off_t)(offsetof(struct status_page, entries) + index * sizeof *entry);
    unsigned char bytes[sizeof *entry];
    for (int reads = 0; reads < MAX_READS; reads++) {
        if (pread(page, bytes, sizeof bytes, offset) != sizeof bytes)
            return false;
        if (reads && memcmp(bytes, (const unsigned char *)entry, sizeof bytes) == 0)
            break;
        memcpy(entry, bytes, sizeof bytes);
    }
    return entry->state > STATUS_FREE && entry->state <= STATUS_FAILED &&
           entry->rank_map.size <= FERRY_MAX_RANKS && entry->rank >= 0 &&
           entry->rank < entry->rank_map.size;
}

static const struct op_record *oldest_unfinished(const struct flight_record *record) {
    for (uint64_t age = RECORDED_OPS; age > 0; age--) {
        const struct op_record *op = &record->calls[(record->totals.begun - age) % RECORDED_OPS];
        if (op->outcome == OUTCOME_UNFINISHED)
            return op;
    }
    return NULL;
}

static void describe_op(struct op_status *status, const struct rank_map *rank_map,
                        const struct op_record *op) {
    status->name = kind_name(op->what.kind);
    status->is_collective = is_collective(op);
    status->number = op->number;
    text_add_op(&status->brief, rank_map, op);
    text_add_whole_op(&status->whole, rank_map, op);
}

static void describe_activity(struct rank_status *status, const struct flight_record *record) {
    const struct op_record *current = oldest_unfinished(record);
    if (!status->is_stopped && !status->has_failed)
        status->awaited = flight_record_awaited(record, status->rank_map.size);
    if (any_rank(status->awaited)) {
        current = &record->stall.call;
        status->waited = (double)record->stall.waited / SECOND;
    }
    if (current)
        describe_op(&status->current, &status->rank_map, current);
    if (record->last_finished.outcome != OUTCOME_NO_CALL)
        describe_op(&status->last_finished, &status->rank_map, &record->last_finished);
    status->since_last_finished = ((double)clock_now() - (double)record->totals.ended_at) / SECOND;
    status->has_ops_in_flight = record->totals.begun != record->totals.ended;
    status->ops_ended = record->totals.ended;
    status->bytes_sent = record->totals.bytes_sent;
    status->bytes_received = record->totals.bytes_received;
}

static void describe_rank(struct rank_status *status, int pid, struct status_entry *entry) {
    memset(status, 0, sizeof *status);
    status->pid = pid;
    status->rank = entry->rank;
    status->comm_id = entry->group_id;
    status->elsewhere = entry->elsewhere;
    status->capabilities = entry->capabilities;
    status->is_stopped = process_is_stopped(pid);
    status->is_starting = entry->state == STATUS_STARTING;
    status->has_failed = entry->state == STATUS_FAILED;
    memcpy(status->failure, entry->failure, sizeof status->failure - 1);
    struct rank_map *map = &entry->rank_map;
    map->name[sizeof map->name - 1] = '\0';
    rank_map_init(&status->rank_map, map->size, map->global_ranks, map->name);
    describe_activity(status, &entry->flight_record);
    const struct remote_fault *fault = &entry->remote_fault;
    status->has_followed_wait = any_rank(status->awaited) && fault->found_at > clock_now() - SECOND;
    status->at_fault = ranks_and(fault->at_fault, all_ranks(status->rank_map.size));
    snprintf(status->culprit, sizeof status->culprit, "%.*s", (int)sizeof fault->text - 1,
             fault->text);
}

bool inspect_next_status(int page, int pid, uint32_t *cursor, struct rank_status *status) {
    uint32_t used;
    struct status_entry entry;
    if (pread(page, &used, sizeof used, offsetof(struct status_page, entries_ever_used)) !=
        sizeof used)
        return false;
    while (*cursor < MIN(used, STATUS_ENTRIES))
        if (read_entry(page, (*cursor)++, &entry)) {
            describe_rank(status, pid, &entry);
            return true;
        }
    return false;
}

struct ranks inspect_ranks_at_fault(const struct ranks awaited[], struct ranks ranks) {
    return ranks_at_fault(awaited, ranks);
}

const char *inspect_capability_name(unsigned capability) {
    return capability == CAPABILITY_STREAM_ORDER ? "stream_order"
           : capability == CAPABILITY_KERNELS    ? "kernels"
                                                 : NULL;
}
