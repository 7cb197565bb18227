/* The one way to wait for another rank. It never blocks, so that one thread can serve many waits:
 * a pass looks at each of them once, and between passes that moved nothing the thread rests. */
#pragma once

#include "wait/failure.h"

/* How often deadlines and the peers' lives are checked. */
#define WATCHDOG_INTERVAL (20 * MILLISECOND)

/* Whether the user has interrupted a wait that has lasted so long. */
bool wait_is_interrupted(const ferry_config *config, int64_t waited);

/* What one pass found. */
struct pass {
    bool moved;
    bool uses_device; /* so what is awaited takes longer */
    bool must_poll;   /* something awaited will not ring the doorbell */
    uint64_t wake_on; /* as rank_bits: a post by one of these may let the next pass move */
};

/* The waits that one probe found unmet. */
struct probe {
    struct stall collective, transfer; /* the longest of each */
    struct ranks stages_await;
    struct stall late;
    int64_t timeout; /* the late one's */
};

/* One communicator's watch over its peers. */
struct watch {
    struct arena *arena;
    const ferry_config *config;
    struct pass pass;
    int64_t next_probe;
    int64_t uptime;        /* the clock that waits are measured on */
    bool probing;          /* this pass checks deadlines and lives */
    struct ranks suspects; /* awaited at the last probe */
    struct ranks departed,
        closing; /* sampled before the counters, so that no last post is missed */
    struct recorder recorder;
    struct probe probe;
};

/* One sequence of waits, such as a stage's. */
struct wait {
    const struct op_record *call;
    int64_t timeout;
    int64_t since; /* 0 while it moves */
};

struct condition {
    const counter *word; /* rank r's lies `stride` * r bytes further on */
    size_t stride;
    const struct ranks *ranks; /* or NULL, for `rank` alone */
    int rank;
    uint32_t value;
};

static inline struct condition condition_at(const counter *word, int rank, uint32_t value) {
    return (struct condition){word, 0, NULL, rank, value};
}

/* `now` may be old, or 0 if the caller has not read the clock. */
void watch_begin_pass(struct watch *watch, int64_t now);
/* After a pass that was `probing`. Fails the communicator if a wait has lasted too long.
 * `is_attended` if a thread is blocked on the communicator. */
void watch_end_probe(struct watch *watch, bool is_attended);

/* The latest probe's most telling wait. */
static inline const struct stall *watch_stall(const struct watch *watch) {
    return any_rank(watch->probe.collective.ranks) ? &watch->probe.collective
                                                   : &watch->probe.transfer;
}

/* Whether all the ranks have reached the value. If a rank that has not is gone, this fails the
 * communicator. */
bool wait_for(struct watch *watch, struct wait *wait, struct condition condition);

/* In a probe, for a wait that is yet to come: only fails the communicator if it can never end. */
void wait_foresee(struct watch *watch, const struct wait *wait, struct condition condition);

/* For a wait that its caller has found unmet, and that any one of `ranks` could end. */
void wait_for_any(struct watch *watch, struct wait *wait, struct ranks ranks);

/* For a wait that its caller has found unmet, until the network has taken what is meant for that
 * rank. It ends by itself if the rank departs. */
void wait_for_network(struct watch *watch, struct wait *wait, int rank);

/* A thread's state between passes. Zero it whenever something moves. */
struct rest {
    int64_t since;
    uint32_t epoch;
    uint64_t epoch_ranks;
};

/* Spins for `spin`, then sleeps: until a post, the next probe or `deadline`. Gives the time. */
int64_t rest_after(struct rest *rest, struct arena *arena, struct pass pass, int64_t spin,
                   int64_t deadline);
