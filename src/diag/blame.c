#include "diag/blame.h"

#include "base/shared_words.h"
#include "diag/recorder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct ranks ranks_at_fault(const struct ranks awaited[], struct ranks ranks) {
    struct ranks at_fault = {0}, seen = ranks;
    for (int rank; (rank = lowest_rank(ranks)) >= 0;) {
        if (!any_rank(without_rank(awaited[rank], rank)))
            add_rank(&at_fault, rank);
        ranks = ranks_or(without_rank(ranks, rank), ranks_minus(awaited[rank], seen));
        seen = ranks_or(seen, awaited[rank]);
    }
    return at_fault;
}

void blame_add_note(struct text *text, const struct arena *arena, int rank, const char *lead) {
    struct cross_comm_note note;
    load_words(&note, &arena->blocks[rank].note, sizeof note);
    if (note.good_until > clock_now())
        text_add(text, "%s%.*s", lead, (int)sizeof note.words, note.words);
}

/* ---- A wait ---- */

struct waits {
    const struct arena *arena;
    struct ranks *awaited; /* by rank */
    struct ranks stopped;
};

static void look_at_ranks(struct waits *waits) {
    const struct arena *arena = waits->arena;
    for (int rank = 0; rank < arena->size; rank++) {
        struct flight_record record;
        flight_record_read(&arena->blocks[rank].flight_record, &record);
        if (arena_is_stopped(arena, rank))
            add_rank(&waits->stopped, rank);
        else
            waits->awaited[rank] = flight_record_awaited(&record, arena->size);
    }
}

/* Returns those of `ranks` that are `preferred`, or all of them if none is. */
static struct ranks preferring(struct ranks ranks, struct ranks preferred) {
    return any_rank(ranks_and(ranks, preferred)) ? ranks_and(ranks, preferred) : ranks;
}

static void add_activity(struct text *text, const struct waits *waits, int rank) {
    const struct rank_map *rank_map = waits->arena->rank_map;
    struct flight_record record;
    flight_record_read(&waits->arena->blocks[rank].flight_record, &record);
    bool has_finished_one = record.last_finished.outcome != OUTCOME_NO_CALL;
    text_add(text, has_finished_one ? "last finished " : "has finished no call");
    if (has_finished_one)
        text_add_op(text, rank_map, &record.last_finished);
    struct ranks peers = without_rank(waits->awaited[rank], rank);
    const struct rank_block *block = &waits->arena->blocks[rank];
    unsigned silent_seconds = atomic_load(&waits->arena->remote_ranks[rank].silent_seconds);
    if (has_rank(&waits->stopped, rank) && topology_is_here(&waits->arena->topology, rank)) {
        text_add(text, " and is stopped, by a signal or a debugger");
    } else if (silent_seconds) {
        text_add(text, " and is cut off: its host, %.*s, has not answered for %u s",
                 (int)sizeof block->host, block->host, silent_seconds);
    } else if (has_rank(&waits->stopped, rank)) {
        text_add(text, " and is stopped, or cut off, on %.*s", (int)sizeof block->host,
                 block->host);
    } else if (any_rank(waits->awaited[rank])) {
        text_add(text, " and waits for %s", any_rank(peers) ? "" : "its own device");
        if (any_rank(peers))
            text_add_ranks(text, rank_map, peers);
        text_add(text, " in ");
        text_add_op(text, rank_map, &record.stall.call);
    } else {
        blame_add_note(text, waits->arena, rank, " and ");
    }
}

/* When all ranks wait for each other, a GPU's other work may be stuck behind a gate. */
static void suggest_host_order(struct text *text, const struct waits *waits) {
    const struct arena *arena = waits->arena;
    struct ranks gated = {0}, owe_messages = {0};
    for (int rank = 0; rank < arena->size; rank++) {
        struct flight_record record;
        flight_record_read(&arena->blocks[rank].flight_record, &record);
        if (any_rank(waits->awaited[rank]) && record.stall.call.is_stream_ordered &&
            !record.stall.call.is_unscheduled)
            add_rank(&gated, rank);
        if (!is_collective(&record.stall.call))
            owe_messages = ranks_or(owe_messages, waits->awaited[rank]);
    }
    if (any_rank(gated) && any_rank(owe_messages))
        text_add(text,
                 "; rank %d's GPU waits at a gate, or in a kernel, for its collective, which can "
                 "hold up its other "
                 "work, such as a kernel's first launch (FERRY_ORDER=host never makes it wait)",
                 global_rank(arena->rank_map, lowest_rank(preferring(gated, owe_messages))));
}

