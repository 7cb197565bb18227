/* replay_kills DEVICE RANKS COUNT [JOBS]
 *
 * COUNT times, a rank is killed at a random moment while all ranks replay a graph. Every result
 * that a survivor gets before its error handler has run must be right, and the error must name the
 * dead rank. Prints the longest times until it did, and until the survivor's stream went on.
 *
 * CUDA starts slowly, so only the victims are new processes, and JOBS jobs share the kills. */
#include "base/text.h"
#include "suite/devices.h"
#include "suite/graphs.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { SECONDS_A_KILL = 120, REPLAYS_AT_ONCE = 3 };

static struct round {
    atomic_int replaying; /* ranks */
    _Atomic int64_t killed_at;
    int64_t until_named[FERRY_MAX_HOST_RANKS], until_free[FERRY_MAX_HOST_RANKS];
} * rounds;

static const char *device_kind;
static uint64_t kills, jobs = 1;

static int victim_of(uint64_t number) {
    return (int)(scramble(number) % (uint64_t)size);
}

/* ---- A rank ---- */

static _Atomic int64_t named_at;

static void check_error(void *number, ferry_result result, const char *message) {
    char words[32];
    snprintf(words, sizeof words, "rank %d (pid ", victim_of(*(uint64_t *)number));
    CHECK_THAT(result == FERRY_PEER_LOST && strstr(message, words) && strstr(message, "in a graph"),
               "%s", message);
    atomic_store(&named_at, clock_now());
}

/* Odd rounds also pass the sum around a ring, so that kills come in messages too. */
static struct graph *capture_round(uint64_t number, struct buffer in, struct buffer sum,
                                   struct buffer passed) {
    capture_begin(stream);
    OK(ferry_all_reduce(in.at, number % 2 ? passed.at : sum.at, in.count, FERRY_UINT32, FERRY_SUM,
                        comm, BLOCKING));
    if (number % 2)
        pass_around_ring(passed.at, sum.at, in.count);
    return capture_end(stream);
}

static void replay_until_the_kill(uint64_t number) {
    struct round *round = &rounds[number];
    alarm(SECONDS_A_KILL);
    atomic_store(&named_at, 0);
    set_number("RANK", rank);
    set_number("MASTER_PORT", 1 + (int)(number % 30000));
    OK(ferry_comm_create_from_env(
        &comm, &(ferry_config){sizeof(ferry_config), .on_error = check_error, .context = &number}));
    struct buffer in = buffer_aligned((size_t)1 << number % 18);
    struct buffer sum = buffer_aligned(in.count), passed = buffer_aligned(in.count);
    struct graph *graph = capture_round(number, in, sum, passed);
    for (int salt = 0;; salt++) {
        buffer_refill(in, salt);
        for (int i = 0; i < REPLAYS_AT_ONCE; i++)
            graph_launch(graph, stream);
        buffer_pull(sum);
        if (atomic_load(&named_at))
            break;
        check_sum(sum.host, sum.count, salt);
        atomic_fetch_add(&round->replaying, salt == 0);
    }
    round->until_named[rank] = atomic_load(&named_at) - atomic_load(&round->killed_at);
    round->until_free[rank] = clock_now() - atomic_load(&round->killed_at);
    CHECK(ferry_comm_destroy(comm) == FERRY_PEER_LOST);
    graph_destroy(graph);
    buffer_free(in);
    buffer_free(sum);
    buffer_free(passed);
}

static void be_survivor(uint64_t first_round, int place) {
    rank = place;
    devices_open(device_kind);
    for (uint64_t number = first_round; number < kills; number += jobs) {
        rank = place + (place >= victim_of(number));
        replay_until_the_kill(number);
    }
    devices_close();
    exit(EXIT_SUCCESS);
}

static void be_victim(uint64_t number) {
    rank = victim_of(number);
    devices_open(device_kind);
    replay_until_the_kill(number);
    exit(EXIT_FAILURE);
}

/* ---- The supervisors, which never open a device ---- */

static pid_t start_child(void) {
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static void await_children(void) {
    for (int status; wait(&status) > 0;)
        CHECK_THAT(status == 0, "a child's wait status is %#x", status);
}

static void kill_in_round(uint64_t number) {
    pid_t victim = start_child();
    if (victim == 0)
        be_victim(number);
    while (atomic_load(&rounds[number].replaying) < size) {
        CHECK_THAT(waitpid(-1, NULL, WNOHANG) == 0, "a rank has ended before kill %d", (int)number);
        sleep_for(MILLISECOND);
    }
    sleep_for((int64_t)(scramble(~number) % (uint64_t)(20 * MILLISECOND)));
    atomic_store(&rounds[number].killed_at, clock_now());
    int status;
    CHECK(kill(victim, SIGKILL) == 0 && waitpid(victim, &status, 0) > 0 && status == SIGKILL);
}

static void run_job(uint64_t first_round) {
    char name[32];
    snprintf(name, sizeof name, "kills-%d", getpid());
    setenv("MASTER_ADDR", name, true);
    set_number("WORLD_SIZE", size);
    for (int place = 0; place < size - 1; place++)
        if (start_child() == 0)
            be_survivor(first_round, place);
    for (uint64_t number = first_round; number < kills; number += jobs)
        kill_in_round(number);
    await_children();
    exit(EXIT_SUCCESS);
}

int main(int count, char **arguments) {
    uint64_t ranks;
    CHECK((count == 4 || (count == 5 && parse_number(arguments[4], &jobs))) &&
          parse_number(arguments[2], &ranks) && parse_number(arguments[3], &kills));
    CHECK(ranks >= 2 && ranks <= FERRY_MAX_HOST_RANKS && jobs >= 1 && kills >= jobs);
    device_kind = arguments[1];
    size = (int)ranks;
    rounds = mmap(NULL, kills * sizeof *rounds, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                  -1, 0);
    CHECK(rounds != MAP_FAILED);
    for (uint64_t job = 0; job < jobs; job++)
        if (start_child() == 0)
            run_job(job);
    await_children();
    int64_t until_named = 0, until_free = 0;
    for (const struct round *round = rounds; round < rounds + kills; round++)
        for (int survivor = 0; survivor < size; survivor++) {
            until_named = MAX(until_named, round->until_named[survivor]);
            until_free = MAX(until_free, round->until_free[survivor]);
        }
    printf("%d kills; at the longest, named after %.0f ms, and the stream went on after %.0f ms\n",
           (int)kills, (double)until_named / MILLISECOND, (double)until_free / MILLISECOND);
    return EXIT_SUCCESS;
}
