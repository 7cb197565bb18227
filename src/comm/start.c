#include "comm/start.h"

#include "base/random.h"
#include "base/ranks.h"
#include "base/thread.h"
#include "engine/aside.h"

#include <stdio.h>

static ferry_result check_parent(const struct start *start, uint64_t missing, uint64_t *gone) {
    struct endpoint *parent = endpoint_of(start->config.parent);
    if (!parent || endpoint_is_inherited(parent))
        return FERRY_OK;
    ferry_result result = FERRY_OK;
    bool names_a_death = false;
    for (uint64_t departed = arena_departed(&parent->arena, all_ranks(parent->group.size));
         departed;) {
        int there = take_lowest_rank(&departed);
        int here = find_job_rank(&start->group, job_rank(&parent->group, there));
        if (here < 0 || !has_rank(missing, here))
            continue;
        *gone |= rank_bit(here);
        if (names_a_death)
            continue;
        names_a_death = arena_with_standing(&parent->arena, rank_bit(there), STANDING_PRESENT);
        result = fail(FERRY_PEER_LOST, "rank %d (pid %d) %s during start-up",
                      job_rank(&start->group, here), parent->arena.blocks[there].pid,
                      names_a_death ? "ended" : "left");
    }
    if (start->fails_with_parent)
        TRY(arena_failure(&parent->arena));
    return result;
}

/* Shows the wait to `ferry status`, and gives up if the user has interrupted it. */
static ferry_result attend(const struct start *start, uint64_t missing) {
    const struct meeting *meeting = &start->meeting;
    int64_t now = clock_now(), waited = now - (meeting->deadline - meeting->timeout);
    if (start->endpoint)
        journal_note_stall(&start->endpoint->watch.scribe,
                           &(struct stall){{.what.kind = KIND_START_UP}, missing, waited, now});
    const ferry_config *config = &start->config;
    if (waited < PATIENCE_WHEN_INTERRUPTED || !config->is_interrupted ||
        !config->is_interrupted(config->context))
        return FERRY_OK;
    struct text ranks = {0};
    text_add_ranks(&ranks, &start->group, missing);
    return fail(FERRY_INTERRUPTED, "rank %d was interrupted in start-up waiting for %s",
                job_rank(&start->group, meeting->rank), ranks.string);
}

static ferry_result look_around(const struct meeting *meeting, uint64_t missing, uint64_t *gone) {
    const struct start *start = (const struct start *)meeting;
    *gone = 0;
    TRY(check_parent(start, missing, gone));
    ferry_result result = attend(start, missing);
    if (result != FERRY_OK)
        *gone = missing;
    return result;
}

void start_begin(struct start *start, int rank, int size, const ferry_config *config) {
    *start = (struct start){.meeting = {rank, size, &start->group, .look_around = look_around}};
    if (config)
        start->config = *config;
    group_init(&start->group, size, start->config.job_ranks, start->config.name);
    struct meeting *meeting = &start->meeting;
    meeting->failure = endpoint_create(&start->config, &start->group, rank, &start->endpoint);
    if (meeting->failure == FERRY_OK) {
        meeting->timeout = start->endpoint->timeout;
        meeting->terms = start->endpoint->wishes;
    } else {
        meeting->timeout = FAILED_START_LINGER;
        snprintf(start->failure_message, sizeof start->failure_message, "%s", ferry_last_error());
    }
    meeting->deadline = clock_now() + meeting->timeout;
}

/* Also makes this rank's own failure the latest error again, which is what a meeting passes on. */
static struct arena *arena_for_meeting(struct start *start, struct arena *spare) {
    if (start->endpoint) {
        start->endpoint->notice->group_id = fingerprint(0, start->meeting.address.name);
        return &start->endpoint->arena;
    }
    set_error_message("%s", start->failure_message);
    return spare;
}

ferry_result start_host(struct start *start, int listener) {
    struct arena spare = {0};
    return meeting_host(&start->meeting, listener, arena_for_meeting(start, &spare));
}

ferry_result start_join(struct start *start) {
    struct arena spare = {0};
    return meeting_join(&start->meeting, arena_for_meeting(start, &spare), &start->absence);
}

ferry_result start_pause(const struct start *start) {
    const struct meeting *meeting = &start->meeting;
    int64_t left = meeting->deadline - clock_now();
    if (left <= 0)
        return fail(FERRY_TIMEOUT, "timed out after %g s in start-up waiting for rank %d",
                    (double)meeting->timeout / SECOND, job_rank(&start->group, 0));
    uint64_t gone = 0;
    TRY(check_parent(start, all_ranks(meeting->size), &gone));
    TRY(attend(start, rank_bit(0)));
    sleep_for(CLAMP((meeting->timeout - left) / 8, 100 * MICROSECOND, 20 * MILLISECOND));
    return FERRY_OK;
}

ferry_result start_fail_without_host(const struct start *start) {
    uint64_t gone = 0;
    TRY(check_parent(start, all_ranks(start->meeting.size), &gone));
    return fail(FERRY_PEER_LOST, "rank %d ended or gave up during start-up",
                job_rank(&start->group, 0));
}

ferry_result start_end(struct start *start, ferry_result result, ferry_comm **comm) {
    if (!start->endpoint)
        return fail(start->meeting.failure, "%s", start->failure_message);
    if (result != FERRY_OK) {
        aside_about_failed_start();
        endpoint_release(start->endpoint);
        return result;
    }
    endpoint_open(start->endpoint);
    *comm = (ferry_comm *)start->endpoint;
    return FERRY_OK;
}
