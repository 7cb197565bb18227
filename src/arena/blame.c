#include "arena/blame.h"

#include "arena/life.h"
#include "base/process_state.h"
#include "base/ranks.h"
#include "base/shared_words.h"

#include <stdio.h>
#include <string.h>

uint64_t ranks_at_fault(const uint64_t awaited[], uint64_t ranks) {
    uint64_t at_fault = 0;
    for (uint64_t seen = ranks; ranks;) {
        int rank = take_lowest_rank(&ranks);
        if (!(awaited[rank] & ~rank_bit(rank)))
            at_fault |= rank_bit(rank);
        ranks |= awaited[rank] & ~seen;
        seen |= awaited[rank];
    }
    return at_fault;
}

void blame_add_aside(struct text *text, const struct arena *arena, int rank, const char *lead) {
    struct aside aside;
    load_words(&aside, &arena->blocks[rank].aside, sizeof aside);
    if (aside.good_until > clock_now())
        text_add(text, "%s%.*s", lead, (int)sizeof aside.words, aside.words);
}

/* ---- A wait ---- */

struct scene {
    const struct arena *arena;
    uint64_t awaited[FERRY_MAX_RANKS];
    uint64_t stopped;
};

static void look_at_ranks(struct scene *scene) {
    const struct arena *arena = scene->arena;
    for (int rank = 0; rank < arena->size; rank++) {
        struct journal journal;
        journal_read(&arena->blocks[rank].journal, &journal);
        scene->awaited[rank] = journal_awaited(&journal, arena->size);
        if (rank != arena->rank && process_is_stopped(life_pid(arena->fd, rank))) {
            scene->stopped |= rank_bit(rank);
            scene->awaited[rank] = 0;
        }
    }
}

static int most_telling(const struct scene *scene, uint64_t ranks) {
    return lowest_rank(ranks & scene->stopped ? ranks & scene->stopped : ranks);
}

static void add_doings(struct text *text, const struct scene *scene, int rank) {
    const struct group *group = scene->arena->group;
    struct journal journal;
    journal_read(&scene->arena->blocks[rank].journal, &journal);
    bool has_finished_one = journal.last_finished.outcome != OUTCOME_NO_CALL;
    text_add(text, has_finished_one ? "last finished " : "has finished no call");
    if (has_finished_one)
        text_add_call(text, group, &journal.last_finished);
    uint64_t peers = scene->awaited[rank] & ~rank_bit(rank);
    if (has_rank(scene->stopped, rank)) {
        text_add(text, " and is stopped, by a signal or a debugger");
    } else if (scene->awaited[rank]) {
        text_add(text, " and waits for %s", peers ? "" : "its own device");
        if (peers)
            text_add_ranks(text, group, peers);
        text_add(text, " in ");
        text_add_call(text, group, &journal.stall.call);
    } else {
        blame_add_aside(text, scene->arena, rank, " and ");
    }
}

void blame_wait(struct text *text, const struct arena *arena, uint64_t missing) {
    missing &= ~rank_bit(arena->rank);
    if (!missing) {
        text_add(text, "its own earlier work");
        return;
    }
    struct scene scene = {.arena = arena};
    look_at_ranks(&scene);
    scene.awaited[arena->rank] = missing;
    uint64_t at_fault = ranks_at_fault(scene.awaited, missing);
    /* The rest are only held up themselves. */
    uint64_t named = at_fault & missing ? at_fault & missing : missing;
    int example = most_telling(&scene, named);
    text_add_ranks(text, arena->group, named);
    if (named == rank_bit(example))
        text_add(text, ", which ");
    else
        text_add(text, ", of which rank %d ", job_rank(arena->group, example));
    add_doings(text, &scene, example);
    /* One that is stopped may hold this group up by way of another. */
    uint64_t causes = scene.stopped ? scene.stopped : at_fault;
    if (causes && !has_rank(causes, example)) {
        int cause = lowest_rank(causes);
        text_add(text, "; rank %d ", job_rank(arena->group, cause));
        add_doings(text, &scene, cause);
    }
}

/* ---- The last calls ---- */

enum { LISTED_CALLS = 8 };

/* Starts a little before the first unfinished call, however many have been issued since. */
static void list_calls(struct text *text, const struct arena *arena, int rank) {
    struct journal journal;
    journal_read(&arena->blocks[rank].journal, &journal);
    uint64_t end = journal.totals.begun, first = end - MIN(end, JOURNAL_CALLS), open = first;
    while (open < end && journal.calls[open % JOURNAL_CALLS].outcome == OUTCOME_FINISHED)
        open++;
    if (end - first > LISTED_CALLS)
        first = MIN(open - MIN(open - first, LISTED_CALLS / 2), end - LISTED_CALLS);
    uint64_t count = MIN(end - first, LISTED_CALLS);
    for (uint64_t place = first; place < first + count; place++) {
        const struct call_record *call = &journal.calls[place % JOURNAL_CALLS];
        text_add(text, "ferry:     ");
        text_add_whole_call(text, arena->group, call);
        text_add(text, "%s%s\n", call->what.on_device ? ", in device memory" : "",
                 call->outcome == OUTCOME_FINISHED ? "" : " (unfinished)");
    }
    if (end - first > count)
        text_add(text, "ferry:     and %d later\n", (int)(end - first - count));
    if (!end)
        text_add(text, "ferry:     none\n");
}

void blame_list_calls(char *lines, size_t capacity, const struct arena *arena) {
    static const char no_room[] = "ferry:   the other ranks' calls do not fit here\n";
    *lines = '\0';
    for (uint64_t unlisted = all_ranks(arena->size); unlisted;) {
        struct text calls = {0}, ranks = {0};
        uint64_t alike = rank_bit(lowest_rank(unlisted));
        list_calls(&calls, arena, take_lowest_rank(&unlisted));
        for (uint64_t others = unlisted; others;) {
            struct text theirs = {0};
            int other = take_lowest_rank(&others);
            list_calls(&theirs, arena, other);
            alike |= strcmp(calls.string, theirs.string) == 0 ? rank_bit(other) : 0;
        }
        unlisted &= ~alike;
        text_add_ranks(&ranks, arena->group, alike);
        size_t length = strlen(lines);
        int added = snprintf(lines + length, capacity - length, "ferry:   last calls of %s:\n%s",
                             ranks.string, calls.string);
        if ((size_t)added + sizeof no_room >= capacity - length) {
            memcpy(lines + length, no_room, sizeof no_room);
            return;
        }
    }
}
