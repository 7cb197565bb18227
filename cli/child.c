#include "child.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "inspect/inspect.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A child that is stuck inside the kernel's GPU driver cannot be killed, and is left behind. */
#define TIME_TO_DIE (2 * SECOND)
/* After one child has failed, the others get this long to notice and to let their cards go idle. */
#define TIME_TO_FOLLOW (3 * SECOND)
#define TIME_TO_END_KERNELS SECOND

struct shared {
    struct outcome {
        ferry_result result;
        char message[MESSAGE_BYTES];
    } outcomes[FERRY_MAX_HOST_RANKS];
    /* Its exit fails the others, which may be reaped before it. */
    _Atomic(struct outcome *) first_failure;
    _Alignas(max_align_t) char data[];
};

struct children {
    int count, running;
    pid_t pids[FERRY_MAX_HOST_RANKS]; /* 0 once reaped */
    struct shared *shared;
};

static struct outcome *own_outcome;

void child_exit_at_once(void) {
    own_outcome->result = FERRY_OK;
    ferry_prepare_exit();
    _exit(EXIT_SUCCESS);
}

/* The library ends a child's kernels on SIGTERM, and could not on SIGKILL. */
static void end_with_parent(void) {
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    signal(SIGTERM, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &term, NULL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
}

static _Noreturn void be_child(int child, ferry_result (*run)(int, void *), struct shared *shared,
                               pid_t parent) {
    end_with_parent();
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    struct outcome *outcome = own_outcome = &shared->outcomes[child];
    outcome->result = run(child, shared->data);
    snprintf(outcome->message, sizeof outcome->message, "%s", ferry_last_error());
    if (outcome->result != FERRY_OK)
        atomic_compare_exchange_strong(&shared->first_failure, &(struct outcome *){NULL}, outcome);
    ferry_prepare_exit();
    inspect_wait_before_exit();
    if (outcome->result == FERRY_OK)
        exit(EXIT_SUCCESS);
    _exit(EXIT_FAILURE); /* a driver's exit handlers may wait for a broken card */
}

static ferry_result result_of(struct shared *shared, int child, int status) {
    const struct outcome *outcome = &shared->outcomes[child];
    const struct outcome *first = atomic_load(&shared->first_failure);
    if (first && outcome->result != FERRY_OK && outcome->result != FERRY_PENDING)
        return fail(first->result, "%.*s", MESSAGE_BYTES - 1, first->message);
    if (WIFSIGNALED(status))
        return fail(FERRY_SYSTEM_ERROR, "the process was ended by signal %d (%s)", WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    if (status != 0 || outcome->result == FERRY_PENDING)
        return fail(FERRY_SYSTEM_ERROR, "the process exited with status %d", WEXITSTATUS(status));
    return FERRY_OK;
}

/* Collects a child's status. Gives false if the child is still running, or was collected
 * earlier. */
static bool reap(struct children *children, int child, int *status) {
    if (!children->pids[child] || waitpid(children->pids[child], status, WNOHANG) <= 0)
        return false;
    children->pids[child] = 0;
    children->running--;
    return true;
}

static ferry_result await_all(struct children *children, int64_t timeout) {
    for (int64_t start = clock_now(); children->running; sleep_for(MILLISECOND)) {
        for (int child = 0, status; child < children->count; child++)
            if (reap(children, child, &status))
                TRY(result_of(children->shared, child, status));
        if (children->running && clock_now() - start > timeout)
            return fail(FERRY_TIMEOUT, "no answer within %g s", (double)timeout / SECOND);
    }
    return FERRY_OK;
}

static void reap_for(struct children *children, int64_t duration) {
    for (int64_t start = clock_now(); children->running && clock_now() - start < duration;) {
        sleep_for(MILLISECOND);
        for (int child = 0, status; child < children->count; child++)
            reap(children, child, &status);
    }
}

static void signal_all(const struct children *children, int signal) {
    for (int child = 0; child < children->count; child++)
        if (children->pids[child])
            kill(children->pids[child], signal);
}

static void end_all(struct children *children) {
    if (children->running < children->count)
        reap_for(children, TIME_TO_FOLLOW);
    signal_all(children, SIGTERM);
    reap_for(children, TIME_TO_END_KERNELS);
    signal_all(children, SIGKILL);
    reap_for(children, TIME_TO_DIE);
}

static ferry_result start_all(struct children *children, int count,
                              ferry_result (*run)(int, void *)) {
    pid_t parent = getpid();
    signal(SIGCHLD, SIG_DFL); /* exit statuses are lost if SIGCHLD is ignored */
    fflush(NULL);
    for (; children->count < count; children->running = ++children->count) {
        children->shared->outcomes[children->count].result = FERRY_PENDING;
        pid_t pid = fork();
        if (pid == 0)
            be_child(children->count, run, children->shared, parent);
        if (pid < 0)
            return fail_system("cannot start a process");
        children->pids[children->count] = pid;
    }
    return FERRY_OK;
}

ferry_result children_run(int count, ferry_result (*run)(int child, void *data), void *data,
                          size_t bytes, int64_t timeout) {
    struct children children = {.shared = mmap(NULL, sizeof(struct shared) + bytes,
                                               PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                                               -1, 0)};
    if (children.shared == MAP_FAILED)
        return fail_system("cannot share memory with a process");
    memcpy(children.shared->data, data, bytes);
    ferry_result result = start_all(&children, count, run);
    if (result == FERRY_OK)
        result = await_all(&children, timeout);
    end_all(&children);
    memcpy(data, children.shared->data, bytes);
    munmap(children.shared, sizeof(struct shared) + bytes);
    return result;
}
