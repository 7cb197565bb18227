#include "sched/kernel_watch.h"

#include "exec/kernel.h"

/* Posted data that still misses its tags after a second of ticks is not merely late. */
enum { TICKS_UNTIL_CORRUPTED = SECOND / WATCHDOG_INTERVAL };

/* What a channel's blocks have published. */
struct stalls {
    uint64_t stamp; /* 0 if none waits */
    struct ranks missing, confirmed;
    bool key_differs;
    int corrupted_by; /* a rank, or -1 */
};

static bool is_since(uint64_t word, uint32_t tick) {
    return (((word >> KERNEL_STALL_TICK_SHIFT) - tick) & KERNEL_TICK_MASK) <= KERNEL_TICK_MASK / 2;
}

static struct stalls read_stalls(const struct kernel_watch *watch, int channel) {
    const struct arena *arena = watch->context->arena;
    const struct kernel_report *report = kernel_own_report(arena, channel);
    uint32_t corrupted_at = watch->channels[channel].stamped_at_tick + TICKS_UNTIL_CORRUPTED;
    struct stalls stalls = {.corrupted_by = -1};
    for (int block = 0; block < arena->kernel_blocks; block++)
        for (int rank = 0; rank < arena->size; rank++) {
            uint64_t word = kernel_load(&report->stalls[block][rank]);
            unsigned reason = word >> KERNEL_STALL_REASON_SHIFT & 0xf;
            if (!word)
                continue;
            stalls.stamp += word & (((uint64_t)1 << KERNEL_STALL_TICK_SHIFT) - 1);
            add_rank(&stalls.missing, rank);
            if (is_since(word, watch->gone_at_tick))
                add_rank(&stalls.confirmed, rank);
            /* The first block takes part in every op, and it is the one that writes the log. */
            stalls.key_differs |= reason == KERNEL_KEY_DIFFERS && !block;
            if (reason == KERNEL_TAG_DIFFERS && is_since(word, corrupted_at))
                stalls.corrupted_by = rank;
        }
    return stalls;
}

static void fail_corrupted(struct arena *arena, const struct op_record *call, int writer) {
    if (arena_is_stopped(arena, writer))
        return;
    struct text text = {0};
    text_add_op(&text, arena->rank_map, call);
    arena_fail(arena,
               fail(FERRY_CORRUPTED,
                    "data was corrupted in %s, between rank %d's kernel and rank %d's", text.string,
                    global_rank(arena->rank_map, writer), arena_global_rank(arena)));
}

static void watch_channel(struct kernel_watch *watch, int channel, const struct op_record *call,
                          int64_t timeout) {
    struct watched_channel *watched = &watch->channels[channel];
    struct arena *arena = watch->context->arena;
    struct stalls stalls = read_stalls(watch, channel);
    bool has_moved = stalls.stamp != watched->stamp;
    watched->wait = (struct wait){call, timeout, has_moved ? 0 : watched->wait.since};
    watched->stamp = stalls.stamp;
    if (has_moved)
        watched->stamped_at_tick = watch->tick;
    if (!stalls.stamp)
        return;
    /* A stall of a whole tick leaves time for the logs' stores to land. */
    if (!has_moved && stalls.key_differs && channel != KERNEL_EAGER)
        replays_name_mismatch(&watched->replays, arena, channel, watch->scratch);
    if (!has_moved && stalls.corrupted_by >= 0)
        fail_corrupted(arena, call, stalls.corrupted_by);
    wait_of_kernel(watch->watchdog, &watched->wait, stalls.missing, stalls.confirmed);
}

/* While a kernel waits for a late rank, it may wait for no other, and so would not see one die. */
static void foresee_deaths(struct kernel_watch *watch, int channel, const struct op_record *call,
                           uint64_t round) {
    const struct arena *arena = watch->context->arena;
    struct ranks unfinished = {0};
    for (int rank = 0; rank < arena->size; rank++)
        if (kernel_load(&kernel_mailbox(arena, channel, rank)->report.ended.word) < round)
            add_rank(&unfinished, rank);
    wait_foresee_ranks(watch->watchdog, &(struct wait){.call = call}, unfinished);
}

