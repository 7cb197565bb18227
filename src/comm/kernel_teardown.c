#include "comm/kernel_teardown.h"

#include "base/thread.h"
#include "device/idle.h"
#include "exec/kernel.h"

#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

/* For the kernels to see the abort, and for those that were queued behind them to run through. */
#define TIME_TO_END (50 * MILLISECOND)

static const int fatal_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGABRT, SIGTERM, SIGUSR1,
                                    SIGUSR2, SIGPIPE, SIGALRM, SIGXCPU, SIGSEGV, SIGBUS};

/* A signal handler walks the list without the lock, and counts itself as a walker meanwhile. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(ferry_comm *) watched;
static atomic_int walkers;
static atomic_bool main_has_stopped;

static void stop_for_good(int signal) {
    (void)signal;
    atomic_store(&main_has_stopped, true);
    for (;;)
        pause();
}

/* The driver's own threads must go on, as it is one of those that lets the engines go idle. */
static void stop_main_thread(void) {
    struct sigaction action = {.sa_handler = stop_for_good};
    sigfillset(&action.sa_mask);
    if (syscall(SYS_gettid) == getpid() || sigaction(SIGRTMAX, &action, NULL) != 0 ||
        syscall(SYS_tgkill, getpid(), getpid(), SIGRTMAX) != 0)
        return;
    for (int64_t end = clock_now() + TIME_TO_END;
         !atomic_load(&main_has_stopped) && clock_now() < end;)
        sleep_for(100 * MICROSECOND);
}

static void abort_kernels(ferry_comm *comm) {
    char message[80];
    snprintf(message, sizeof message, "rank %d (pid %d) ended", arena_global_rank(&comm->arena),
             getpid());
    atomic_store(&comm->sched.was_aborted_here, true);
    arena_adopt_failure(&comm->arena, FERRY_ABORTED, message);
    uint64_t *trial_control = atomic_load(&comm->sched.exec.kernels.trial_control);
    if (trial_control)
        kernel_store(trial_control, KERNEL_ABORT);
    kernel_announce_failure(&comm->sched.exec);
    FOR_EACH_CHANNEL (channel, &comm->sched.exec, KERNEL_EAGER)
        kernel_abort(&comm->arena, channel);
}

void teardown_visit(void (*visit)(ferry_comm *comm)) {
    atomic_fetch_add(&walkers, 1);
    for (ferry_comm *comm = atomic_load(&watched); comm; comm = atomic_load(&comm->next_watched))
        visit(comm);
    atomic_fetch_sub(&walkers, 1);
}

void teardown_await_visits(void) {
    while (atomic_load(&walkers))
        sleep_for(MILLISECOND);
}

/* A tick that is under way may overwrite the abort, so that is stored again and again. */
void teardown_end_kernels(bool stops_main_thread) {
    if (!atomic_load(&watched))
        return;
    if (stops_main_thread)
        stop_main_thread();
    for (int64_t end = clock_now() + TIME_TO_END; clock_now() < end; sleep_for(MILLISECOND))
        teardown_visit(abort_kernels);
    idle_note_work();
    idle_pause();
}

/* A program's own handler may call the one that it has replaced, and then expects to go on. After
 * a fault it cannot. */
static void on_fatal_signal(int number) {
    struct sigaction action;
    if (number != SIGSEGV && number != SIGBUS &&
        (sigaction(number, NULL, &action) != 0 || action.sa_handler != on_fatal_signal))
        return;
    teardown_end_kernels(true);
    signal(number, SIG_DFL);
    raise(number);
}

/* A container's first process ignores the signals that it does not handle. */
static void catch_fatal_signals(void) {
    for (size_t at = 0; getpid() != 1 && at < COUNT_OF(fatal_signals); at++) {
        struct sigaction before, action = {.sa_handler = on_fatal_signal};
        sigfillset(&action.sa_mask);
        if (sigaction(fatal_signals[at], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(fatal_signals[at], &action, NULL);
    }
}

void teardown_watch(ferry_comm *comm) {
    pthread_mutex_lock(&lock);
    atomic_store(&comm->next_watched, atomic_load(&watched));
    atomic_store(&watched, comm);
    catch_fatal_signals();
    pthread_mutex_unlock(&lock);
}

void teardown_forget(ferry_comm *comm) {
    pthread_mutex_lock(&lock);
    _Atomic(ferry_comm *) *link = &watched;
    while (atomic_load(link) != comm)
        link = &atomic_load(link)->next_watched;
    atomic_store(link, atomic_load(&comm->next_watched));
    pthread_mutex_unlock(&lock);
    teardown_await_visits();
}

void teardown_forget_after_fork(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    atomic_store(&watched, NULL);
    atomic_store(&walkers, 0);
}