void blame_wait(struct text *text, const struct arena *arena, struct ranks missing) {
    remove_rank(&missing, arena->rank);
    if (!any_rank(missing)) {
        text_add(text, "its own earlier work");
        return;
    }
    struct waits waits = {arena, .awaited = calloc((size_t)arena->size, sizeof *waits.awaited)};
    if (!waits.awaited) {
        text_add_ranks(text, arena->rank_map, missing);
        return;
    }
    look_at_ranks(&waits);
    /* Nothing from a remote rank arrives while its relay rank is stopped. */
    FOR_EACH_RANK (rank, missing)
        if (has_rank(&waits.stopped, topology_relay(&arena->topology, arena->topology.host, rank)))
            add_rank(&missing, topology_relay(&arena->topology, arena->topology.host, rank));
    waits.awaited[arena->rank] = missing;
    struct ranks at_fault = ranks_at_fault(waits.awaited, missing);
    /* Leave out the ranks that are only held up themselves. */
    struct ranks named = preferring(preferring(missing, at_fault), waits.stopped);
    int example = lowest_rank(named);
    text_add_ranks(text, arena->rank_map, named);
    if (count_ranks(named) == 1)
        text_add(text, ", which ");
    else
        text_add(text, ", of which rank %d ", global_rank(arena->rank_map, example));
    add_activity(text, &waits, example);
    /* A stopped rank may hold this communicator up by way of another. */
    struct ranks causes = any_rank(waits.stopped) ? waits.stopped : at_fault;
    if (any_rank(causes) && !has_rank(&causes, example)) {
        int cause = lowest_rank(causes);
        text_add(text, "; rank %d ", global_rank(arena->rank_map, cause));
        add_activity(text, &waits, cause);
    }
    if (!any_rank(causes))
        suggest_host_order(text, &waits);
    free(waits.awaited);
}

struct ranks blame_find(struct text *text, const struct arena *arena, struct ranks missing) {
    struct waits waits = {arena, .awaited = calloc((size_t)arena->size, sizeof *waits.awaited)};
    if (!waits.awaited)
        return missing;
    look_at_ranks(&waits);
    struct ranks at_fault = preferring(ranks_at_fault(waits.awaited, missing), waits.stopped);
    if (any_rank(at_fault)) {
        text_add_process(text, arena, lowest_rank(at_fault));
        text_add(text, " ");
        add_activity(text, &waits, lowest_rank(at_fault));
    }
    free(waits.awaited);
    return at_fault;
}

/* ---- The last calls ---- */

enum { LISTED_CALLS = 8 };

/* The list starts a little before the first unfinished op, however many have followed it. */
static void list_calls(struct text *text, const struct arena *arena, int rank) {
    struct flight_record record;
    flight_record_read(&arena->blocks[rank].flight_record, &record);
    uint64_t end = record.totals.begun, first = end - MIN(end, RECORDED_OPS), open = first;
    /* Replays that have outrun their log leave gaps, and only the calls after those are listed. */
    for (uint64_t index = first; index < end; index++)
        if (record.calls[index % RECORDED_OPS].outcome == OUTCOME_NO_CALL)
            first = open = index + 1;
    while (open < end && record.calls[open % RECORDED_OPS].outcome == OUTCOME_FINISHED)
        open++;
    if (end - first > LISTED_CALLS)
        first = MIN(open - MIN(open - first, LISTED_CALLS / 2), end - LISTED_CALLS);
    uint64_t count = MIN(end - first, LISTED_CALLS);
    for (uint64_t index = first; index < first + count; index++) {
        const struct op_record *call = &record.calls[index % RECORDED_OPS];
        text_add(text, "ferry:     ");
        text_add_whole_op(text, arena->rank_map, call);
        text_add(text, "%s%s\n", call->what.on_device ? ", in device memory" : "",
                 call->outcome == OUTCOME_FINISHED ? "" : " (unfinished)");
    }
    if (end - first > count)
        text_add(text, "ferry:     and %d later\n", (int)(end - first - count));
    if (!end)
        text_add(text, "ferry:     none\n");
}

char *blame_list_calls(const struct arena *arena) {
    static const char format[] = "ferry:   last calls of %s:\n%s";
    size_t most_each = sizeof format + 2 * (size_t)MESSAGE_BYTES;
    char *lines = malloc((size_t)count_ranks(arena->topology.here) * most_each), *end = lines;
    if (!lines)
        return NULL;
    struct ranks unlisted = arena->topology.here;
    FOR_EACH_RANK (rank, unlisted) {
        struct text calls = {0}, ranks = {0};
        struct ranks alike = only_rank(rank);
        list_calls(&calls, arena, rank);
        remove_rank(&unlisted, rank);
        FOR_EACH_RANK (other, unlisted) {
            struct text theirs = {0};
            list_calls(&theirs, arena, other);
            if (strcmp(calls.string, theirs.string) == 0)
                add_rank(&alike, other);
        }
        unlisted = ranks_minus(unlisted, alike);
        text_add_ranks(&ranks, arena->rank_map, alike);
        end += snprintf(end, most_each, format, ranks.string, calls.string);
    }
    return lines;
}
