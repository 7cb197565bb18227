#include "comm/start.h"

#include "base/thread.h"

#include <stdio.h>

void start_begin(struct start *start, int rank, int size, const ferry_config *config) {
    *start = (struct start){.meeting = {.rank = rank, .size = size}};
    struct meeting *meeting = &start->meeting;
    meeting->failure = endpoint_create(config, &start->endpoint);
    if (meeting->failure == FERRY_OK) {
        meeting->timeout = start->endpoint->timeout;
        meeting->slot_bytes = start->endpoint->limits.slot_bytes;
    } else {
        meeting->timeout = FAILED_START_LINGER;
        snprintf(start->failure_message, sizeof start->failure_message, "%s", ferry_last_error());
    }
    meeting->deadline = clock_now() + meeting->timeout;
}

/* Also makes this rank's own failure the latest error again, which is what a meeting passes on. */
static struct arena *arena_for_meeting(struct start *start, struct arena *spare) {
    if (start->endpoint)
        return &start->endpoint->arena;
    set_error_message("%s", start->failure_message);
    return spare;
}

ferry_result start_host(struct start *start, int listener) {
    struct arena spare = {0};
    return meeting_host(&start->meeting, listener, arena_for_meeting(start, &spare));
}

ferry_result start_join(struct start *start) {
    struct arena spare = {0};
    return meeting_join(&start->meeting, arena_for_meeting(start, &spare));
}

ferry_result start_pause(const struct start *start) {
    const struct meeting *meeting = &start->meeting;
    int64_t left = meeting->deadline - clock_now();
    if (left <= 0)
        return fail(FERRY_TIMEOUT, "timed out after %g s in start-up waiting for rank 0",
                    (double)meeting->timeout / SECOND);
    sleep_for(CLAMP((meeting->timeout - left) / 8, 100 * MICROSECOND, 20 * MILLISECOND));
    return FERRY_OK;
}

ferry_result start_end(struct start *start, ferry_result result, ferry_comm **comm) {
    if (!start->endpoint)
        return fail(start->meeting.failure, "%s", start->failure_message);
    if (result != FERRY_OK) {
        endpoint_release(start->endpoint);
        return result;
    }
    endpoint_open(start->endpoint);
    *comm = (ferry_comm *)start->endpoint;
    return FERRY_OK;
}
