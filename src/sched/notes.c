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

bool notes_visit(void (*visit)(struct notes *notes, void *context), void *context) {
    for (int tries = 0; pthread_mutex_trylock(&lock) != 0; sched_yield())
        if (++tries == MAX_TRIES)
            return false;
    for (struct notes *notes = open_notes; notes; notes = notes->next)
        visit(notes, context);
    pthread_mutex_unlock(&lock);
    return true;
}

struct telling {
    const struct notes *source;
    struct cross_comm_note note;
    bool is_urgent;
};

static void write_note(struct notes *other, void *context) {
    const struct telling *telling = context;
    const struct notes *source = telling->source;
    const struct arena *arena = other->context->arena;
    if (source &&
        (other == source || arena_global_rank(arena) != arena_global_rank(source->context->arena)))
        return;
    store_words(&arena_own_block(arena)->note, &telling->note, sizeof telling->note);
    if (telling->is_urgent && other->context->net)
        net_send_flight_record_now(other->context->net);
}

/* Writes to the other communicators of the source's rank, or without a source to all. Returns
 * whether it could. */
static bool tell(const struct notes *source, const struct text *words, int64_t lifetime) {
    struct telling telling = {
        source, {.good_until = clock_now() + lifetime}, lifetime == FAILURE_LIFETIME};
    struct cross_comm_note *note = &telling.note;
    snprintf(note->words, sizeof note->words, "%.*s", (int)sizeof note->words - 1, words->string);
    return notes_visit(write_note, &telling);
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
