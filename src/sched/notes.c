#include "sched/notes.h"

#include "base/shared_words.h"
#include "net/net.h"

#include <stdio.h>
#include <string.h>

#define MIN_STALL (100 * MILLISECOND)
#define STALL_LIFETIME SECOND
/* After this long, the program has probably recovered from the failure. */
#define FAILURE_LIFETIME (60 * SECOND)
/* For this long, a note of a stall does not replace a note of a failure. */
#define FAILURE_PRECEDENCE (5 * SECOND)
#define FAILURE_WORDS "has seen a failure in another group: "
enum { MAX_TRIES = 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct notes *open_notes;
static _Atomic int64_t no_stalls_until;

void notes_open(struct notes *notes, const struct exec_context *context) {
    pthread_mutex_lock(&lock);
    notes->context = context;
    notes->next = open_notes;
    open_notes = notes;
    pthread_mutex_unlock(&lock);
}

void notes_close(struct notes *notes) {
    pthread_mutex_lock(&lock);
    struct notes **link = &open_notes;
    while (*link != notes)
        link = &(*link)->next;
    *link = notes->next;
    pthread_mutex_unlock(&lock);
}

void notes_forget_after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    open_notes = NULL;
}

/* Writes to the other communicators of the source's rank, or without a source to all. A poll must
 * not block, so this returns false if the lock stays taken. */
static bool tell(const struct notes *source, const struct text *words, int64_t lifetime) {
    struct cross_comm_note note = {.good_until = clock_now() + lifetime};
    snprintf(note.words, sizeof note.words, "%.*s", (int)sizeof note.words - 1, words->string);
    for (int tries = 0; pthread_mutex_trylock(&lock) != 0; sched_yield())
        if (++tries == MAX_TRIES)
            return false;
    for (const struct notes *other = open_notes; other; other = other->next) {
        const struct arena *arena = other->context->arena;
        if (source && (other == source ||
                       arena_global_rank(arena) != arena_global_rank(source->context->arena)))
            continue;
        store_words(&arena_own_block(arena)->note, &note, sizeof note);
        if (lifetime == FAILURE_LIFETIME && other->context->net)
            net_send_flight_record_now(other->context->net);
    }
    pthread_mutex_unlock(&lock);
    return true;
}

void notes_tell_stall(struct notes *notes, const struct stall *stall) {
    struct arena *arena = notes->context->arena;
    if (!any_rank(stall->ranks) || stall->waited < MIN_STALL ||
        stall->seen_at < notes->next_stall || stall->seen_at < atomic_load(&no_stalls_until) ||
        arena_has_failed(arena))
        return;
    notes->next_stall = stall->seen_at + STALL_LIFETIME / 4;
    struct text words = {0};
    text_add(&words, "waits in another group, in ");
    text_add_op(&words, arena->rank_map, &stall->call);
    text_add(&words, ", for ");
    text_add_ranks(&words, arena->rank_map, stall->ranks);
    tell(notes, &words, STALL_LIFETIME);
}

/* Along a chain of communicators, only the first cause is passed on. */
static bool tell_latest_error(const struct notes *source) {
    const char *earlier = strstr(ferry_last_error(), FAILURE_WORDS);
    struct text words = {0};
    text_add(&words, "%s%s", earlier ? "" : FAILURE_WORDS, earlier ? earlier : ferry_last_error());
    atomic_store(&no_stalls_until, clock_now() + FAILURE_PRECEDENCE);
    return tell(source, &words, FAILURE_LIFETIME);
}

ferry_result notes_tell_failure(struct notes *notes) {
    ferry_result result = arena_failure(notes->context->arena);
    if (result != FERRY_ABORTED && !atomic_load(&notes->failure_is_told))
        atomic_store(&notes->failure_is_told, tell_latest_error(notes));
    return result;
}

void notes_tell_failed_start(void) {
    tell_latest_error(NULL);
}
