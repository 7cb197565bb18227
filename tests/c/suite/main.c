/* suite --list DEVICE RANKS   names the cases that apply
 * suite CASE DEVICE RANKS     runs one; devices.h lists the devices */
#include "devices.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { MOST_CASES = 128, SECONDS_ALLOWED = 120 };

int rank, size;
ferry_comm *comm;

atomic_int errors_reported;

static struct test_case {
    const char *name;
    void (*run)(void);
    int flags;
} cases[MOST_CASES];
static int case_count;

void register_case(const char *name, void (*run)(void), int flags) {
    CHECK(case_count < MOST_CASES);
    cases[case_count++] = (struct test_case){name, run, flags};
}

static bool applies(const struct test_case *test, const char *kind) {
    return !(test->flags & HOST_ONLY && strcmp(kind, "cpu") != 0) &&
           !(test->flags & DEVICE_ONLY && strcmp(kind, "cpu") == 0) &&
           !(test->flags & SIM_ONLY && strncmp(kind, "sim", 3) != 0) &&
           !(test->flags & NO_HARDWARE && (!strcmp(kind, "cpu") || !strcmp(kind, "cuda"))) &&
           !(test->flags & BY_NAME) && !(test->flags & NEEDS_PEERS && size < 2);
}

static void count_error(void *context, ferry_result result, const char *message) {
    CHECK(context == &errors_reported && result != FERRY_OK && *message);
    sleep_for(50 * MILLISECOND); /* a stream that is released too early gets ahead of this */
    atomic_fetch_add(&errors_reported, 1);
}

static void set_number(const char *name, int value) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, true);
}

static void run_rank(const struct test_case *test, const char *kind) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(SECONDS_ALLOWED);
    set_number("RANK", rank);
    devices_open(kind);
    ferry_config config = {sizeof config, 0, count_error, &errors_reported};
    if (!(test->flags & NO_COMM))
        OK(ferry_comm_create_from_env(&comm, &config));

    test->run();

    if (comm)
        CHECK_THAT((ferry_comm_destroy(comm) != FERRY_OK) == !!(test->flags & ENDS_IN_ERROR), "%s",
                   ferry_last_error());
    devices_close();
    exit(EXIT_SUCCESS);
}

static int run_case(const struct test_case *test, const char *kind) {
    char job[32];
    snprintf(job, sizeof job, "suite-%d", getpid());
    setenv("MASTER_ADDR", job, true);
    set_number("MASTER_PORT", 1);
    set_number("WORLD_SIZE", size);
    for (rank = 0; rank < size; rank++) {
        pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid == 0)
            run_rank(test, kind);
    }
    for (int status; wait(&status) > 0;)
        CHECK_THAT(status == 0 || (test->flags & KILLS_A_RANK && status == SIGKILL),
                   "a rank's wait status is %#x", status);
    return EXIT_SUCCESS;
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    size = (int)strtol(arguments[3], NULL, 10);
    bool listing = strcmp(arguments[1], "--list") == 0;
    for (const struct test_case *test = cases; test < cases + case_count; test++)
        if (listing && applies(test, arguments[2]))
            puts(test->name);
        else if (strcmp(test->name, arguments[1]) == 0)
            return run_case(test, arguments[2]);
    CHECK_THAT(listing, "no such case");
    return EXIT_SUCCESS;
}