static void watch_eager(struct kernel_watch *watch, const struct run *run) {
    const struct arena *arena = watch->context->arena;
    struct watched_channel *watched = &watch->channels[KERNEL_EAGER];
    if (!kernel_awaits_peers(run)) {
        watch_channel(watch, KERNEL_EAGER, &run->record, run->op.timeout);
        return;
    }
    watched->wait = (struct wait){&run->record, run->op.timeout,
                                  watched->stamp == run->device.round ? watched->wait.since : 0};
    watched->stamp = run->device.round;
    wait_for(
        watch->watchdog, &watched->wait,
        (struct condition){kernel_counter(&kernel_mailbox(arena, KERNEL_EAGER, 0)->report.begun),
                           arena->kernel_mailbox_bytes, &arena->topology.everyone,
                           (uint32_t)run->device.round});
}

void kernel_watch_read_logs(struct kernel_watch *watch) {
    FOR_EACH_CHANNEL (channel, watch->context, KERNEL_REPLAYS)
        replays_read_log(&watch->channels[channel].replays, watch->watchdog, channel);
}

void kernel_watch_tick(struct kernel_watch *watch, const struct run *oldest) {
    struct ranks gone = ranks_or(watch->watchdog->departed, watch->watchdog->closing);
    watch->tick++;
    if (any_rank(ranks_minus(gone, watch->gone))) {
        watch->gone = gone;
        watch->gone_at_tick = watch->tick;
    }
    FOR_EACH_CHANNEL (channel, watch->context, KERNEL_EAGER) {
        kernel_store(&kernel_own_report(watch->context->arena, channel)->control.word,
                     (uint64_t)(watch->tick & KERNEL_TICK_MASK) << 1);
        kernel_check_report(watch->context->arena, channel);
    }
    /* Until the headers have been compared, the hosts' own wait is the one to report. */
    if (oldest && oldest->record.what.by_kernel && oldest->is_checked)
        watch_eager(watch, oldest);
    if (oldest && oldest->record.what.by_kernel)
        foresee_deaths(watch, KERNEL_EAGER, &oldest->record, oldest->device.round);
    kernel_watch_read_logs(watch);
    FOR_EACH_CHANNEL (channel, watch->context, KERNEL_REPLAYS) {
        const struct replays *replays = &watch->channels[channel].replays;
        int64_t timeout_ms = replays->record.timeout_ms;
        if (replays->rounds_seen)
            watch_channel(watch, channel, &replays->latest,
                          timeout_ms == KERNEL_NO_TIMEOUT ? ETERNITY
                                                          : from_milliseconds(timeout_ms));
        if (channel == KERNEL_REPLAYS && replays->is_unfinished)
            foresee_deaths(watch, channel, &replays->latest, replays_latest_round(replays));
    }
}

bool kernel_watch_is_replaying(const struct kernel_watch *watch) {
    FOR_EACH_CHANNEL (channel, watch->context, KERNEL_REPLAYS) {
        const struct kernel_report *report = kernel_own_report(watch->context->arena, channel);
        if (kernel_load(&report->begun.word) > kernel_load(&report->ended.word))
            return true;
    }
    return false;
}

bool kernel_watch_has_stalled_replay(const struct kernel_watch *watch) {
    FOR_EACH_CHANNEL (channel, watch->context, KERNEL_REPLAYS)
        if (read_stalls(watch, channel).stamp ||
            kernel_load(&kernel_own_report(watch->context->arena, channel)->gave_up.word))
            return true;
    return false;
}

void kernel_watch_abort_replays(struct kernel_watch *watch) {
    FOR_EACH_CHANNEL (channel, watch->context, KERNEL_REPLAYS) {
        kernel_abort(watch->context->arena, channel);
        replays_fail(&watch->channels[channel].replays, watch->watchdog->recorder);
    }
}
