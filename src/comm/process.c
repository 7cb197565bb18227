#include "comm/process.h"

#include "base/blocked_threads.h"
#include "base/thread.h"
#include "base/trace_file.h"
#include "comm/health.h"
#include "comm/heartbeat.h"
#include "comm/kernel_teardown.h"
#include "comm/leave.h"
#include "device/idle.h"
#include "diag/status_page.h"
#include "exec/pool.h"
#include "exec/proxy.h"
#include "net/net.h"
#include "sched/unreceived.h"
#include "shm/liveness.h"

#include <stdlib.h>
#include <unistd.h>

unsigned process_generation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ferry_comm *open_comms;
static bool prepared;
static atomic_bool renewed[RENEWALS];

void process_add(ferry_comm *comm) {
    pthread_mutex_lock(&lock);
    comm->next_open = open_comms;
    open_comms = comm;
    pthread_mutex_unlock(&lock);
}

void process_remove(ferry_comm *comm) {
    pthread_mutex_lock(&lock);
    ferry_comm **link = &open_comms;
    while (*link && *link != comm)
        link = &(*link)->next_open;
    if (*link)
        *link = comm->next_open;
    pthread_mutex_unlock(&lock);
}

/* Peers may need this rank's part in their ops, so a clean exit finishes those. A failing exit
 * aborts them, as it must not linger. */
static void finish_at_exit(int status, void *unused) {
    (void)unused;
    /* The poll that exit has interrupted can never end, and no other can begin. */
    if (sched_is_polling_here()) {
        teardown_end_kernels(false);
        return;
    }
    pthread_mutex_lock(&lock);
    for (ferry_comm *comm = open_comms; comm; comm = comm->next_open) {
        if (status == 0 ||
            !(sched_is_busy(&comm->sched) || kernel_watch_is_replaying(&comm->sched.kernel_watch)))
            continue;
        set_error_message("rank %d (pid %d) exited with status %d and calls in flight",
                          arena_global_rank(&comm->arena), getpid(), status);
        comm_abort_open(comm);
    }
    if (status != 0)
        teardown_end_kernels(false);
    for (ferry_comm *comm = open_comms; comm; comm = comm->next_open) {
        bool busy = sched_is_busy(&comm->sched);
        atomic_store(&comm->sched.exit_timeout, comm->timeout);
        if (status == 0)
            comm_drain_replays(comm);
        comm_drain(comm);
        atomic_store(&comm->sched.exit_timeout, 0);
        /* The state is not RANK_LEFT, as an exit handler that runs later may still make calls. */
        if (status == 0)
            comm_depart(comm, RANK_EXITING);
        if (status == 0 && busy && arena_failure(&comm->arena) != FERRY_OK)
            log_line("at exit: %s", ferry_last_error());
    }
    pthread_mutex_unlock(&lock);
    idle_pause(); /* a card's own handler may have run before this work */
}

/* A destructor runs after all exit handlers, any of which may still receive. */
__attribute__((destructor)) static void report_unreceived_at_exit(void) {
    if (sched_is_polling_here() || pthread_mutex_trylock(&lock) != 0)
        return;
    for (ferry_comm *comm = open_comms; comm; comm = comm->next_open)
        if (atomic_load(&arena_own_block(&comm->arena)->state) == RANK_EXITING) {
            arena_set_state(&comm->arena, RANK_LEFT);
            report_unreceived(&comm->arena);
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
    open_comms = NULL;
    liveness_forget_after_fork();
    net_forget_after_fork();
    status_page_forget_after_fork();
    trace_file_forget_after_fork();
    threads_forget_after_fork();
    blocked_threads_forget_after_fork();
    cores_forget_after_fork();
    progress_thread_forget_after_fork();
    proxy_forget_after_fork();
    pool_forget_after_fork();
    notes_forget_after_fork();
    teardown_forget_after_fork();
    health_forget_after_fork();
    heartbeat_forget_after_fork();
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

void process_renew_exit_handler(enum renewal reason) {
    if (!atomic_load(&renewed[reason]) && !atomic_exchange(&renewed[reason], true))
        on_exit(finish_at_exit, NULL);
}
