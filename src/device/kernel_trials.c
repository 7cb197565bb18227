#include "device/kernel_trials.h"

#include "base/random.h"
#include "base/thread.h"
#include "plan/kernel.h"
#include "reduce/reduce.h"
#include "shm/kernel_channel.h"

#include <stdlib.h>

#define LONGEST_WAIT (3 * SECOND)
#define IDLE_TIME (100 * MILLISECOND)
#define SMALL_BYTES (10 * KIB)
/* Far from the rounds of real calls, so that no tag of a trial could pass for one of theirs. */
#define FIRST_ROUND ((uint64_t)1 << 20)
enum { OPS_A_BATCH = 32, TIMED_LAUNCHES = 8 };

/* Random bits hold NaNs, infinities and denormals. */
static const struct arithmetic {
    ferry_dtype dtype;
    ferry_op op;
} arithmetics[] = {
    {FERRY_BFLOAT16, FERRY_SUM},       {FERRY_FLOAT16, FERRY_SUM}, {FERRY_FLOAT32, FERRY_AVG},
    {FERRY_FLOAT8_E4M3FN, FERRY_PROD}, {FERRY_FLOAT64, FERRY_AVG}, {FERRY_INT64, FERRY_AVG},
    {FERRY_FLOAT32, FERRY_PREMUL_SUM},
};
static const size_t mixed_bytes[] = {8,           200,      2 * KIB,  SMALL_BYTES,
                                     SMALL_BYTES, 32 * KIB, 66 * KIB, 130 * KIB};
static const union factor factors[KERNEL_MAX_RANKS] = {{1.1}, {-0.3}, {7},   {1e-9},
                                                       {3},   {-1},   {0.5}, {1e5}};

/* It works in place, on its own part of the buffer. */
struct trial_op {
    size_t offset, bytes;
    struct arithmetic arithmetic;
};

static struct kernel_mailbox *own_mailbox(const struct kernel_trials *trials) {
    return (void *)(trials->mailboxes + (size_t)trials->rank * trials->mailbox_bytes);
}

/* ---- Launches ---- */

ferry_result kernels_drain(ferry_device *device, void *state, int64_t timeout) {
    struct kernel_collective disowned = {.state = (uintptr_t)state, .owner = 1, .turn = 1};
    struct kernel_launch launch = {KERNEL_FOR_MEETINGS, 1, .parameters = &disowned};
    void *queue;
    TRY(KERNEL_CALL(device, queue_create, &queue));
    ferry_result result = KERNEL_CALL(device, launch, queue, &launch);
    if (result == FERRY_OK)
        result = device_drain(device, queue, timeout);
    if (result != FERRY_TIMEOUT)
        device->kernels->queue_destroy(device->kernel_context, queue);
    return result;
}

bool kernels_have_ended(ferry_device *device, ferry_result drained) {
    return drained == FERRY_OK ||
           (drained != FERRY_TIMEOUT && device->kernels->check_health(device->kernel_context));
}

static struct kernel_launch plan_op(const struct kernel_trials *trials, struct trial_op op,
                                    uint64_t round, struct kernel_collective *parameters) {
    uint64_t lengths[KERNEL_MAX_RANKS];
    char *buffers[KERNEL_MAX_RANKS];
    for (int rank = 0; rank < trials->size; rank++) {
        lengths[rank] = op.bytes;
        buffers[rank] = trials->on_card + op.offset;
    }
    struct plan plan = {{op.bytes, factors[trials->rank], .kind = KIND_ALL_REDUCE,
                         .dtype = op.arithmetic.dtype, .op = op.arithmetic.op},
                        &trials->limits,
                        .rank = trials->rank,
                        .size = trials->size,
                        .sequence = 1,
                        .blocks = {lengths, lengths}};
    int blocks = kernel_plan_collective(&plan, (const char *const *)buffers, buffers, parameters);
    parameters->mailboxes = (uintptr_t)trials->mailboxes;
    parameters->mailbox_stride = (uint32_t)trials->mailbox_bytes;
    parameters->state = (uintptr_t)trials->state;
    parameters->owner = trials->owner;
    parameters->round = FIRST_ROUND + round;
    parameters->spin_limit_ms = 2 * LONGEST_WAIT / MILLISECOND;
    return (struct kernel_launch){KERNEL_FOR_COLLECTIVES, blocks, .parameters = parameters};
}

