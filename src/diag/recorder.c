#include "diag/recorder.h"

#include "base/numbers.h"
#include "base/shared_words.h"

#include <inttypes.h>

/* Probes come every 20 ms, but a busy machine may hold up a rank for much longer. */
#define STALL_LIFETIME (500 * MILLISECOND)

static inline void put(const struct recorder *recorder, size_t offset, const void *value,
                       size_t bytes) {
    for (size_t copy = 0; copy < COUNT_OF(recorder->copies) && recorder->copies[copy]; copy++)
        store_words((char *)recorder->copies[copy] + offset, value, bytes);
}

#define PUT(recorder, field, value)                                                                \
    put(recorder, offsetof(struct flight_record, field), value, sizeof *(value))

static void put_call(const struct recorder *recorder, uint64_t place,
                     const struct op_record *call) {
    put(recorder, offsetof(struct flight_record, calls) + place % RECORDED_OPS * sizeof *call, call,
        sizeof *call);
}

uint64_t recorder_begin(struct recorder *recorder, struct op_record *call) {
    uint64_t place = recorder->totals.begun++;
    call->outcome = OUTCOME_UNFINISHED;
    put_call(recorder, place, call);
    PUT(recorder, totals.begun, &recorder->totals.begun);
    return place;
}

/* Good to a few milliseconds, at a fraction of the cost. */
static int64_t coarse_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

void recorder_end(struct recorder *recorder, struct op_record *call, uint64_t place, bool succeeded,
                  uint64_t bytes_sent, uint64_t bytes_received) {
    struct totals *totals = &recorder->totals;
    call->outcome = succeeded ? OUTCOME_FINISHED : OUTCOME_FAILED;
    if (totals->begun - place <= RECORDED_OPS)
        put_call(recorder, place, call);
    if (succeeded) {
        PUT(recorder, last_finished, call);
        totals->bytes_sent += bytes_sent;
        totals->bytes_received += bytes_received;
        totals->ended_at = coarse_now();
    }
    totals->ended++;
    PUT(recorder, totals, totals);
    /* No probe will follow. */
    if (totals->ended == totals->begun && recorder->shows_stall)
        recorder_note_stall(recorder, &(struct stall){0});
}

void recorder_note_stall(struct recorder *recorder, const struct stall *stall) {
    if (any_rank(stall->ranks) || recorder->shows_stall)
        PUT(recorder, stall, stall);
    recorder->shows_stall = any_rank(stall->ranks);
}

void flight_record_read(const struct flight_record *shared, struct flight_record *copy) {
    load_words(copy, shared, sizeof *copy);
}

struct ranks flight_record_awaited(const struct flight_record *flight_record, int size) {
    bool fresh = flight_record->stall.seen_at > clock_now() - STALL_LIFETIME;
    return ranks_and(flight_record->stall.ranks, all_ranks(fresh ? size : 0));
}

const char *op_record_name(const struct op_record *call) {
    int kind = call->what.kind;
    return kind == KIND_SEND       ? "send"
           : kind == KIND_RECV     ? "recv"
           : kind == KIND_START_UP ? "start-up"
                                   : kind_name(kind);
}

void text_add_op(struct text *text, const struct rank_map *rank_map, const struct op_record *call) {
    int kind = call->what.kind;
    text_add(text, "%s", op_record_name(call));
    if (is_collective(call))
        text_add(text, " #%" PRId64, call->number);
    else if (kind == KIND_RECV && call->peer == FERRY_ANY_RANK)
        text_add(text, " from any rank");
    else if (kind == KIND_SEND || kind == KIND_RECV)
        text_add(text, " %s rank %d", kind == KIND_SEND ? "to" : "from",
                 global_rank(rank_map, call->peer));
}

void text_add_whole_op(struct text *text, const struct rank_map *rank_map,
                       const struct op_record *call) {
    text_add_op(text, rank_map, call);
    if (is_collective(call))
        text_add_arguments(text, rank_map, &call->what);
    else if (call->what.kind != KIND_START_UP)
        text_add(text, " with %" PRIu64 " bytes", call->what.bytes);
    if (call->tag)
        text_add(text, ", tag %d", call->tag);
}
