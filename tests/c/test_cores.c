/* test_cores CASE
 *
 * Checks which cores Ferry's threads get, and the count of cores for each rank. The caller chooses
 * the process's cores with taskset. */
#include "base/cores.h"
#include "base/thread.h"
#include "check.h"

#include <errno.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static cpu_set_t mask_of(pid_t thread) {
    cpu_set_t mask;
    CHECK(sched_getaffinity(thread, sizeof mask, &mask) == 0);
    return mask;
}

/* Pins the calling thread to the highest core in `mask`. */
static void pin_within(cpu_set_t mask) {
    int core = CPU_SETSIZE - 1;
    while (!CPU_ISSET(core, &mask))
        core--;
    CPU_ZERO(&mask);
    CPU_SET(core, &mask);
    CHECK(sched_setaffinity(0, sizeof mask, &mask) == 0);
}

static void *sleep_forever(void *unused) {
    for (;;)
        pause();
    return unused;
}

static void start_sleepers(int count) {
    for (pthread_t thread; count; count--)
        CHECK(pthread_create(&thread, NULL, sleep_forever, NULL) == 0);
}

static void *store_own_mask(void *mask) {
    *(cpu_set_t *)mask = mask_of(0);
    return NULL;
}

static cpu_set_t mask_of_a_ferry_thread(void) {
    cpu_set_t mask;
    pthread_t thread;
    OK(thread_start_joinable("ferry-test", store_own_mask, &mask, &thread));
    pthread_join(thread, NULL);
    return mask;
}

/* ---- Affinity ---- */

/* Prints the number of cores of the caller, of a thread that Ferry starts, and of the survey. */
static void as_started(void) {
    cpu_set_t before = mask_of(0), started = mask_of_a_ferry_thread();
    struct cores cores;
    cores_survey("", &cores);
    cpu_set_t after = mask_of(0);
    CHECK(CPU_EQUAL(&before, &after) && CPU_EQUAL(&started, &cores.allowed));
    printf("%d %d %d\n", CPU_COUNT(&after), CPU_COUNT(&started), CPU_COUNT(&cores.allowed));
}

static void pinned_caller(void) {
    start_sleepers(1);
    pin_within(mask_of(0));
    as_started();
}

/* The program moves its only thread away from where OpenMP has put it. */
static void moved_caller(void) {
    struct cores cores;
    cores_survey("", &cores);
    cpu_set_t own = mask_of(0);
    CPU_XOR(&own, &own, &cores.allowed);
    pin_within(own);
    as_started();
}

/* A thread must still start in a sandbox that forbids setting masks. */
static void refused_mask(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    start_sleepers(1);
    pin_within(mask_of(0));
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                &(struct sock_fprog){COUNT_OF(filter), filter}) == 0);
    cpu_set_t started = mask_of_a_ferry_thread();
    CHECK(CPU_COUNT(&started) == 1);
}

static void warning(void) {
    struct cores cores;
    cores_survey("", &cores);
    cores_warn_if_alone(&cores);
    cores_warn_if_alone(&cores);
}

/* Prints the seconds that the fastest of several surveys took. */
static void survey_time(void) {
    int64_t best = ETERNITY;
    start_sleepers(64);
    for (int i = 0; i < 50; i++) {
        struct cores cores;
        int64_t began = clock_now();
        cores_survey("", &cores);
        int64_t took = clock_now() - began;
        best = MIN(best, took);
    }
    printf("%.6f\n", (double)best / SECOND);
}

/* ---- Shares ---- */

static void *add_and_remove(void *share) {
    for (int i = 0; i < 20000; i++) {
        cores_add_share(*(int *)share);
        CHECK(cores_per_rank() <= *(int *)share);
        cores_remove_share(*(int *)share);
    }
    return NULL;
}

static void shares(void) {
    int numbers[] = {0, 3, 3, 7};
    pthread_t threads[COUNT_OF(numbers)];
    cores_add_share(8);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        CHECK(pthread_create(&threads[i], NULL, add_and_remove, &numbers[i]) == 0);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        pthread_join(threads[i], NULL);
    CHECK(cores_per_rank() == 8);
    cores_remove_share(8);
    CHECK(cores_per_rank() == INT_MAX);
}

static void create_ranks(ferry_comm **comms, int size) {
    ferry_unique_id id;
    OK(ferry_unique_id_create(&id, NULL));
    OK(ferry_group_start());
    for (int rank = 0; rank < size; rank++)
        OK(ferry_comm_create_from_id(&comms[rank], size, &id, rank, NULL));
    OK(ferry_group_end(NULL));
}

static void shares_of_communicators(void) {
    ferry_comm *alone, *crowd[3];
    setenv("FERRY_INTERFACE", "lo", true);
    create_ranks(&alone, 1);
    int roomy = cores_per_rank(), status;
    CHECK(roomy == 1 || roomy == 2); /* a cgroup's quota may allow only one */
    create_ranks(crowd, COUNT_OF(crowd));
    CHECK(cores_per_rank() == 0);
    pid_t child = fork();
    if (child == 0) {
        create_ranks(&alone, 1);
        ferry_comm_destroy(crowd[0]);
        _exit(cores_per_rank() != roomy);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    for (size_t i = 0; i < COUNT_OF(crowd); i++) {
        CHECK(cores_per_rank() == 0);
        OK(ferry_comm_destroy(crowd[i]));
    }
    CHECK(cores_per_rank() == roomy);
    OK(ferry_comm_destroy(alone));
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"as_started", as_started},
        {"pinned_caller", pinned_caller},
        {"moved_caller", moved_caller},
        {"refused_mask", refused_mask},
        {"warning", warning},
        {"survey_time", survey_time},
        {"shares", shares},
        {"shares_of_communicators", shares_of_communicators},
    };
    CHECK(count == 2);
    size_t chosen = 0;
    while (chosen < COUNT_OF(cases) && strcmp(cases[chosen].name, arguments[1]) != 0)
        chosen++;
    CHECK_THAT(chosen < COUNT_OF(cases), "no such case");
    cases[chosen].run();
    return EXIT_SUCCESS;
}
