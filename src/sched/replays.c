#include "sched/replays.h"

#include "base/shared_words.h"
#include "diag/trace.h"
#include "sched/headers.h"
#include "sched/refusal.h"

/* ---- The log ---- */

/* Returns false if the entry has not arrived yet, or has been overwritten. */
static bool read_entry(const struct kernel_report *report, uint64_t round,
                       struct kernel_log_entry *entry, struct kernel_record *record) {
    load_words(entry, &report->log[round % KERNEL_LOG_ENTRIES], sizeof *entry);
    if (entry->seal != kernel_log_seal(round, entry->record, entry->began))
        return false;
    memcpy(record, entry->record, sizeof *record);
    return true;
}

/* The host sees each time a little late, so the least difference is the best. */
static void set_clock(struct replays *replays, const struct kernel_report *report, uint64_t round) {
    struct kernel_log_entry entry;
    struct kernel_record record;
    if (!read_entry(report, round, &entry, &record))
        return;
    int64_t offset = (int64_t)((uint64_t)clock_now() - entry.began);
    replays->clock_offset = replays->clock_offset ? MIN(replays->clock_offset, offset) : offset;
}

static int64_t host_time(const struct replays *replays, uint64_t device_time) {
    return CLAMP((int64_t)(device_time + (uint64_t)replays->clock_offset), 0, clock_now());
}

static void begin(struct replays *replays, struct recorder *recorder, int channel,
                  const struct kernel_log_entry *entry) {
    replays->latest =
        (struct op_record){replays->record.descriptor,
                           (int64_t)++replays->rounds_seen,
                           replays->record.tag,
                           (int16_t)(channel < KERNEL_FIRST_END ? 0 : kernel_end_peer(channel)),
                           .is_stream_ordered = true,
                           .is_unscheduled = true,
                           .is_eager = replays->record.is_eager};
    replays->record_index = recorder_begin(recorder, &replays->latest);
    replays->is_unfinished = true;
    if (!recorder->trace)
        return;
    replays->began_at = host_time(replays, entry->began);
    trace_op_begins(recorder->trace, &replays->latest, replays->record_index, replays->began_at);
}

static void end(struct replays *replays, struct recorder *recorder, int64_t time, bool succeeded) {
    recorder_end(recorder, &replays->latest, replays->record_index, succeeded,
                 replays->record.bytes_sent, replays->record.bytes_received);
    replays->is_unfinished = false;
    if (recorder->trace)
        trace_op_ends(recorder->trace, &replays->latest, replays->record_index, time, succeeded);
}

/* The end follows from the length, as the offset of the clocks may have changed since the start. */
static void end_as_logged(struct replays *replays, struct recorder *recorder,
                          const struct kernel_report *report) {
    struct kernel_log_entry entry;
    struct kernel_record record;
    bool has_time =
        recorder->trace && read_entry(report, replays_latest_round(replays), &entry, &record);
    int64_t length = has_time ? MAX((int64_t)(entry.ended - entry.began), 0) : 0;
    end(replays, recorder, has_time ? replays->began_at + length : clock_now(), true);
}

void replays_read_log(struct replays *replays, struct watchdog *watchdog, int channel) {
    const struct kernel_report *report = kernel_own_report(watchdog->arena, channel);
    struct recorder *recorder = watchdog->recorder;
    uint64_t ended = kernel_load(&report->ended.word), begun = kernel_load(&report->begun.word);
    if (recorder->trace)
        set_clock(replays, report, begun);
    for (;;) {
        uint64_t next = replays_latest_round(replays) + 1;
        if (replays->is_unfinished && MAX(ended + 1, begun) >= next)
            end_as_logged(replays, recorder, report);
        if (!kernel_has_reached(begun, next))
            return;
        /* The device goes on writing meanwhile, so the oldest entries are left out. */
        uint64_t lost = begun - next - MIN(begun - next, KERNEL_LOG_ENTRIES * 7 / 8);
        recorder_skip(recorder, lost);
        replays->rounds_seen += lost;
        struct kernel_log_entry entry;
        if (!read_entry(report, next + lost, &entry, &replays->record))
            return;
        begin(replays, recorder, channel, &entry);
    }
}

void replays_fail(struct replays *replays, struct recorder *recorder) {
    if (replays->is_unfinished)
        end(replays, recorder, clock_now(), false);
}

/* ---- Mismatches ---- */

/* Returns FERRY_PENDING if a rank has not begun the round yet. */
static ferry_result compare_collectives(const struct replays *replays, struct arena *arena,
                                        struct header_set *set) {
    uint64_t round = replays_latest_round(replays), lengths[KERNEL_MAX_RANKS][2 * KERNEL_MAX_RANKS],
             longest;
    set->sequence = replays->rounds_seen;
    for (int rank = 0; rank < arena->size; rank++) {
        const struct kernel_mailbox *mailbox = kernel_mailbox(arena, KERNEL_REPLAYS, rank);
        struct kernel_log_entry entry;
        struct kernel_record record;
        if (!read_entry(&mailbox->report, round, &entry, &record))
            return FERRY_PENDING;
        set->descriptors[rank] = record.descriptor;
        set->lengths[rank] = lengths[rank];
        for (size_t side = 0, size = (size_t)arena->size; side < 2; side++)
            load_words(&lengths[rank][side * size], mailbox->lengths[round % 2][side],
                       size * sizeof(uint64_t));
    }
    return refusals_agree(arena, set) ? headers_compare(set, &longest) : FERRY_PENDING;
}

static ferry_result compare_messages(const struct replays *replays, const struct arena *arena,
                                     int channel) {
    struct kernel_log_entry entry;
    struct kernel_record sent;
    if (!read_entry(&kernel_pair(arena, channel)->sender, replays_latest_round(replays), &entry,
                    &sent))
        return FERRY_PENDING;
    int sender = kernel_end_peer(channel);
    TRY(header_compare_message(
        arena, sender, (struct message_header){sent.descriptor.bytes, sent.descriptor.dtype, true},
        &replays->record.descriptor));
    if (sent.tag == replays->record.tag)
        return FERRY_OK;
    return fail(FERRY_MISMATCH,
                "rank %d sent tag %d to rank %d, whose recv takes tag %d; captured messages match "
                "in order",
                global_rank(arena->rank_map, sender), sent.tag, arena_global_rank(arena),
                replays->record.tag);
}

void replays_name_mismatch(const struct replays *replays, struct arena *arena, int channel,
                           struct header_set *scratch) {
    ferry_result result = channel == KERNEL_REPLAYS ? compare_collectives(replays, arena, scratch)
                                                    : compare_messages(replays, arena, channel);
    if (result == FERRY_OK)
        set_error_message("rank %d's kernel and a peer's have different keys for the same call",
                          arena_global_rank(arena));
    if (result != FERRY_PENDING)
        arena_fail(arena, fail(result == FERRY_OK ? FERRY_MISMATCH : result, "%s%s",
                               replays->record.is_eager ? "" : "in a graph, ", ferry_last_error()));
}
