/* chaos DEVICE FIRST_SEED ROUNDS
 *
 * In each round a job runs random calls over two communicators, and one rank is killed or stopped
 * at a random moment. Every other rank must finish with right results, or fail and name that rank.
 * Prints how long after a kill the errors came. SUITE_HOSTS spreads the ranks over hosts.
 *
 * CHAOS_SWITCH has a prefix that runs a command where the hosts' cables end. Then some rounds have
 * an outage of one host, after which all ranks must be right, and some kills come during one. */
#include "base/text.h"
#include "net/libfabric.h"
#include "net/openssl.h"
#include "random_calls.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { MAX_RANKS = 5, CALLS = 40, SECONDS_ALLOWED = 60, SHORT_TIMEOUT_MS = 1500 };
enum phase { BEFORE, FIRST_START, SPLIT, WORKING, IDLE, DESTROY, PHASE_COUNT };

static struct trial {
    uint64_t seed;
    int victim, signal;
    enum phase phase;
    bool has_workers;
    int64_t outage; /* how long; `signal` is 0 if that is all */
} trial;

static struct shared {
    atomic_int ready, victims_phase;
    int64_t failed_at[MAX_RANKS];
    bool timed_out[MAX_RANKS];
    atomic_bool is_over;
} * shared;

/* ---- A rank ---- */

static void enter(enum phase phase) {
    if (rank == trial.victim)
        atomic_store(&shared->victims_phase, phase);
}

static bool names_victim(const char *message) {
    static const char *const forms[] = {"rank %d (pid ",
                                        "rank %d ended ",
                                        "waiting for rank %d",
                                        "rank %d last finished",
                                        "rank %d has finished no call",
                                        ", for rank %d"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        char words[64];
        snprintf(words, sizeof words, forms[i], trial.victim);
        if (strstr(message, words))
            return true;
    }
    return false;
}

/* Forks a worker that outlives the rank, as a DataLoader does. */
static void fork_worker(void) {
    pid_t supervisor = getppid();
    if (!trial.has_workers || fork() != 0)
        return;
    while (!atomic_load(&shared->is_over) && kill(supervisor, 0) == 0)
        sleep_for(2 * MILLISECOND);
    _exit(EXIT_SUCCESS);
}

static ferry_result work(ferry_comm **half, struct random_call *call) {
    /* A rank that dies before it has connected looks like a late one, so the others time out. */
    bool may_time_out = trial.signal == SIGSTOP || trial.phase == FIRST_START;
    /* After the outage of the round before, a host may take a second to find the others again. */
    int timeout_ms = SHORT_TIMEOUT_MS * (getenv("CHAOS_SWITCH") ? 3 : 1);
    ferry_config config = {sizeof config, .timeout_ms = may_time_out ? timeout_ms : 0};
    enter(FIRST_START);
    TRY(ferry_comm_create_from_env(&comm, &config));
    fork_worker();
    enter(SPLIT);
    TRY(ferry_comm_split(comm, rank % 2, -rank, half, NULL));
    enter(WORKING);
    for (uint64_t i = 0; i < CALLS; i++) {
        if (i == CALLS / 2 && rank == trial.victim) {
            enter(IDLE);
            sleep_for(2 * MILLISECOND);
        }
        uint64_t seed = trial.seed * CALLS + i;
        TRY(random_call_start(call, scramble(seed) % 3 ? comm : *half, seed));
        TRY(random_call_finish(call));
    }
    enter(DESTROY);
    return FERRY_OK;
}

static void be_rank(const char *kind) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(SECONDS_ALLOWED);
    set_number("RANK", rank);
    move_to_host(rank);
    devices_open(kind);
    struct random_call call = random_call_create(size);
    ferry_comm *half = NULL;
    for (atomic_fetch_add(&shared->ready, 1); atomic_load(&shared->ready) < size;)
        sleep_for(100 * MICROSECOND);
    ferry_result result = work(&half, &call);
    CHECK_THAT(result == FERRY_OK || trial.signal, "seed %llu, rank %d: %s",
               (unsigned long long)trial.seed, rank, ferry_last_error());
    if (result != FERRY_OK && rank != trial.victim) {
        shared->failed_at[rank] = clock_now();
        shared->timed_out[rank] = result == FERRY_TIMEOUT;
        /* In an outage, a split's root may hear of the death and give up before this rank hears. */
        bool may_not_know = trial.outage && !half;
        CHECK_THAT(names_victim(ferry_last_error()) || may_not_know,
                   "seed %llu, victim %d, rank %d: %s", (unsigned long long)trial.seed,
                   trial.victim, rank, ferry_last_error());
        CHECK(result == FERRY_PEER_LOST || trial.signal == SIGSTOP || !comm);
    }
    ferry_comm_destroy(half);
    ferry_comm_destroy(comm);
    random_call_free(&call);
    devices_close();
    enter(PHASE_COUNT);
    exit(EXIT_SUCCESS);
}

/* ---- The supervisor ---- */

static struct tally {
    int kills, stops, outages, kills_in_outages, errors, unannounced;
    int64_t *delays;
} tally;