static ferry_result launch_op(const struct kernel_trials *trials, struct trial_op op,
                              uint64_t round) {
    struct kernel_collective parameters;
    struct kernel_launch launch = plan_op(trials, op, round, &parameters);
    return KERNEL_CALL(trials->device, launch, trials->queue, &launch);
}

/* Ends this rank's kernels, whatever the trial's result is, and returns that. */
static ferry_result settle(struct kernel_trials *trials, ferry_result result) {
    struct saved_error first = {0};
    struct kernel_report *report = &own_mailbox(trials)->report;
    if (error_save(&first, result))
        kernel_store(&report->control.word, KERNEL_ABORT);
    result = device_drain(trials->device, trials->queue, DEVICE_GRACE);
    error_save(&first, result);
    trials->is_stuck |= !kernels_have_ended(trials->device, result);
    if (kernel_load(&report->gave_up.word))
        error_save(&first, fail(FERRY_TIMEOUT, "a kernel gave up its wait"));
    return error_restore(&first);
}

/* Looks at a word of the first slot, whose halves are always stored with equal values. */
static ferry_result watch_for_tearing(struct kernel_trials *trials, uint64_t *before) {
    uint64_t word = kernel_load((const uint64_t *)(own_mailbox(trials) + 1));
    trials->figures.words_seen += word != *before;
    *before = word;
    return word >> 32 == (uint32_t)word
               ? FERRY_OK
               : fail(FERRY_CORRUPTED, "a kernel's store of 8 bytes landed in parts");
}

/* With `watched`, it also watches for tearing. */
static ferry_result await_word(struct kernel_trials *trials, const uint64_t *word, uint64_t least,
                               uint64_t *watched, const char *failure) {
    for (int64_t start = clock_now(); kernel_load(word) < least; sched_yield()) {
        if (watched)
            TRY(watch_for_tearing(trials, watched));
        TRY(trials->check(trials->context));
        if (clock_now() - start > LONGEST_WAIT)
            return fail(FERRY_TIMEOUT, "%s within %d s", failure, (int)(LONGEST_WAIT / SECOND));
    }
    return FERRY_OK;
}

static ferry_result await_rounds(struct kernel_trials *trials, uint64_t *watched) {
    return await_word(trials, &own_mailbox(trials)->report.ended.word,
                      FIRST_ROUND + trials->rounds - 1, watched,
                      "its kernel did not get the other ranks' data");
}

static ferry_result copy_now(const struct kernel_trials *trials, void *to, const void *from,
                             size_t bytes, ferry_direction direction) {
    TRY(DEVICE_CALL(trials->device, copy, trials->copy_queue, to, from, bytes, direction));
    return device_drain(trials->device, trials->copy_queue, DEVICE_GRACE);
}

/* ---- Beginning and ending ---- */

/* A large op goes round its ring of slots. */
static size_t large_bytes(const struct kernel_trials *trials) {
    return (size_t)trials->limits.kernel_blocks * KERNEL_SLOT_BYTES * (KERNEL_DEPTH + 1) + 8;
}

/* The host has each rank's input, and then the result. */
static char *host_part(const struct kernel_trials *trials, int rank) {
    return trials->on_host + (size_t)rank * trials->bytes;
}

static ferry_result upload_state(const struct kernel_trials *trials) {
    struct kernel_state *first = memset(trials->on_host, 0, sizeof *first);
    first->owner = trials->owner;
    return copy_now(trials, trials->state, first, sizeof *first, FERRY_TO_DEVICE);
}

ferry_result trials_begin(struct kernel_trials *trials, int64_t timeout) {
    trials->bytes = round_up(MAX(large_bytes(trials), MIB), 4 * KIB);
    trials->on_host = malloc((size_t)(trials->size + 1) * trials->bytes);
    if (!trials->on_host)
        return fail_system("cannot allocate the trials' data");
    TRY(KERNEL_CALL(trials->device, queue_create, &trials->queue));
    trials->has_queue = true;
    TRY(DEVICE_CALL(trials->device, queue_create, &trials->copy_queue));
    TRY(DEVICE_CALL(trials->device, memory_allocate, trials->bytes, (void **)&trials->on_card));
    TRY(upload_state(trials));
    ferry_result result = kernels_drain(trials->device, trials->state, timeout);
    trials->is_stuck = !kernels_have_ended(trials->device, result);
    return result;
}

ferry_result trials_reset(struct kernel_trials *trials) {
    memset(own_mailbox(trials), 0, trials->mailbox_bytes);
    trials->rounds = 0;
    return upload_state(trials);
}

