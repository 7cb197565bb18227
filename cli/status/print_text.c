#include "status/view.h"
#include "terminal.h"

#include <stdio.h>

enum { COMMAND_COLUMNS = 80 };
#define ROW "    %4s %8s  %-7s  %10s  %10s  %s\n"

static void add_size(struct text *text, uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = bytes ? (63 - __builtin_clzll(bytes)) / 10 : 0;
    text_add(text, "%.*f %s", unit > 0, (double)bytes / (double)(UINT64_C(1) << 10 * unit),
             units[unit]);
}

static void describe_activity(struct text *text, const struct rank_status *status) {
    text_add(text, "%s", status->current.whole.string);
    struct ranks peers = without_rank(status->awaited, status->rank);
    if (any_rank(status->awaited))
        text_add(text, ": %.1f s for %s", status->waited, any_rank(peers) ? "" : "its own device");
    if (any_rank(peers))
        text_add_ranks(text, &status->rank_map, peers);
    if (!status->current.name && status->last_finished.name)
        text_add(text, "last finished %s, %.1f s ago", status->last_finished.brief.string,
                 status->since_last_finished);
    if (!text->length)
        text_add(text, "none yet");
}

static const char *describe_absence(const struct comm_view *view, int rank) {
    if (has_rank(&view->elsewhere, rank))
        return "on another host";
    /* The ranks' hosts are known only after start-up. */
    return view->is_starting ? "has not come, or is on another host" : "has left or has ended";
}

static void print_rank(const struct comm_view *view, int rank) {
    const struct rank_status *status = view->ranks[rank];
    const char *state = rank_state_name(view, rank);
    char number[16], pid[16];
    snprintf(number, sizeof number, "%d", global_rank(view->rank_map, rank));
    if (!status) {
        printf(ROW, number, "-", state, "-", "-", describe_absence(view, rank));
        return;
    }
    struct text activity = {0}, sent = {0}, received = {0};
    add_size(&sent, status->bytes_sent);
    add_size(&received, status->bytes_received);
    describe_activity(&activity, status);
    snprintf(pid, sizeof pid, "%d", status->pid);
    printf(ROW, number, pid, state, sent.string, received.string, activity.string);
}

static void print_fault(const struct comm_view *view) {
    struct text ranks = {0};
    text_add_ranks(&ranks, view->rank_map, view->at_fault);
    printf("    held up by %s%s", ranks.string, view->culprit ? ": " : "");
    if (view->culprit)
        print_safely(view->culprit);
    putchar('\n');
}

static void print_comm(const struct comm_view *view) {
    struct text title = {0};
    text_add_comm(&title, view->rank_map);
    printf("  %s%s\n", title.string, view->is_starting ? ", starting" : "");
    printf(ROW, "RANK", "PID", "STATE", "SENT", "RECEIVED", "CALL");
    for (int rank = 0; rank < view->rank_map->size; rank++)
        print_rank(view, rank);
    if (view->failure) {
        fputs("    failed: ", stdout);
        print_safely(view->failure);
        putchar('\n');
    } else if (any_rank(view->at_fault)) {
        print_fault(view);
    } else if (view->is_deadlocked) {
        puts("    the ranks wait for each other");
    }
}

static void print_job(int job) {
    struct text command;
    read_command(job, &command);
    bool is_cut = command.length > COMMAND_COLUMNS;
    command.string[COMMAND_COLUMNS] = '\0';
    printf("job %d: ", job);
    print_safely(command.string);
    puts(is_cut ? "..." : "");
}

void print_status_text(const struct snapshot *snapshot) {
    if (!snapshot->count) {
        if (!snapshot->other_builds.length)
            puts("This user has no Ferry job running.");
        return;
    }
    const struct member *next = snapshot->members, *end = next + snapshot->count;
    while (next < end) {
        if (next == snapshot->members || next->job != next[-1].job)
            print_job(next->job);
        struct comm_view view;
        view_comm(&view, &next, end);
        print_comm(&view);
    }
}
