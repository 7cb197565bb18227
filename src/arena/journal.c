#include "arena/journal.h"

#include "base/numbers.h"
#include "base/shared_words.h"

#include <inttypes.h>

/* Probes come every 20 ms, but a busy machine may hold up a rank for much longer. */
#define STALL_LIFETIME (500 * MILLISECOND)

static inline void put(const struct scribe *scribe, size_t offset, const void *value,
                       size_t bytes) {
    for (size_t copy = 0; copy < COUNT_OF(scribe->copies) && scribe->copies[copy]; copy++)
        store_words((char *)scribe->copies[copy] + offset, value, bytes);
}

#define PUT(scribe, field, value)                                                                  \
    put(scribe, offsetof(struct journal, field), value, sizeof *(value))

static void put_call(const struct scribe *scribe, uint64_t place, const struct call_record *call) {
    put(scribe, offsetof(struct journal, calls) + place % JOURNAL_CALLS * sizeof *call, call,
        sizeof *call);
}

uint64_t journal_begin(struct scribe *scribe, struct call_record *call) {
    uint64_t place = scribe->totals.begun++;
    call->outcome = OUTCOME_UNFINISHED;
    put_call(scribe, place, call);
    PUT(scribe, totals.begun, &scribe->totals.begun);
    return place;
}

/* Good to a few milliseconds, at a fraction of the cost. */
static int64_t coarse_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

void journal_end(struct scribe *scribe, struct call_record *call, uint64_t place, bool succeeded,
                 uint64_t bytes_sent, uint64_t bytes_received) {
    struct totals *totals = &scribe->totals;
    call->outcome = succeeded ? OUTCOME_FINISHED : OUTCOME_FAILED;
    if (totals->begun - place <= JOURNAL_CALLS)
        put_call(scribe, place, call);
    if (succeeded) {
        PUT(scribe, last_finished, call);
        totals->bytes_sent += bytes_sent;
        totals->bytes_received += bytes_received;
        totals->ended_at = coarse_now();
    }
    totals->ended++;
    PUT(scribe, totals, totals);
    /* No probe will follow. */
    if (totals->ended == totals->begun && scribe->shows_stall)
        journal_note_stall(scribe, &(struct stall){0});
}

void journal_note_stall(struct scribe *scribe, const struct stall *stall) {
    if (any_rank(stall->ranks) || scribe->shows_stall)
        PUT(scribe, stall, stall);
    scribe->shows_stall = any_rank(stall->ranks);
}

void journal_read(const struct journal *shared, struct journal *copy) {
    load_words(copy, shared, sizeof *copy);
}

struct ranks journal_awaited(const struct journal *journal, int size) {
    bool fresh = journal->stall.seen_at > clock_now() - STALL_LIFETIME;
    return ranks_and(journal->stall.ranks, all_ranks(fresh ? size : 0));
}

const char *call_name(const struct call_record *call) {
    int kind = call->what.kind;
    return kind == KIND_SEND       ? "send"
           : kind == KIND_RECV     ? "recv"
           : kind == KIND_START_UP ? "start-up"
                                   : kind_name(kind);
}

void text_add_call(struct text *text, const struct group *group, const struct call_record *call) {
    int kind = call->what.kind;
    text_add(text, "%s", call_name(call));
    if (is_collective(call))
        text_add(text, " #%" PRId64, call->number);
    else if (kind == KIND_RECV && call->peer == FERRY_ANY_RANK)
        text_add(text, " from any rank");
    else if (kind == KIND_SEND || kind == KIND_RECV)
        text_add(text, " %s rank %d", kind == KIND_SEND ? "to" : "from",
                 job_rank(group, call->peer));
}

void text_add_whole_call(struct text *text, const struct group *group,
                         const struct call_record *call) {
    text_add_call(text, group, call);
    if (is_collective(call))
        text_add_arguments(text, group, &call->what);
    else if (call->what.kind != KIND_START_UP)
        text_add(text, " with %" PRIu64 " bytes", call->what.bytes);
    if (call->tag)
        text_add(text, ", tag %d", call->tag);
}