static void choose(uint64_t seed) {
    uint64_t random = seed << 8;
    size = 2 + (int)(next_random(&random) % (MAX_RANKS - 1));
    /* Stops and early kills are rare, as those rounds last until a timeout. */
    bool stops = seed % 25 == 3, early = seed % 25 == 7;
    trial = (struct trial){seed,
                           (int)(next_random(&random) % (uint64_t)size),
                           stops ? SIGSTOP : SIGKILL,
                           early ? FIRST_START : SPLIT + next_random(&random) % 4,
                           next_random(&random) % 2,
                           0};
    if (stops)
        trial.phase = WORKING;
    if (getenv("CHAOS_SWITCH") && !stops && !early && seed % 5 < 2) {
        trial.outage = (int64_t)(1 + next_random(&random) % 1000) * MILLISECOND;
        trial.signal = seed % 10 == 0 ? SIGKILL : 0;
        trial.phase = seed % 20 == 1 ? FIRST_START : trial.phase;
    }
    *shared = (struct shared){0};
    set_number("WORLD_SIZE", size);
    set_number("MASTER_PORT", (int)(seed % 30000));
}

static void set_cable(const char *how) {
    char command[300];
    snprintf(command, sizeof command, "%s ip link set port%d %s", getenv("CHAOS_SWITCH"),
             (int)(trial.seed / 5 % 3), how);
    CHECK(system(command) == 0); // NOLINT(cert-env33-c)
}

static int64_t strike(pid_t victim) {
    static const int64_t spans[PHASE_COUNT] = {0, 1500, 600, 5000, 1000, 100};
    while (atomic_load(&shared->victims_phase) < (int)trial.phase)
        sleep_for(10 * MICROSECOND);
    int64_t span = spans[trial.phase] * MICROSECOND * (getenv("SUITE_HOSTS") ? 10 : 1);
    sleep_for((int64_t)(scramble(trial.seed) % (uint64_t)span));
    if (trial.outage)
        set_cable("nomaster");
    int64_t now = clock_now();
    CHECK(kill(victim, trial.signal) == 0);
    if (trial.outage) {
        sleep_for(trial.outage);
        set_cable("master switch");
    }
    return now;
}

static void run_round(const char *kind, uint64_t seed) {
    pid_t ranks[MAX_RANKS] = {0};
    choose(seed);
    for (rank = 0; rank < size; rank++) {
        CHECK((ranks[rank] = fork()) >= 0);
        if (!ranks[rank])
            be_rank(kind);
    }
    int64_t struck_at = strike(ranks[trial.victim]);
    for (int status = 0, other = 0; other < size; other++) {
        if (other == trial.victim && trial.signal)
            continue;
        CHECK_THAT(waitpid(ranks[other], &status, 0) > 0 && status == 0, "seed %llu: status %#x",
                   (unsigned long long)seed, status);
        if (trial.signal == SIGKILL && shared->timed_out[other])
            tally.unannounced++;
        else if (trial.signal == SIGKILL && shared->failed_at[other] && !trial.outage)
            tally.delays[tally.errors++] = shared->failed_at[other] - struck_at;
    }
    if (trial.signal)
        kill(ranks[trial.victim], SIGKILL);
    atomic_store(&shared->is_over, true);
    /* This process adopts orphans, so none is left once it has no child. */
    while (wait(NULL) > 0) {
    }
    CHECK(errno == ECHILD);
    ++*(trial.outage ? &tally.outages : trial.signal == SIGKILL ? &tally.kills : &tally.stops);
    tally.kills_in_outages += trial.outage && trial.signal;
}

static int by_length(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

int main(int count, char **arguments) {
    uint64_t first, rounds;
    CHECK(count == 4 && parse_number(arguments[2], &first) && parse_number(arguments[3], &rounds));
    char job[32];
    snprintf(job, sizeof job, "chaos-%d", getpid());
    setenv("MASTER_ADDR", job, !getenv("SUITE_HOSTS"));
    setenv("FERRY_SLOT_BYTES", "4K", false);
    /* Load the libraries before forking, as loading takes longer than a round. */
    if (getenv("SUITE_HOSTS"))
        CHECK(libfabric_load() == FERRY_OK && openssl_load() == FERRY_OK);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    tally.delays = allocate(rounds * MAX_RANKS * sizeof *tally.delays);
    for (uint64_t seed = first; seed < first + rounds; seed++)
        run_round(arguments[1], seed);
    CHECK(tally.errors > 0);
    qsort(tally.delays, (size_t)tally.errors, sizeof *tally.delays, by_length);
    int64_t median = tally.delays[tally.errors / 2], longest = tally.delays[tally.errors - 1];
    printf("%d kills, %d stops; %d errors after a kill: median %.0f ms, longest %.0f ms; "
           "%d timeouts for a rank that was killed before it came\n",
           tally.kills, tally.stops, tally.errors, (double)median / MILLISECOND,
           (double)longest / MILLISECOND, tally.unannounced);
    if (tally.outages)
        printf("%d outages, %d of them with a kill\n", tally.outages, tally.kills_in_outages);
    return EXIT_SUCCESS;
}
