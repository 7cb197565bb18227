/* Measures the mirror: allocates device memory as SYCL does, and watches the host's free memory.
 * Memory is taken in steps, and most must agree, so that another process's bursts do not count. It
 * is kept until the end, so that no step is served from pages that an earlier one gave back to the
 * kernel's pools. */
#include "apply_cure.h"
#include "base/thread.h"
#include "child.h"
#include "doctor/probes.h"
#include "doctor/words.h"
#include "inspect/inspect.h"
#include "machine/masks.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = PEER_CONTEXT_BLOCKS, STEPS_THAT_MUST_AGREE = 6, ATTEMPTS = 3 };
#define LARGEST_STEP ((int64_t)(64 * MIB))
#define SMALLEST_STEP ((int64_t)(8 * MIB))

struct experiment {
    bool is_cured;
    int64_t room;
    bool is_noisy;
    struct mirror_trial trial;
};

static int64_t sum_lines(const char *path, const char *key) {
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    int64_t sum = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        const char *value = value_after(line + strspn(line, " "), key);
        int64_t number = take_decimal(&value);
        sum += MAX(number, 0);
    }
    fclose(file);
    return sum;
}

/* MemAvailable leaves out the free pages that each core holds, which can hide hundreds of MiB. */
static int64_t available_bytes(void) {
    return sum_lines("/proc/meminfo", "MemAvailable:") * (int64_t)KIB +
           sum_lines("/proc/zoneinfo", "count:") * sysconf(_SC_PAGESIZE);
}

/* Measures what one allocation costs in host memory. It subtracts what other processes take during
 * a pause of the same length. */
static ferry_result take_step(struct peer_context *peers, int64_t bytes, int64_t *cost) {
    int64_t before = available_bytes(), start = clock_now();
    TRY(peer_context_allocate(peers, (size_t)bytes));
    int64_t duration = clock_now() - start, after = available_bytes();
    sleep_for(duration);
    *cost = (before - after) - (after - available_bytes());
    return FERRY_OK;
}

static int by_size(const void *one, const void *other) {
    int64_t a = *(const int64_t *)one, b = *(const int64_t *)other;
    return (a > b) - (a < b);
}

/* Chooses a step so small that a mirror on every peer would leave three quarters of `room` free. */
static int64_t choose_step(const struct peer_context *peers, int64_t room) {
    int64_t step = MIN(LARGEST_STEP, room / 4 / (peers->card_count - 1) / STEPS);
    if (peers->owner_bytes)
        step = MIN(step, peers->owner_bytes / 4 / STEPS);
    return (int64_t)round_down((size_t)step, 2 * MIB);
}

static ferry_result take_steps(struct peer_context *peers, struct experiment *experiment) {
    int64_t step = choose_step(peers, experiment->room), costs[STEPS];
    if (step < SMALLEST_STEP)
        return fail(FERRY_UNSUPPORTED, "too little memory is free to try it safely");
    size_t taken = 0;
    int mirrored = 0, free_of_cost = 0;
    while (taken < STEPS && MAX(mirrored, free_of_cost) < STEPS_THAT_MUST_AGREE) {
        int64_t cost;
        TRY(take_step(peers, step, &cost));
        costs[taken++] = cost;
        mirrored += cost >= step / 2;
        free_of_cost += llabs(cost) <= step / 4;
    }
    experiment->is_noisy = MAX(mirrored, free_of_cost) < STEPS_THAT_MUST_AGREE;
    if (experiment->is_noisy)
        return fail(FERRY_SYSTEM_ERROR, "other processes kept changing the free host RAM");
    qsort(costs, taken, sizeof *costs, by_size);
    experiment->trial.device_bytes = step * (int64_t)taken;
    experiment->trial.host_bytes = MAX(costs[taken / 2], 0) * (int64_t)taken;
    return FERRY_OK;
}

static ferry_result run_experiment(int child, void *data) {
    (void)child;
    struct experiment *experiment = data;
    if (!experiment->is_cured)
        cure_unset();
    else if (!cure_is_active())
        for (int i = 0; i < CURE_PEER_ACCESS; i++)
            cure_set(i);
    struct peer_context peers;
    ferry_result result = peer_context_create(&peers, masks_selected_numbers());
    if (peers.card_count >= 2)
        experiment->trial.has_context = result == FERRY_OK;
    TRY(result);
    result = take_steps(&peers, experiment);
    peer_context_destroy(&peers);
    return result;
}

static ferry_result run_trial(struct mirror_trial *trial, bool is_cured, int64_t room,
                              int64_t timeout) {
    struct experiment experiment;
    ferry_result result;
    int attempts = 0;
    do {
        experiment = (struct experiment){.is_cured = is_cured, .room = room, .trial = *trial};
        result = children_run(1, run_experiment, &experiment, sizeof experiment, timeout);
    } while (experiment.is_noisy && ++attempts < ATTEMPTS);
    *trial = experiment.trial;
    if (result != FERRY_OK && trial_verdict(trial) == PRESENCE_UNKNOWN)
        copy_line(trial->failure, sizeof trial->failure, ferry_last_error());
    return result;
}

void probe_mirror(struct probes *probes, int64_t room, int64_t timeout) {
    probes->cured_keeps_peer_access = !cure_has(CURE_PEER_ACCESS);
    if (room == UNKNOWN)
        copy_line(probes->plain.failure, FAILURE_BYTES, "/proc/meminfo has no MemAvailable");
    /* Skip the second trial after a timeout, as the driver would hang that process too. */
    else if (run_trial(&probes->plain, false, room, timeout) != FERRY_TIMEOUT)
        run_trial(&probes->cured, true, room, timeout);
}
