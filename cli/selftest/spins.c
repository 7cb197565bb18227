/* Steps that leave rank 0's kernel waiting, while a bystander uses the same card. */
#include "base/thread.h"
#include "child.h"
#include "selftest/kernel_steps.h"

#include <signal.h>
#include <unistd.h>

#define SUM_BYTES (10 * KIB)
#define SPIN_BEFORE_EXIT (200 * MILLISECOND)
/* Linux resets an engine some time after the fault, so the card is watched for this long. */
#define WATCH_AFTER_EXIT SECOND
#define BETWEEN_REPLAYS (10 * MILLISECOND)

static ferry_result await_flag(const struct worker *worker, atomic_int *flag, const char *what) {
    for (int64_t start = clock_now(); !atomic_load(flag); sleep_for(MILLISECOND))
        if (clock_now() - start > worker->timeout)
            return fail(FERRY_TIMEOUT, "%s did not come", what);
    return FERRY_OK;
}

/* Gives a graph of one sum that has been replayed once, and whose input is filled anew. */
static ferry_result prepare_graph(const struct worker *worker, struct sums *sums) {
    int64_t took;
    TRY(sums_create(worker, SUM_BYTES, 1, sums));
    TRY(sums_capture(sums));
    TRY(sums_run(sums, 0, &took));
    return tensor_fill(worker, sums->input, worker->rank, 1);
}

static ferry_result prepare_rank(const struct worker *worker, struct step_run *run,
                                 struct sums *sums) {
    TRY(prepare_graph(worker, sums));
    TRY(await_flag(worker, &run->bystander_is_ready, "the other process on the card"));
    return ferry_barrier(worker->comm, NULL);
}

/* ---- A late peer ---- */

ferry_result await_late_peer(const struct worker *worker, struct step_run *run) {
    struct sums sums;
    TRY(prepare_rank(worker, run, &sums));
    if (worker->rank == worker->size - 1) {
        TRY(await_flag(worker, &run->spin_has_begun, "rank 0's replay"));
        sleep_for(LATENESS);
        atomic_store(&run->spin_has_ended, true);
    }
    int64_t start = clock_now();
    TRY(sums_start(&sums));
    if (worker->rank == 0)
        atomic_store(&run->spin_has_begun, true);
    TRY(worker_drain(worker));
    if (worker->rank == 0)
        run->findings.waited_seconds = (double)(clock_now() - start) / SECOND;
    TRY(tensor_check(worker, sums.output, SUM_OF_RANKS, 1, "the sum that was waited for"));
    TRY(inspect_card_status(worker->device));
    sums_free(&sums);
    return FERRY_OK;
}

/* Only replays that end during the spin are counted, as those show that it was preempted. */
ferry_result work_beside_spin(const struct worker *worker, struct step_run *run) {
    struct findings *findings = &run->findings;
    struct sums sums;
    TRY(prepare_graph(worker, &sums));
    atomic_store(&run->bystander_is_ready, true);
    TRY(await_flag(worker, &run->spin_has_begun, "rank 0's replay"));
    int64_t end = clock_now() + worker->timeout, took;
    for (int salt = 2; !atomic_load(&run->spin_has_ended) && clock_now() < end; salt++) {
        TRY(sums_run(&sums, salt, &took));
        findings->replays_beside += !atomic_load(&run->spin_has_ended);
        findings->longest_beside_ms = MAX(findings->longest_beside_ms, (double)took / MILLISECOND);
        sleep_for(BETWEEN_REPLAYS);
    }
    sums_free(&sums);
    return inspect_card_status(worker->device);
}

/* ---- An exit ---- */

ferry_result exit_during_spin(const struct worker *worker, struct step_run *run) {
    struct sums sums;
    TRY(prepare_rank(worker, run, &sums));
    if (worker->rank == 0) {
        TRY(sums_start(&sums));
        ferry_result result = inspect_drain(worker->device, worker->compute, SPIN_BEFORE_EXIT);
        if (result != FERRY_TIMEOUT)
            return result ? result : fail(FERRY_DEVICE_ERROR, "a kernel did not wait for its peer");
        atomic_store(&run->leaver, getpid());
    } else {
        TRY(await_flag(worker, &run->spin_has_ended, "rank 0's exit"));
    }
    child_exit_at_once();
}

/* A reset shows only to a process that had the card open before it. */
ferry_result check_card_after_exit(const struct worker *worker, struct step_run *run) {
    struct sums sums;
    TRY(prepare_graph(worker, &sums));
    atomic_store(&run->bystander_is_ready, true);
    TRY(await_flag(worker, &run->leaver, "rank 0's exit"));
    for (int64_t start = clock_now(); kill(atomic_load(&run->leaver), 0) == 0;) {
        if (clock_now() - start > worker->timeout)
            return fail(FERRY_TIMEOUT, "rank 0's process did not end");
        sleep_for(MILLISECOND);
    }
    atomic_store(&run->spin_has_ended, true);
    int64_t end = clock_now() + WATCH_AFTER_EXIT, took;
    do {
        TRY(inspect_card_status(worker->device));
        TRY(sums_run(&sums, 2 + run->findings.replays_after_exit, &took));
        run->findings.replays_after_exit++;
        sleep_for(BETWEEN_REPLAYS);
    } while (clock_now() < end);
    sums_free(&sums);
    return FERRY_OK;
}
