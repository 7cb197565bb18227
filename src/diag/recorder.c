#include "diag/recorder.h"

#include "base/numbers.h"
#include "base/shared_words.h"
#include "diag/trace.h"

/* The watchdog renews a stall every 20 ms, but a busy machine may delay it for much longer. */
#define STALL_LIFETIME (500 * MILLISECOND)

static inline void put(const struct recorder *recorder, size_t offset, const void *value,
                       size_t bytes) {
    char *first = (char *)recorder->copies[0], *second = (char *)recorder->copies[1];
    store_words(first + offset, value, bytes);
    if (second)
        store_words(second + offset, value, bytes);
}

#define PUT(recorder, field, value)                                                                \
    put(recorder, offsetof(struct flight_record, field), value, sizeof *(value))

struct call_words {
    uint64_t at[sizeof(struct op_record) / sizeof(uint64_t)];
};

/* The outcome is added to whole words, as loading a word just after storing a byte of it stalls. */
static inline struct call_words words_of(const struct op_record *call, enum outcome outcome) {
    static const union {
        struct op_record call;
        struct call_words words;
    } marks[] = {[OUTCOME_UNFINISHED] = {{.outcome = OUTCOME_UNFINISHED}},
                 [OUTCOME_FINISHED] = {{.outcome = OUTCOME_FINISHED}},
                 [OUTCOME_FAILED] = {{.outcome = OUTCOME_FAILED}}};
    struct call_words words;
    memcpy(&words, call, sizeof words);
    words.at[COUNT_OF(words.at) - 1] |= marks[outcome].words.at[COUNT_OF(words.at) - 1];
    return words;
}

static inline void put_call(const struct recorder *recorder, uint64_t index,
                            const struct call_words *call) {
    put(recorder, offsetof(struct flight_record, calls) + index % RECORDED_OPS * sizeof *call, call,
        sizeof *call);
}

uint64_t recorder_begin(struct recorder *recorder, const struct op_record *call) {
    uint64_t index = recorder->totals.begun++;
    struct call_words words = words_of(call, OUTCOME_UNFINISHED);
    put_call(recorder, index, &words);
    PUT(recorder, totals.begun, &recorder->totals.begun);
    if (recorder->trace && !call->is_unscheduled)
        trace_op_begins(recorder->trace, call, index, clock_now());
    return index;
}

/* This clock is good to a few milliseconds, at a fraction of the cost. */
static int64_t coarse_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

void recorder_end(struct recorder *recorder, const struct op_record *call, uint64_t index,
                  bool succeeded, uint64_t bytes_sent, uint64_t bytes_received) {
    struct totals *totals = &recorder->totals;
    struct call_words words = words_of(call, succeeded ? OUTCOME_FINISHED : OUTCOME_FAILED);
    if (totals->begun - index <= RECORDED_OPS)
        put_call(recorder, index, &words);
    if (succeeded) {
        PUT(recorder, last_finished, &words);
        totals->bytes_sent += bytes_sent;
        totals->bytes_received += bytes_received;
        totals->ended_at = coarse_now();
    }
    if (recorder->trace && !call->is_unscheduled)
        trace_op_ends(recorder->trace, call, index, clock_now(), succeeded);
    totals->ended++;
    PUT(recorder, totals, totals);
    /* With no op in flight, no tick of the watchdog will clear the stall. */
    if (totals->ended == totals->begun && recorder->shows_stall)
        recorder_note_stall(recorder, &(struct stall){0});
}

void recorder_skip(struct recorder *recorder, uint64_t count) {
    recorder->totals.begun += count;
    recorder->totals.ended += count;
    for (uint64_t back = 1; back <= MIN(count, RECORDED_OPS); back++)
        put_call(recorder, recorder->totals.begun - back, &(struct call_words){0});
}

void recorder_note_stall(struct recorder *recorder, const struct stall *stall) {
    if (any_rank(stall->ranks) || recorder->shows_stall)
        PUT(recorder, stall, stall);
    recorder->shows_stall = any_rank(stall->ranks);
}

void flight_record_read(const struct flight_record *shared, struct flight_record *copy) {
    load_words(copy, shared, sizeof *copy);
}

struct ranks flight_record_awaited(const struct flight_record *record, int size) {
    bool fresh = record->stall.seen_at > clock_now() - STALL_LIFETIME;
    return ranks_and(record->stall.ranks, all_ranks(fresh ? size : 0));
}
