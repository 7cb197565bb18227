/* This comes first, as its parameters have the names of the suite's globals. */
#include "comm/proof.h"

#include "devices.h"
#include "job.h"
#include "sim/device.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { SECONDS_ALLOWED = 120, MAX_VARIABLES = 2048 };
/* After one rank has failed, the others get this long to say what they have seen. */
#define LAST_WORDS SECOND

static struct job {
    const struct test_case *const *cases;
    int count;
    const char *kind;
    bool reports;
    struct shared {
        pthread_barrier_t all_ranks;
        int passed; /* not counting the last case, which passes only when the ranks have ended */
        int64_t case_began;
    } * shared;
} job;

static void report(bool has_passed) {
    struct shared *shared = job.shared;
    int64_t now = clock_now();
    if (job.reports)
        dprintf(STDOUT_FILENO, "%s %s %.2f s\n", has_passed ? "passed" : "FAILED",
                job.cases[shared->passed]->name, (double)(now - shared->case_began) / SECOND);
    shared->passed += has_passed;
    shared->case_began = now;
}

/* ---- A rank ---- */

static void count_error(void *context, ferry_result result, const char *message) {
    CHECK(result != FERRY_OK && *message);
    sleep_for(50 * MILLISECOND); /* a stream that is released too early gets ahead of this */
    atomic_fetch_add((atomic_int *)context, 1);
}

void meet_all_ranks(void) {
    pthread_barrier_wait(&job.shared->all_ranks);
}

void prove_kernels(ferry_comm *of) {
    OK(proof_run(of, device));
    CHECK(of->sched.exec.kernels.proved);
    meet_all_ranks();
}

static void run_case(const struct test_case *test) {
    ferry_config config = {sizeof config, .on_error = count_error, .context = &errors_reported,
                           .device = device};
    alarm(SECONDS_ALLOWED);
    comm = NULL;
    atomic_store(&errors_reported, 0);
    if (ranks_are_threads)
        OK(ferry_comm_create(&comm, size, &store, rank, &config));
    else if (!(test->flags & NO_COMM))
        OK(ferry_comm_create_from_env(&comm, &config));
    if (comm && is_on_ze_kernels() && !(test->flags & BEFORE_PROOF))
        prove_kernels(comm);

    sim_device_let_copies_race(test->flags & (ENDS_IN_ERROR | MEETS_AN_ERROR) &&
                               (in_stream_order() || test->flags & NEEDS_KERNELS));
    test->run();

    if (frees_must_wait())
        meet_all_ranks();
    if (comm)
        CHECK_THAT((ferry_comm_destroy(comm) != FERRY_OK) == !!(test->flags & ENDS_IN_ERROR), "%s",
                   ferry_last_error());
}

/* A case that makes its own communicator may have changed the settings first. */
static char *first_environment[MAX_VARIABLES];

static void save_environment(void) {
    for (int i = 0; (first_environment[i] = environ[i]); i++)
        CHECK(i + 1 < MAX_VARIABLES);
}

static void restore_environment(void) {
    static char *restored[MAX_VARIABLES];
    environ = memcpy(restored, first_environment, sizeof restored);
}

static void *run_rank(void *number) {
    rank = (int)(intptr_t)number;
    devices_open(job.kind);
    for (int i = 0; i < job.count - 1; i++) {
        run_case(job.cases[i]);
        if (job.cases[i]->flags & NO_COMM)
            restore_environment();
        meet_all_ranks();
        if (rank == 0)
            report(true);
        meet_all_ranks();
    }
    run_case(job.cases[job.count - 1]);
    devices_close();
    return NULL;
}

static void run_threads(void) {
    pthread_t threads[FERRY_MAX_RANKS];
    int count = size;
    for (int number = 0; number < count; number++)
        CHECK(pthread_create(&threads[number], NULL, run_rank, (void *)(intptr_t)number) == 0);
    for (int number = 0; number < count; number++)
        pthread_join(threads[number], NULL);
}

static void run_process(int number) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(SECONDS_ALLOWED);
    if (ranks_are_threads) {
        run_threads();
    } else {
        move_to_host(number);
        set_number("RANK", number);
        save_environment();
        run_rank((void *)(intptr_t)number);
    }
    exit(EXIT_SUCCESS);
}

/* ---- The supervisor ---- */

static void name_the_job(void) {
    static int jobs;
    char name[48];
    snprintf(name, sizeof name, "suite-%d-%d", getpid(), jobs++);
    setenv("MASTER_ADDR", name, !getenv("SUITE_HOSTS"));
    set_number("MASTER_PORT", 1);
    set_number("WORLD_SIZE", size);
}

/* Returns whether the process has ended as it should. */
static bool reap(pid_t pid, pid_t *processes, int count, int status) {
    for (int i = 0; i < count; i++)
        processes[i] = processes[i] == pid ? 0 : processes[i];
    bool was_meant =
        status == SIGKILL || status == SIGTERM || status == W_EXITCODE(STATUS_OF_A_FAILING_RANK, 0);
    if (status == 0 || (job.cases[0]->flags & KILLS_A_RANK && was_meant))
        return true;
    fprintf(stderr, "a rank's wait status is %#x\n", status);
    return false;
}

/* Returns whether all have ended as they should. */
static bool await_processes(pid_t *processes, int count) {
    int status;
    pid_t pid;
    while ((pid = wait(&status)) > 0 && reap(pid, processes, count, status))
        continue;
    if (pid < 0)
        return true;
    for (int64_t deadline = clock_now() + LAST_WORDS;
         clock_now() < deadline && (pid = waitpid(-1, &status, WNOHANG)) >= 0;)
        if (pid)
            reap(pid, processes, count, status);
        else
            sleep_for(10 * MILLISECOND);
    for (int i = 0; i < count; i++)
        if (processes[i] && kill(processes[i], SIGKILL) == 0)
            waitpid(processes[i], NULL, 0);
    return false;
}

static struct shared *create_shared(void) {
    struct shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t attributes;
    CHECK(shared != MAP_FAILED && pthread_barrierattr_init(&attributes) == 0 &&
          pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED) == 0 &&
          pthread_barrier_init(&shared->all_ranks, &attributes, (unsigned)size) == 0);
    shared->case_began = clock_now();
    return shared;
}

int job_run(const struct test_case *const *cases, int count, const char *kind, bool reports) {
    pid_t processes[FERRY_MAX_RANKS];
    int process_count = ranks_are_threads ? 1 : size;
    job = (struct job){cases, count, kind, reports, create_shared()};
    store_clear();
    if (!ranks_are_threads)
        name_the_job();
    for (int number = 0; number < process_count; number++) {
        processes[number] = fork();
        CHECK(processes[number] >= 0);
        if (processes[number] == 0)
            run_process(number);
    }
    report(await_processes(processes, process_count));
    int passed = job.shared->passed;
    munmap(job.shared, sizeof *job.shared);
    return passed;
}