void trials_end(struct kernel_trials *trials) {
    if (trials->has_queue && !trials->is_stuck)
        trials->device->kernels->queue_destroy(trials->device->kernel_context, trials->queue);
    if (trials->copy_queue)
        DEVICE_OP(trials->device, queue_destroy, trials->copy_queue);
    if (trials->on_card && !trials->is_stuck && !device_is_stuck(trials->device))
        DEVICE_OP(trials->device, memory_free, trials->on_card);
    free(trials->on_host);
}

/* ---- A wait that nobody answers ---- */

/* Each rank takes another round, so none gets the flags that it waits for. */
static ferry_result abort_a_wait(struct kernel_trials *trials) {
    struct kernel_report *report = &own_mailbox(trials)->report;
    TRY(launch_op(trials, (struct trial_op){0, 8, arithmetics[0]}, 2 * (uint64_t)trials->rank));
    /* A block with fewer lanes than ranks waits for them in order. */
    int first_peer = trials->rank == 0 ? 1 : 0;
    TRY(await_word(trials, &report->stalls[0][first_peer], 1, NULL,
                   "the CPU did not see a running kernel's stores"));
    sleep_for(IDLE_TIME);
    if (kernel_load(&report->ended.word))
        return fail(FERRY_DEVICE_ERROR, "a kernel did not wait for the other ranks");
    int64_t start = clock_now();
    kernel_store(&report->control.word, KERNEL_ABORT);
    TRY(await_word(trials, &report->ended.word, 1, NULL, "a kernel did not see the CPU's store"));
    int64_t took = clock_now() - start;
    trials->figures.abort_us = (double)took / MICROSECOND;
    return took < SECOND
               ? FERRY_OK
               : fail(FERRY_DEVICE_ERROR, "a kernel saw the CPU's store only after %.1f s",
                      (double)took / SECOND);
}

ferry_result trials_abort_a_wait(struct kernel_trials *trials) {
    return trials->size > 1 ? settle(trials, abort_a_wait(trials)) : FERRY_OK;
}

/* ---- Batches ---- */

/* Returns the number of ops. */
static int list_ops(const struct kernel_trials *trials, enum trial_batch batch,
                    struct trial_op *ops) {
    int count = batch == BATCH_LARGE ? 1 : OPS_A_BATCH;
    for (size_t at = 0, offset = 0; at < (size_t)count; offset += ops[at++].bytes) {
        ops[at] = (struct trial_op){
            offset, batch == BATCH_LARGE ? large_bytes(trials) : SMALL_BYTES, arithmetics[0]};
        if (batch != BATCH_MIXED)
            continue;
        ops[at].bytes = mixed_bytes[at % COUNT_OF(mixed_bytes)];
        ops[at].arithmetic = arithmetics[(trials->rounds + at) % COUNT_OF(arithmetics)];
    }
    return count;
}

/* The words of a small op are all alike, so that the CPU can see one that is torn. */
static void fill_inputs(struct kernel_trials *trials, enum trial_batch batch, size_t bytes) {
    for (int rank = 0; rank < trials->size; rank++) {
        uint32_t *words = (uint32_t *)host_part(trials, rank);
        random_fill(words, bytes, kernel_mix(++trials->seed));
        for (size_t at = 0; batch == BATCH_SMALL && at < bytes / sizeof *words; at++)
            words[at] = words[at - at % (SMALL_BYTES / sizeof *words)];
    }
}

static ferry_result check_op(const struct kernel_trials *trials, struct trial_op op) {
    const void *inputs[KERNEL_MAX_RANKS];
    char *expected = host_part(trials, 0) + op.offset;
    for (int rank = 0; rank < trials->size; rank++)
        inputs[rank] = host_part(trials, rank) + op.offset;
    reduce_range(trials->isa,
                 &(struct reduction){op.arithmetic.dtype, op.arithmetic.op, trials->size, inputs,
                                     factors, .output = expected},
                 0, op.bytes);
    if (memcmp(expected, host_part(trials, trials->size) + op.offset, op.bytes) == 0)
        return FERRY_OK;
    return fail(FERRY_CORRUPTED, "its kernel's %s of %zu bytes of %s differs from the CPU's",
                op_name(op.arithmetic.op), op.bytes, dtype_name(op.arithmetic.dtype));
}

