#include "engine/process.h"

#include "base/shared_words.h"
#include "base/thread.h"
#include "base/trace_file.h"
#include "device/idle.h"
#include "engine/copier.h"
#include "engine/crew.h"
#include "engine/engine.h"
#include "engine/progress.h"
#include "net/lifeline.h"
#include "net/net.h"
#include "shm/liveness.h"

#include <stdlib.h>
#include <unistd.h>

enum { MOST_TRIES = 16 };

unsigned process_generation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct endpoint *open_endpoints;
static bool prepared;
static atomic_bool renewed;

void process_add(struct endpoint *endpoint) {
    pthread_mutex_lock(&lock);
    endpoint->next_open = open_endpoints;
    open_endpoints = endpoint;
    pthread_mutex_unlock(&lock);
}

void process_remove(struct endpoint *endpoint) {
    pthread_mutex_lock(&lock);
    struct endpoint **link = &open_endpoints;
    while (*link && *link != endpoint)
        link = &(*link)->next_open;
    if (*link)
        *link = endpoint->next_open;
    pthread_mutex_unlock(&lock);
}

bool process_leave_note(const struct endpoint *source, const struct cross_comm_note *note,
                        bool is_urgent) {
    for (int tries = 0; pthread_mutex_trylock(&lock) != 0; sched_yield())
        if (++tries == MOST_TRIES)
            return false;
    for (struct endpoint *endpoint = open_endpoints; endpoint; endpoint = endpoint->next_open) {
        if (source && (endpoint == source ||
                       arena_global_rank(&endpoint->arena) != arena_global_rank(&source->arena)))
            continue;
        store_words(&arena_own_block(&endpoint->arena)->note, note, sizeof *note);
        if (is_urgent && endpoint->net)
            net_hurry_flight_record(endpoint->net);
    }
    pthread_mutex_unlock(&lock);
    return true;
}

/* Peers may need this rank's sums, so a clean exit finishes them. A failing one must not linger. */
static void finish_at_exit(int status, void *unused) {
    (void)unused;
    /* That pass can never end, and no other can begin. */
    if (progress_is_interrupted())
        return;
    pthread_mutex_lock(&lock);
    for (struct endpoint *endpoint = open_endpoints; endpoint; endpoint = endpoint->next_open) {
        if (status == 0 || !atomic_load(&endpoint->outstanding))
            continue;
        set_error_message("rank %d (pid %d) exited with status %d and calls in flight",
                          arena_global_rank(&endpoint->arena), getpid(), status);
        endpoint_abort(endpoint);
    }
    for (struct endpoint *endpoint = open_endpoints; endpoint; endpoint = endpoint->next_open) {
        bool busy = atomic_load(&endpoint->outstanding);
        endpoint_drain(endpoint);
        /* Not "left": an exit handler that runs later may still make calls. */
        if (status == 0)
            endpoint_depart(endpoint, RANK_EXITING);
        if (status == 0 && busy && arena_failure(&endpoint->arena) != FERRY_OK)
            log_line("at exit: %s", ferry_last_error());
    }
    pthread_mutex_unlock(&lock);
    idle_pause(); /* a card's own handler may have run before this work */
}

/* A destructor runs after all exit handlers, any of which may still receive. */
__attribute__((destructor)) static void report_unreceived_at_exit(void) {
    if (progress_is_interrupted() || pthread_mutex_trylock(&lock) != 0)
        return;
    for (struct endpoint *endpoint = open_endpoints; endpoint; endpoint = endpoint->next_open)
        if (atomic_load(&arena_own_block(&endpoint->arena)->state) == RANK_EXITING) {
            arena_set_state(&endpoint->arena, RANK_LEFT);
            transfers_report_unreceived(endpoint);
        }
    pthread_mutex_unlock(&lock);
}

static void lock_for_fork(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_after_fork(void) {
    pthread_mutex_unlock(&lock);
}

/* The child has neither the threads nor the mappings. It may make communicators of its own. */
static void forget_after_fork(void) {
    process_generation++;
    open_endpoints = NULL;
    liveness_forget_after_fork();
    lifelines_forget_after_fork();
    status_page_forget_after_fork();
    trace_file_forget_after_fork();
    threads_forget_after_fork();
    cores_forget_after_fork();
    engine_forget_after_fork();
    proxy_forget_after_fork();
    pool_forget_after_fork();
    progress_forget_after_fork();
    pthread_mutex_unlock(&lock);
}

ferry_result process_prepare(void) {
    static pthread_mutex_t preparing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&preparing);
    prepared =
        prepared || (on_exit(finish_at_exit, NULL) == 0 &&
                     pthread_atfork(lock_for_fork, unlock_after_fork, forget_after_fork) == 0);
    bool done = prepared;
    pthread_mutex_unlock(&preparing);
    return done ? FERRY_OK : fail(FERRY_SYSTEM_ERROR, "cannot register handlers for exit and fork");
}

void process_renew_exit_handler(void) {
    if (!atomic_exchange(&renewed, true))
        on_exit(finish_at_exit, NULL);
}
