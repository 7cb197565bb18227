#include "launch.h"

#include "base/numbers.h"
#include "base/random.h"
#include "base/settings.h"
#include "rank_variables.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* After a failure the other ranks get time to report it, and then time to clean up. */
#define TIME_BEFORE_TERM (500 * MILLISECOND)
#define TIME_BEFORE_KILL (5 * SECOND)

static const int watched_signals[] = {SIGCHLD, SIGINT,  SIGTERM, SIGHUP, SIGQUIT,
                                      SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};

struct job {
    int ranks, running;
    /* Each rank leads a process group. An ended rank stays a zombie until the job is over, so that
     * no other process can get its pid. */
    pid_t pids[FERRY_MAX_HOST_RANKS];
    bool ended[FERRY_MAX_HOST_RANKS];
    int status;
    int next_signal;
    int64_t next_signal_at;
};

ferry_result launch_set_token(bool is_for_one_job) {
    const char *name = setting_name(SETTING_JOB_TOKEN), *given = getenv(name);
    char token[TOKEN_BYTES];
    TRY(random_token(token));
    memcpy(token, LOCAL_TOKEN_PREFIX, sizeof LOCAL_TOKEN_PREFIX - 1);
    if (!is_for_one_job)
        token[TOKEN_BYTES - 2] = SHARED_TOKEN_MARK;
    setenv(name, token, is_for_one_job && given && !token_names_one_job(given));
    return FERRY_OK;
}

/* Rank 0 opens its store seconds later, and the kernel could meanwhile give a free port to another
 * program. A socket that is bound and never listens prevents that, and lets in a server with
 * SO_REUSEADDR, such as PyTorch's. */
static ferry_result reserve_port(int *holder, int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_ANY)}};
    socklen_t length = sizeof address;
    *holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*holder >= 0 && bind(*holder, (struct sockaddr *)&address, length) == 0 &&
        setsockopt(*holder, SOL_SOCKET, SO_REUSEADDR, &(int){true}, sizeof(int)) == 0 &&
        getsockname(*holder, (struct sockaddr *)&address, &length) == 0) {
        *port = ntohs(address.sin_port);
        return FERRY_OK;
    }
    ferry_result result = fail_system("cannot find a free port");
    if (*holder >= 0)
        close(*holder);
    return result;
}

static ferry_result set_job_variables(int ranks, int *port_holder) {
    int port = 0;
    TRY(launch_set_token(true));
    TRY(reserve_port(port_holder, &port));
    setenv("MASTER_ADDR", "127.0.0.1", true);
    set_number("MASTER_PORT", port, false);
    set_number("WORLD_SIZE", ranks, true);
    set_number("LOCAL_WORLD_SIZE", ranks, true);
    set_number("ROLE_WORLD_SIZE", ranks, true);
    set_number("GROUP_RANK", 0, true);
    set_number("GROUP_WORLD_SIZE", 1, true);
    /* Limit OpenMP as torchrun does, or every rank starts a thread for every core. */
    if (ranks > 1)
        set_number("OMP_NUM_THREADS", 1, false);
    return FERRY_OK;
}

/* Gives the rank its own session, so that one signal also reaches its children, and the terminal
 * does not deliver Ctrl-C a second time. */
static void become_rank(int rank, pid_t launcher, const sigset_t *signal_mask) {
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher)
        _exit(EXIT_FAILURE);
    sigprocmask(SIG_SETMASK, signal_mask, NULL);
    set_number("RANK", rank, true);
    set_number("LOCAL_RANK", rank, true);
    set_number("ROLE_RANK", rank, true);
}

static void signal_ranks(const struct job *job, int signal) {
    for (int rank = 0; rank < job->ranks; rank++)
        if (kill(-job->pids[rank], signal) != 0)
            kill(job->pids[rank], signal); /* the rank has no process group yet */
}

static void begin_ending(struct job *job, int status) {
    job->status = status;
    job->next_signal = SIGTERM;
    job->next_signal_at = clock_now() + TIME_BEFORE_TERM;
}

static void note_ended_ranks(struct job *job) {
    for (int rank = 0; rank < job->ranks; rank++) {
        siginfo_t end = {0};
        if (job->ended[rank] ||
            waitid(P_PID, (id_t)job->pids[rank], &end, WEXITED | WNOHANG | WNOWAIT) != 0 ||
            !end.si_pid)
            continue;
        job->ended[rank] = true;
        job->running--;
        bool exited = end.si_code == CLD_EXITED;
        if (job->status || (exited && end.si_status == 0))
            continue;
        if (exited)
            log_line("rank %d exited with status %d", rank, end.si_status);
        else
            log_line("rank %d was ended by signal %d (%s)", rank, end.si_status,
                     strsignal(end.si_status));
        begin_ending(job, exited ? end.si_status : 128 + end.si_status);
    }
}

static void supervise(struct job *job, const sigset_t *watched) {
    while (job->running) {
        int64_t left = job->next_signal ? MAX(job->next_signal_at - clock_now(), 0) : 60 * SECOND;
        struct timespec timeout = to_timespec(left);
        int signal = sigtimedwait(watched, NULL, &timeout);
        if (signal == SIGCHLD) {
            note_ended_ranks(job);
        } else if (signal == SIGTSTP) {
            signal_ranks(job, SIGSTOP);
            raise(SIGSTOP);
        } else if (signal > 0) {
            signal_ranks(job, signal);
        } else if (job->next_signal && clock_now() >= job->next_signal_at) {
            signal_ranks(job, job->next_signal);
            job->next_signal = SIGKILL;
            job->next_signal_at = clock_now() + TIME_BEFORE_KILL;
        }
    }
    if (job->status)
        signal_ranks(job, SIGKILL); /* ends any children of a failed job's ranks */
    for (int rank = 0; rank < job->ranks; rank++)
        waitpid(job->pids[rank], NULL, 0);
}

int launch(int ranks, int (*rank_main)(void *context), void *context) {
    int port_holder = -1;
    if (set_job_variables(ranks, &port_holder) != FERRY_OK) {
        log_line("%s", ferry_last_error());
        return EXIT_FAILURE;
    }
    sigset_t watched, before;
    sigemptyset(&watched);
    for (size_t i = 0; i < COUNT_OF(watched_signals); i++)
        sigaddset(&watched, watched_signals[i]);
    signal(SIGCHLD, SIG_DFL); /* exit statuses are lost if SIGCHLD is ignored */
    sigprocmask(SIG_BLOCK, &watched, &before);
    fflush(NULL);

    struct job job = {0};
    pid_t launcher = getpid();
    for (; job.ranks < ranks; job.running = ++job.ranks) {
        pid_t pid = fork();
        if (pid == 0) {
            become_rank(job.ranks, launcher, &before);
            exit(rank_main(context));
        }
        if (pid < 0) {
            log_line("cannot start rank %d: %m", job.ranks);
            begin_ending(&job, EXIT_FAILURE);
            break;
        }
        job.pids[job.ranks] = pid;
    }
    supervise(&job, &watched);
    close(port_holder);
    return job.status;
}
