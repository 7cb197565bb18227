/* suite --list DEVICE RANKS   names the cases that apply
 * suite CASE DEVICE RANKS     runs one; devices.h lists the devices
 *
 * With SUITE_THREADS set, the ranks are threads. SUITE_NO_RACES lists no case that has a data race
 * on purpose. SUITE_HOSTS has the file of a network namespace for each rank, with spaces between.
 */
#include "devices.h"
#include "sim/device.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { MAX_CASES = 512, SECONDS_ALLOWED = 120 };

static struct test_case {
    const char *name;
    void (*run)(void);
    int flags;
} cases[MAX_CASES];
static int case_count;

void register_case(const char *name, void (*run)(void), int flags) {
    CHECK(case_count < MAX_CASES);
    cases[case_count++] = (struct test_case){name, run, flags};
}

static bool applies(const struct test_case *test, const char *kind) {
    return !(test->flags & RACES_ON_PURPOSE && getenv("SUITE_NO_RACES")) &&
           !(test->flags & (getenv("SUITE_HOSTS") ? ONE_HOST : SEVERAL_HOSTS)) &&
           !(test->flags & THREE_OR_MORE && size < 3) &&
           !(ranks_are_threads &&
             test->flags & (OWN_PROCESS | NO_COMM | KILLS_A_RANK | NO_HARDWARE)) &&
           !(test->flags & HOST_ONLY && strcmp(kind, "cpu") != 0) &&
           !(test->flags & DEVICE_ONLY && strcmp(kind, "cpu") == 0) &&
           !(test->flags & SIM_ONLY && strncmp(kind, "sim", 3) != 0) &&
           !(test->flags & NO_HARDWARE && (!strcmp(kind, "cpu") || !strcmp(kind, "cuda"))) &&
           !(test->flags & BY_NAME) && !(test->flags & NEEDS_PEERS && size < 2);
}

static void count_error(void *context, ferry_result result, const char *message) {
    CHECK(result != FERRY_OK && *message);
    sleep_for(50 * MILLISECOND); /* a stream that is released too early gets ahead of this */
    atomic_fetch_add((atomic_int *)context, 1);
}

static const struct test_case *chosen;
static const char *chosen_kind;

static void *run_rank(void *number) {
    rank = (int)(intptr_t)number;
    devices_open(chosen_kind);
    ferry_config config = {sizeof config, .on_error = count_error, .context = &errors_reported};
    if (ranks_are_threads)
        OK(ferry_comm_create(&comm, size, &store, rank, &config));
    else if (!(chosen->flags & NO_COMM))
        OK(ferry_comm_create_from_env(&comm, &config));

    if (chosen->flags & (ENDS_IN_ERROR | MEETS_AN_ERROR) && in_stream_order())
        sim_device_let_copies_race();
    chosen->run();

    if (comm)
        CHECK_THAT((ferry_comm_destroy(comm) != FERRY_OK) == !!(chosen->flags & ENDS_IN_ERROR),
                   "%s", ferry_last_error());
    devices_close();
    return NULL;
}

static void run_process(int number) {
    move_to_host(number);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(SECONDS_ALLOWED);
    set_number("RANK", number);
    run_rank((void *)(intptr_t)number);
    exit(EXIT_SUCCESS);
}

static int run_threads(void) {
    pthread_t threads[FERRY_MAX_RANKS];
    int count = size;
    alarm(SECONDS_ALLOWED);
    for (int number = 0; number < count; number++)
        CHECK(pthread_create(&threads[number], NULL, run_rank, (void *)(intptr_t)number) == 0);
    for (int number = 0; number < count; number++)
        pthread_join(threads[number], NULL);
    return EXIT_SUCCESS;
}

static int run_case(const struct test_case *test, const char *kind) {
    chosen = test;
    chosen_kind = kind;
    /* Outside the tests' own network namespaces, a unique id must open no port. */
    if (!getenv("SUITE_HOSTS"))
        setenv("FERRY_INTERFACE", "lo", true);
    if (ranks_are_threads)
        return run_threads();
    char job[32];
    snprintf(job, sizeof job, "suite-%d", getpid());
    setenv("MASTER_ADDR", job, !getenv("SUITE_HOSTS"));
    set_number("MASTER_PORT", 1);
    set_number("WORLD_SIZE", size);
    for (int number = 0; number < size; number++) {
        pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid == 0)
            run_process(number);
    }
    for (int status; wait(&status) > 0;)
        CHECK_THAT(status == 0 || (test->flags & KILLS_A_RANK && status == SIGKILL),
                   "a rank's wait status is %#x", status);
    return EXIT_SUCCESS;
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    size = (int)strtol(arguments[3], NULL, 10);
    ranks_are_threads = getenv("SUITE_THREADS") != NULL;
    bool listing = strcmp(arguments[1], "--list") == 0;
    for (const struct test_case *test = cases; test < cases + case_count; test++)
        if (listing && applies(test, arguments[2]))
            puts(test->name);
        else if (strcmp(test->name, arguments[1]) == 0)
            return run_case(test, arguments[2]);
    CHECK_THAT(listing, "no such case");
    return EXIT_SUCCESS;
}
