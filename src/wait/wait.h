/* The one way to wait for another rank. It never blocks, so one thread can serve many waits: a poll
 * looks at each of them once, or spins briefly if it has only one. Every 20 ms a poll is also a
 * tick of the watchdog, in which each unmet wait checks its deadline and whether the ranks that it
 * waits for are alive. */
#pragma once

#include "base/thread.h"
#include "diag/recorder.h"
#include "wait/backoff.h"
#include "wait/failure.h"

/* A wait that lasts this long gets a line on stderr, as its timeout may be days away. */
#define LONG_WAIT (60 * SECOND)

/* The unmet waits that one tick has found. */
struct findings {
    struct stall collective, message; /* the longest of each */
    struct ranks stages_await;        /* the peers that any stage of a collective waits for */
    struct stall late;                /* the first that is past its deadline */
    int64_t timeout;                  /* of the late one */
};

/* Only the thread that is polling the communicator may use its watchdog. */
struct watchdog {
    struct arena *arena;
    const ferry_config *config;
    struct recorder *recorder;
    struct poll_result poll;
    bool is_tick;
    int spins; /* how often unmet waits may still look again, while a poll has nothing else to do */
    int64_t next_tick;
    int64_t elapsed; /* since the tick before */
    int64_t uptime;  /* the clock for deadlines; it stands still while the process is stopped */
    struct ranks suspects; /* that were awaited at the last tick */
    /* These are sampled before the counters are, so that a rank's last signal is never missed. */
    struct ranks departed, closing;
    struct findings findings;
    bool has_told_of_long_wait;
    bool has_moved;   /* in any poll since the latest tick */
    int64_t moved_at; /* by `uptime` */
};

/* The timer of one sequence of waits, such as a stage's. */
struct wait {
    const struct op_record *call;
    int64_t timeout;
    int64_t since; /* 0 while it makes progress */
};

/* Holds when the counter of each of `ranks` has reached `value`. */
struct condition {
    const counter *word; /* rank r's lies `stride` * r bytes further on */
    size_t stride;
    const struct ranks *ranks;
    uint32_t value;
};

void watchdog_begin_tick(struct watchdog *watchdog, int64_t now);

/* `now` may be old, or 0 if the caller has not read the clock. */
static inline void watchdog_begin_poll(struct watchdog *watchdog, int64_t now) {
    watchdog->has_moved |= watchdog->poll.moved;
    watchdog->poll = (struct poll_result){0};
    watchdog->is_tick = now > watchdog->next_tick;
    if (watchdog->is_tick)
        watchdog_begin_tick(watchdog, now);
}

/* Records the longest wait, and fails the communicator if a wait is late or was interrupted. */
void watchdog_end_tick(struct watchdog *watchdog);

/* Adds "rank 0 <words> in all_reduce #7 waiting for rank 3, which ...". */
void text_add_stall(struct text *text, const struct arena *arena, const struct stall *stall,
                    const char *words);
/* Prints that for the latest tick's stall. */
void watchdog_log_stall(const struct watchdog *watchdog, const char *words);

/* Returns the most telling wait of the latest tick. */
static inline const struct stall *watchdog_stall(const struct watchdog *watchdog) {
    const struct findings *found = &watchdog->findings;
    return any_rank(found->collective.ranks) ? &found->collective : &found->message;
}

static inline bool has_reached(const struct condition *condition, int rank) {
    const counter *word =
        (const counter *)((const char *)condition->word + condition->stride * rank);
    return counter_reached(atomic_load(word), condition->value);
}

/* Notes in a tick that `first`, and maybe later ranks, have not reached the value. */
void wait_note_unmet(struct watchdog *watchdog, struct wait *wait, struct condition condition,
                     int first);

/* Returns whether the condition holds, and if so resets the timer. Fails the communicator if a rank
 * that has not reached the value is gone. */
static inline bool wait_for(struct watchdog *watchdog, struct wait *wait,
                            struct condition condition) {
    /* FOR_EACH_RANK would scan the words for all 512 ranks, and this is the hottest loop. */
    for (int word = 0; word * 64 < watchdog->arena->size; word++)
        for (uint64_t left = condition.ranks->words[word]; left;) {
            int rank = word * 64 + __builtin_ctzll(left);
            if (has_reached(&condition, rank)) {
                left &= left - 1;
            } else if (watchdog->spins) {
                watchdog->spins--;
                cpu_relax();
            } else {
                /* The condition needs all the ranks, so waking for one of them is enough. */
                watchdog->poll.wake_on |= rank_bit(rank);
                if (watchdog->is_tick)
                    wait_note_unmet(watchdog, wait, condition, rank);
                return false;
            }
        }
    wait->since = 0;
    return true;
}

/* In a tick, fails the communicator if a wait that is yet to come can never end. */
void wait_foresee(struct watchdog *watchdog, const struct wait *wait, struct condition condition);
/* The same, for a wait that will need all of `ranks`. */
void wait_foresee_ranks(struct watchdog *watchdog, const struct wait *wait, struct ranks ranks);

/* Reports a wait that the caller has found unmet, and that any one of `ranks` could end. */
void wait_for_any(struct watchdog *watchdog, struct wait *wait, struct ranks ranks);

/* In a tick, reports a kernel's wait for `missing`. A rank that is gone fails the communicator only
 * if it is `confirmed`: the kernel has missed it since the watchdog found it gone. */
void wait_of_kernel(struct watchdog *watchdog, struct wait *wait, struct ranks missing,
                    struct ranks confirmed);

/* Reports an unmet wait that needs only its deadline checked: for the network to reach that rank,
 * or for this rank's own device. */
void wait_with_deadline(struct watchdog *watchdog, struct wait *wait, int rank);

/* Returns whether the user has interrupted a wait that has lasted so long. */
bool wait_is_interrupted(const ferry_config *config, int64_t waited);
