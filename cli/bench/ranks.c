#include "base/numbers.h"
#include "bench/bench.h"
#include "launch.h"
#include "terminal.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct rank {
    struct bench bench;
    bench_work *work;
    const void *context;
    const ferry_unique_id *id; /* only for threads */
};

static ferry_result open_card(struct bench *bench) {
    static struct cards cards;
    if (!bench->driver)
        return FERRY_OK;
    TRY(inspect_list_cards(bench->driver, &cards));
    bench->cards = MIN(cards_for_ranks(&cards), bench->size);
    TRY(ferry_device_open(inspect_driver_name(bench->driver), card_of_rank(&cards, bench->rank),
                          &bench->device));
    for (; bench->stream_count < STREAM_COUNT; bench->stream_count++)
        TRY(inspect_stream_create(bench->device, &bench->streams[bench->stream_count]));
    if (bench->driver == DRIVER_ZE)
        return inspect_compute_stream_create(bench->device, &bench->compute);
    bench->compute = bench->streams[0];
    return FERRY_OK;
}

static void destroy_streams(struct bench *bench) {
    if (bench->driver == DRIVER_ZE && bench->compute)
        inspect_compute_stream_destroy(bench->device, bench->compute);
    bench->compute = NULL;
    while (bench->stream_count)
        inspect_stream_destroy(bench->device, bench->streams[--bench->stream_count]);
}

static ferry_result close_rank(struct bench *bench) {
    ferry_comm *comm = bench->comm;
    destroy_streams(bench);
    ferry_device_release(bench->device);
    bench->device = NULL;
    bench->comm = NULL;
    return ferry_comm_destroy(comm);
}

static ferry_result work_and_close(struct rank *rank) {
    TRY(rank->work(&rank->bench, rank->context));
    return close_rank(&rank->bench);
}

static int report_failure(void) {
    clear_progress();
    log_line("%s", ferry_last_error());
    return EXIT_FAILURE;
}

/* ---- Processes ---- */

static ferry_result be_process_rank(struct rank *rank) {
    TRY(ferry_comm_create_from_env(&rank->bench.comm, NULL));
    rank->bench.rank = ferry_comm_rank(rank->bench.comm);
    TRY(open_card(&rank->bench));
    return work_and_close(rank);
}

static int run_process(void *context) {
    struct rank *rank = context;
    if (be_process_rank(rank) == FERRY_OK)
        return EXIT_SUCCESS;
    int status = report_failure();
    /* Closing waits for the streams, so nothing in them may wait for a peer. */
    if (rank->bench.comm)
        ferry_comm_abort(rank->bench.comm);
    close_rank(&rank->bench);
    return status;
}

int bench_on_processes(const struct bench *plan, bench_work *work, const void *context) {
    return launch(plan->size, run_process, &(struct rank){*plan, work, context, NULL});
}

/* ---- Threads ---- */

/* Ends the process, as the other ranks would wait for this one until their timeout. */
static _Noreturn void end_all_threads(void) {
    static pthread_mutex_t first_failure = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&first_failure);
    int status = report_failure();
    ferry_prepare_exit();
    inspect_wait_before_exit();
    _exit(status);
}

static void *run_thread(void *context) {
    struct rank *rank = context;
    struct bench *bench = &rank->bench;
    if (ferry_comm_create_from_id(&bench->comm, bench->size, rank->id, bench->rank, NULL) !=
            FERRY_OK ||
        work_and_close(rank) != FERRY_OK)
        end_all_threads();
    return NULL;
}

static ferry_result start_threads(const struct rank *plan, pthread_t *threads) {
    static struct rank ranks[FERRY_MAX_HOST_RANKS];
    static ferry_unique_id id;
    TRY(ferry_unique_id_create(&id, NULL));
    /* Cards open one by one, as the check of each runs kernels that spin, and frees memory. */
    for (int rank = 0; rank < plan->bench.size; rank++) {
        ranks[rank] = *plan;
        ranks[rank].id = &id;
        ranks[rank].bench.rank = rank;
        TRY(open_card(&ranks[rank].bench));
    }
    for (int rank = 0; rank < plan->bench.size; rank++) {
        int error = pthread_create(&threads[rank], NULL, run_thread, &ranks[rank]);
        if (error)
            return fail(FERRY_SYSTEM_ERROR, "cannot start rank %d: %s", rank, strerror(error));
    }
    return FERRY_OK;
}

int bench_on_threads(const struct bench *plan, bench_work *work, const void *context) {
    setenv(setting_name(SETTING_INTERFACE), "lo", true); /* the id then stays off the network */
    /* Ranks that share a hardware queue, or whose kernels load late, could block each other. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", false);
    setenv("CUDA_MODULE_LOADING", "EAGER", false);
    pthread_t threads[FERRY_MAX_HOST_RANKS] = {0};
    if (start_threads(&(struct rank){*plan, work, context, NULL}, threads) != FERRY_OK)
        end_all_threads();
    for (int rank = 0; rank < plan->size; rank++)
        pthread_join(threads[rank], NULL);
    return EXIT_SUCCESS;
}