/* An empty op comes first, which brings the ranks together, so that the time is the batch's own. */
static ferry_result launch_ops(struct kernel_trials *trials, const struct trial_op *ops, int count,
                               uint64_t *watched, int64_t *took) {
    TRY(launch_op(trials, (struct trial_op){0, 0, arithmetics[0]}, trials->rounds++));
    TRY(await_rounds(trials, NULL));
    int64_t start = clock_now();
    for (int at = 0; at < count; at++) {
        TRY(launch_op(trials, ops[at], trials->rounds++));
        if (watched)
            TRY(watch_for_tearing(trials, watched));
    }
    TRY(await_rounds(trials, watched));
    *took = clock_now() - start;
    return FERRY_OK;
}

static void keep_least(double *least, double value) {
    *least = *least && *least < value ? *least : value;
}

static void keep_rate(double *best, size_t bytes, int64_t took) {
    *best = MAX(*best, (double)bytes / (double)MAX(took, 1));
}

ferry_result trials_run(struct kernel_trials *trials, enum trial_batch batch) {
    struct trial_op ops[OPS_A_BATCH];
    int count = list_ops(trials, batch, ops);
    size_t bytes = ops[count - 1].offset + ops[count - 1].bytes;
    uint64_t watched = 0;
    int64_t took = 0;
    if (batch == BATCH_SMALL) /* no peer reads the word now */
        kernel_store((uint64_t *)(own_mailbox(trials) + 1), watched);
    fill_inputs(trials, batch, bytes);
    TRY(copy_now(trials, trials->on_card, host_part(trials, trials->rank), bytes, FERRY_TO_DEVICE));
    TRY(settle(trials,
               launch_ops(trials, ops, count, batch == BATCH_SMALL ? &watched : NULL, &took)));
    TRY(copy_now(trials, host_part(trials, trials->size), trials->on_card, bytes, FERRY_TO_HOST));
    for (int at = 0; at < count; at++)
        TRY(check_op(trials, ops[at]));
    trials->figures.rounds += (uint64_t)count;
    if (batch == BATCH_SMALL)
        keep_least(&trials->figures.small_us, (double)took / MICROSECOND / count);
    if (batch == BATCH_LARGE)
        keep_rate(&trials->figures.large_rate, bytes, took);
    return FERRY_OK;
}

/* ---- Timing ---- */

/* A host-ordered call waits for the caller's stream, for its upload and for its download. */
static ferry_result time_copies(struct kernel_trials *trials) {
    int64_t start = clock_now();
    for (int call = 0; call < TIMED_LAUNCHES; call++) {
        TRY(device_drain(trials->device, trials->queue, DEVICE_GRACE));
        TRY(copy_now(trials, trials->on_host, trials->on_card, SMALL_BYTES, FERRY_TO_HOST));
        TRY(copy_now(trials, trials->on_card, trials->on_host, SMALL_BYTES, FERRY_TO_DEVICE));
    }
    keep_least(&trials->figures.copies_us,
               (double)(clock_now() - start) / MICROSECOND / TIMED_LAUNCHES);
    return FERRY_OK;
}

/* Of an op with one tile a block, step 0 only stores and step 1 only fetches. With no meetings,
 * neither waits. */
static ferry_result time_step(struct kernel_trials *trials, uint32_t step, double *rate) {
    struct kernel_collective parameters;
    struct kernel_launch launch =
        plan_op(trials, (struct trial_op){0, large_bytes(trials), arithmetics[0]}, trials->rounds,
                &parameters);
    size_t slices = step || parameters.flags & KERNEL_SPLITS ? (size_t)trials->size - 1 : 1;
    parameters.tiles = parameters.blocks;
    parameters.step = step;
    launch.is_one_part = true;
    int64_t start = clock_now();
    for (int count = 0; count < TIMED_LAUNCHES; count++)
        TRY(KERNEL_CALL(trials->device, launch, trials->queue, &launch));
    TRY(device_drain(trials->device, trials->queue, DEVICE_GRACE));
    keep_rate(rate, TIMED_LAUNCHES * slices * parameters.blocks << parameters.slice_shift,
              clock_now() - start);
    return FERRY_OK;
}

ferry_result trials_measure(struct kernel_trials *trials) {
    TRY(time_copies(trials));
    if (trials->size == 1)
        return FERRY_OK;
    TRY(settle(trials, time_step(trials, 0, &trials->figures.store_rate)));
    return settle(trials, time_step(trials, 1, &trials->figures.load_rate));
}
