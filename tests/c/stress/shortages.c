/* shortages DEVICE
 *
 * Fails each of the library's allocations, descriptors and threads in turn, on each of two ranks.
 * Every call must work or return an error, nothing may leak, and a new communicator must then work.
 */
#include "random_calls.h"
#include "scarcity.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { SECONDS_ALLOWED = 60, CALLS = 2 * RANDOM_CALL_KINDS, NOTHING_LEFT_TO_FAIL = 77 };

static const char *kind;
static ferry_device *spare; /* saves the time of a start-up check where nothing is to fail */
static atomic_int *arrivals;

static void await_the_other_rank(int for_the_nth_time) {
    for (atomic_fetch_add(arrivals, 1); atomic_load(arrivals) < 2 * for_the_nth_time;)
        sleep_for(200 * MICROSECOND);
}

static ferry_result open_device_again(void) {
    if (spare) {
        device = device_retain(spare);
        return FERRY_OK;
    }
    if (strcmp(kind, "ze") == 0)
        return ferry_device_open("ze", rank, &device);
    if (strcmp(kind, "sim-caller") == 0)
        return ferry_device_open_for(owner, NULL, NULL, &device);
    device = owner ? device_retain(owner) : NULL;
    return FERRY_OK;
}

/* Creates communicators from an id, by a shrink and in the background. No device takes part. */
static ferry_result create_more(ferry_config config) {
    ferry_unique_id id;
    ferry_comm *made = NULL, *shrunk = NULL, *alone = NULL;
    if (rank == 0)
        TRY(ferry_unique_id_create(&id, NULL));
    TRY(ferry_broadcast(&id, &id, sizeof id, FERRY_UINT8, 0, comm, NULL));
    TRY(ferry_comm_shrink(comm, NULL, 0, &shrunk, NULL));
    config.flags = FERRY_NONBLOCKING;
    ferry_result result = ferry_comm_create_from_id(&made, size, &id, rank, &config);
    if (result == FERRY_OK)
        result = ferry_comm_split(made, rank ? 0 : FERRY_NO_COLOR, 0, &alone, &config);
    if (result == FERRY_OK && alone)
        result = ferry_barrier(alone, NULL);
    ferry_comm_destroy(alone);
    ferry_comm_destroy(made);
    ferry_comm_destroy(shrunk);
    return result;
}

static ferry_result use(ferry_comm **child, struct random_call *call, int64_t timeout_ms) {
    ferry_config config = {sizeof config, .timeout_ms = timeout_ms};
    TRY(ferry_comm_create_from_env(&comm, &config));
    if (strcmp(kind, "cpu") == 0)
        TRY(create_more(config));
    TRY(ferry_comm_split(comm, 0, -rank, child, NULL));
    TRY(open_device_again());
    for (uint64_t i = 0; i < CALLS; i++) {
        TRY(random_call_start_kind(call, *child, (int)(i % RANDOM_CALL_KINDS), i));
        TRY(random_call_finish(call));
    }
    /* This sum is large enough to start the thread pool. */
    static uint32_t words[100000];
    fill_pattern(words, COUNT_OF(words), rank, 0);
    TRY(ferry_all_reduce(words, words, COUNT_OF(words), FERRY_UINT32, FERRY_SUM, comm, NULL));
    check_sum(words, COUNT_OF(words), 0);
    return FERRY_OK;
}

static ferry_result run_job(struct random_call *call, int64_t timeout_ms) {
    ferry_comm *child = NULL;
    ferry_device *before = device;
    device = NULL;
    ferry_result result = use(&child, call, timeout_ms);
    CHECK(result == FERRY_OK || (is_failure(result) && *ferry_last_error()));
    ferry_comm_destroy(child);
    ferry_comm_destroy(comm);
    ferry_device_release(device);
    device = before;
    finish_stream();
    return result;
}

static int be_rank(int victim, int nth) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(SECONDS_ALLOWED);
    set_number("RANK", rank);
    devices_open(kind);
    struct random_call call = random_call_create(size);
    int descriptors = count_entries("/proc/self/fd");
    long blocks = scarcity_live_blocks();
    await_the_other_rank(1);

    /* A Level Zero device keeps its kernels' state until it closes, which would count as a leak. */
    spare = rank == victim || strcmp(kind, "ze") == 0 ? NULL : device;
    scarcity_fail_request(rank == victim ? nth : 0);
    /* A rank that gets no socket cannot tell the other, which then times out. The same timeout
     * makes an unused id expire. */
    setenv("FERRY_TIMEOUT", "1", true);
    run_job(&call, 1000);
    scarcity_fail_request(0);
    /* The progress thread may hold the last reference. After a leak, the alarm ends this loop. */
    while (scarcity_live_blocks() != blocks || count_entries("/proc/self/fd") != descriptors ||
           ferry_bytes_mapped())
        sleep_for(MILLISECOND);

    await_the_other_rank(2);
    unsetenv("FERRY_TIMEOUT");
    spare = device;
    OK(run_job(&call, 0));
    random_call_free(&call);
    devices_close();
    return rank == victim && !scarcity_has_struck() ? NOTHING_LEFT_TO_FAIL : EXIT_SUCCESS;
}

static bool run_round(int victim, int nth) {
    atomic_store(arrivals, 0);
    for (rank = 0; rank < size; rank++)
        if (fork() == 0)
            exit(be_rank(victim, nth));
    bool struck = true;
    for (int status; wait(&status) > 0; struck &= status == 0)
        CHECK_THAT(status == 0 || status == NOTHING_LEFT_TO_FAIL << 8,
                   "request %d of rank %d: status %#x", nth, victim, status);
    return struck;
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    char job[32];
    snprintf(job, sizeof job, "shortages-%d", getpid());
    setenv("MASTER_ADDR", job, true);
    set_number("MASTER_PORT", 1);
    set_number("WORLD_SIZE", size = 2);
    setenv("FERRY_INTERFACE", "lo", true);
    setenv("FERRY_THREADS", "3", true);
    setenv("FERRY_SLOT_BYTES", "512K", true);
    kind = arguments[1];
    arrivals =
        mmap(NULL, sizeof *arrivals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int failed = 0;
    /* Rank 0 differs only in start-up, where no device takes part. */
    for (int victim = strcmp(kind, "cpu") != 0; victim < 2; victim++)
        for (int nth = 1; run_round(victim, nth); nth++)
            failed++;
    printf("%d requests were failed in turn\n", failed);
    return EXIT_SUCCESS;
}
