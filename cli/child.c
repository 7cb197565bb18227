#include "child.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "inspect/inspect.h"

#include <signal.h>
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

struct shared {
    struct outcome {
        ferry_result result;
        char message[MESSAGE_BYTES];
    } outcomes[FERRY_MAX_HOST_RANKS];
    _Alignas(max_align_t) char data[];
};

struct family {
    int count, running;
    pid_t pids[FERRY_MAX_HOST_RANKS]; /* 0 once reaped */
    struct shared *shared;
};

static _Noreturn void be_child(int child, ferry_result (*run)(int, void *), struct shared *shared,
                               pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    struct outcome *outcome = &shared->outcomes[child];
    outcome->result = run(child, shared->data);
    snprintf(outcome->message, sizeof outcome->message, "%s", ferry_last_error());
    inspect_wait_before_exit();
    if (outcome->result == FERRY_OK)
        exit(EXIT_SUCCESS);
    _exit(EXIT_FAILURE); /* a driver's exit handlers may wait for a broken card */
}

static ferry_result judge(const struct outcome *outcome, int status) {
    if (outcome->result != FERRY_OK && outcome->result != FERRY_PENDING)
        return fail(outcome->result, "%.*s", MESSAGE_BYTES - 1, outcome->message);
    if (WIFSIGNALED(status))
        return fail(FERRY_SYSTEM_ERROR, "the process was ended by signal %d (%s)", WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    if (status != 0 || outcome->result == FERRY_PENDING)
        return fail(FERRY_SYSTEM_ERROR, "the process exited with status %d", WEXITSTATUS(status));
    return FERRY_OK;
}

/* Gives false if that child has not just ended. */
static bool reap(struct family *family, int child, int *status) {
    if (!family->pids[child] || waitpid(family->pids[child], status, WNOHANG) <= 0)
        return false;
    family->pids[child] = 0;
    family->running--;
    return true;
}

static ferry_result await_all(struct family *family, int64_t timeout) {
    for (int64_t start = clock_now(); family->running; sleep_for(MILLISECOND)) {
        for (int child = 0, status; child < family->count; child++)
            if (reap(family, child, &status))
                TRY(judge(&family->shared->outcomes[child], status));
        if (family->running && clock_now() - start > timeout)
            return fail(FERRY_TIMEOUT, "no answer within %g s", (double)timeout / SECOND);
    }
    return FERRY_OK;
}

static void reap_for(struct family *family, int64_t duration) {
    for (int64_t start = clock_now(); family->running && clock_now() - start < duration;) {
        sleep_for(MILLISECOND);
        for (int child = 0, status; child < family->count; child++)
            reap(family, child, &status);
    }
}

static void end_all(struct family *family) {
    if (family->running < family->count)
        reap_for(family, TIME_TO_FOLLOW);
    for (int child = 0; child < family->count; child++)
        if (family->pids[child])
            kill(family->pids[child], SIGKILL);
    reap_for(family, TIME_TO_DIE);
}

static ferry_result start_all(struct family *family, int count, ferry_result (*run)(int, void *)) {
    pid_t parent = getpid();
    signal(SIGCHLD, SIG_DFL); /* if it is ignored, exit statuses are lost */
    fflush(NULL);
    for (; family->count < count; family->running = ++family->count) {
        family->shared->outcomes[family->count].result = FERRY_PENDING;
        pid_t pid = fork();
        if (pid == 0)
            be_child(family->count, run, family->shared, parent);
        if (pid < 0)
            return fail_system("cannot start a process");
        family->pids[family->count] = pid;
    }
    return FERRY_OK;
}

ferry_result children_run(int count, ferry_result (*run)(int child, void *data), void *data,
                          size_t bytes, int64_t timeout) {
    struct family family = {.shared =
                                mmap(NULL, sizeof(struct shared) + bytes, PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    if (family.shared == MAP_FAILED)
        return fail_system("cannot share memory with a process");
    memcpy(family.shared->data, data, bytes);
    ferry_result result = start_all(&family, count, run);
    if (result == FERRY_OK)
        result = await_all(&family, timeout);
    end_all(&family);
    memcpy(data, family.shared->data, bytes);
    munmap(family.shared, sizeof(struct shared) + bytes);
    return result;
}
