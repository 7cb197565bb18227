#include "engine/aside.h"

#include "engine/process.h"

#include <stdio.h>
#include <string.h>

#define LEAST_STALL (100 * MILLISECOND)
#define STALL_WORD_LIFETIME SECOND
/* After that, the program has probably got over it. */
#define FAILURE_LIFETIME (60 * SECOND)
/* For so long, word of a stall does not replace word of a failure. */
#define FAILURE_PRECEDENCE (5 * SECOND)
#define FAILURE_WORDS "has seen a failure in another group: "

static _Atomic int64_t no_stalls_until;

static bool tell(const struct endpoint *endpoint, const struct text *words, int64_t lifetime) {
    struct cross_comm_note note = {.good_until = clock_now() + lifetime};
    snprintf(note.words, sizeof note.words, "%.*s", (int)sizeof note.words - 1, words->string);
    return process_leave_note(endpoint, &note, lifetime == FAILURE_LIFETIME);
}

void note_about_stall(struct endpoint *endpoint) {
    const struct stall *stall = watch_stall(&endpoint->watch);
    if (!any_rank(stall->ranks) || stall->waited < LEAST_STALL ||
        stall->seen_at < endpoint->next_note || stall->seen_at < atomic_load(&no_stalls_until) ||
        arena_has_failed(&endpoint->arena))
        return;
    endpoint->next_note = stall->seen_at + STALL_WORD_LIFETIME / 4;
    struct text words = {0};
    text_add(&words, "waits in another group, in ");
    text_add_op(&words, &endpoint->rank_map, &stall->call);
    text_add(&words, ", for ");
    text_add_ranks(&words, &endpoint->rank_map, stall->ranks);
    tell(endpoint, &words, STALL_WORD_LIFETIME);
}

/* Only the first cause is passed along a chain of groups. */
static bool tell_latest_error(const struct endpoint *endpoint) {
    const char *earlier = strstr(ferry_last_error(), FAILURE_WORDS);
    struct text words = {0};
    text_add(&words, "%s%s", earlier ? "" : FAILURE_WORDS, earlier ? earlier : ferry_last_error());
    atomic_store(&no_stalls_until, clock_now() + FAILURE_PRECEDENCE);
    return tell(endpoint, &words, FAILURE_LIFETIME);
}

ferry_result note_about_failure(struct endpoint *endpoint) {
    ferry_result result = arena_failure(&endpoint->arena);
    if (result != FERRY_ABORTED && !atomic_load(&endpoint->failure_is_told))
        atomic_store(&endpoint->failure_is_told, tell_latest_error(endpoint));
    return result;
}

void note_about_failed_start(void) {
    tell_latest_error(NULL);
}
