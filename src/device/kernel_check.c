/* Each trial is an all-reduce of two ranks, whose kernels run one after the other:
 *
 *   1. Rank 1's kernel fills its mailbox, waits in vain, and is aborted. The host then hides what
 *      it has stored.
 *   2. Rank 0's kernel waits for that. The host puts it back, and the result must have the CPU's
 *      bits.
 *
 * So each side must see the other's stores while the kernel runs, also at addresses that it has
 * polled before. A second thread plays the host, so that waits end even if launching blocks. */
#include "device/kernel_check.h"

#include "base/random.h"
#include "base/shared_file.h"
#include "base/shared_words.h"
#include "base/thread.h"
#include "device/copy_check.h"
#include "plan/kernel.h"
#include "reduce/reduce.h"
#include "shm/kernel_channel.h"

#include <sys/mman.h>

/* Random bits hold NaNs, infinities and denormals. The protocols take turns. */
static const struct trial {
    ferry_dtype dtype;
    ferry_op op;
} trials[] = {
    {FERRY_BFLOAT16, FERRY_SUM},       {FERRY_FLOAT16, FERRY_SUM},
    {FERRY_FLOAT8_E4M3FN, FERRY_PROD}, {FERRY_FLOAT32, FERRY_PREMUL_SUM},
    {FERRY_FLOAT64, FERRY_AVG},        {FERRY_INT64, FERRY_AVG},
};

/* The data is one slice, so that a kernel has stored all of it before it waits. */
enum { RANKS = 2, BLOCKS = 1, DATA_BYTES = 2048 };
static const union factor factors[RANKS] = {{1.1}, {-0.3}};

/* What is copied to the card and back. */
struct on_card {
    _Alignas(KERNEL_UNIT_BYTES) char input[RANKS][DATA_BYTES], output[DATA_BYTES];
    struct kernel_state states[RANKS];
};

struct mailbox {
    struct kernel_mailbox start;
    struct kernel_slot slots[2 * KERNEL_DEPTH * BLOCKS];
};

/* A trial's one step uses the first slot of its round's parity. */
#define POSTED_FROM offsetof(struct mailbox, start.signals)
#define POSTED_BYTES (offsetof(struct mailbox, slots[2]) - POSTED_FROM)

struct area {
    struct mailbox mailboxes[RANKS];
    struct on_card staged;
    char hidden[POSTED_BYTES], zeros[POSTED_BYTES], expected[DATA_BYTES];
};

#define AREA_BYTES round_up(sizeof(struct area), 64 * KIB)

struct check {
    ferry_device *device;
    int64_t timeout;
    struct area *area;
    uint64_t area_address;
    bool is_pinned;
    void *queue;
    struct on_card *on_card;
    int rank; /* whose kernel is running */
    atomic_bool is_cancelled;
    struct saved_error observed;
};

/* ---- The host's part ---- */

static struct kernel_report *report_of(const struct check *check) {
    return &check->area->mailboxes[check->rank].start.report;
}

static ferry_result await(const struct check *check, const uint64_t *word, const char *what) {
    for (int64_t waited = 0; !kernel_load(word); waited += nap_and_count(waited))
        if (waited > check->timeout || atomic_load(&check->is_cancelled))
            return fail(FERRY_TIMEOUT, "%s within %g s", what, (double)check->timeout / SECOND);
    return FERRY_OK;
}

/* The signals come last, as the fenced protocol needs. */
static void restore_mailbox(struct area *area) {
    size_t signals = sizeof(struct kernel_mailbox) - POSTED_FROM;
    struct mailbox *mailbox = &area->mailboxes[1];
    store_words(mailbox->slots, area->hidden + signals, POSTED_BYTES - signals);
    for (size_t at = 0; at < signals; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, area->hidden + at, sizeof word);
        kernel_store((uint64_t *)((char *)mailbox + POSTED_FROM + at), word);
    }
}

static ferry_result play_host(const struct check *check) {
    struct kernel_report *report = report_of(check);
    TRY(await(check, &report->stalls[0][!check->rank], "a kernel did not report its wait"));
    if (check->rank == 1)
        kernel_store(&report->control.word, KERNEL_ABORT);
    else
        restore_mailbox(check->area);
    return await(check, &report->ended.word, "a kernel did not see the host's stores");
}

static void *observe(void *context) {
    struct check *check = context;
    error_save(&check->observed, play_host(check));
    kernel_store(&report_of(check)->control.word, KERNEL_ABORT);
    return NULL;
}

/* ---- The calling thread ---- */

static ferry_result launch_rank(struct check *check, size_t number) {
    struct limits limits = {.kernel_blocks = BLOCKS,
                            .path = number % 2 ? PATH_FENCED : PATH_CHECKED};
    uint64_t lengths[] = {DATA_BYTES, DATA_BYTES};
    const char *input = check->on_card->input[check->rank];
    char *output = check->on_card->output;
    struct plan plan = {{DATA_BYTES, factors[check->rank], .kind = KIND_ALL_REDUCE,
                         .dtype = trials[number].dtype, .op = trials[number].op},
                        &limits,
                        .rank = check->rank,
                        .size = RANKS,
                        .sequence = 1,
                        .blocks = {lengths, lengths}};
    struct kernel_collective parameters;
    int blocks = kernel_plan_collective(&plan, (const char *[]){input, input},
                                        (char *[]){output, output}, &parameters);
    parameters.mailboxes = check->area_address;
    parameters.mailbox_stride = sizeof(struct mailbox);
    parameters.state = (uintptr_t)&check->on_card->states[check->rank];
    parameters.round = KERNEL_FIRST_ROUND + number;
    return KERNEL_CALL(
        check->device, launch, check->queue,
        &(struct kernel_launch){KERNEL_FOR_COLLECTIVES, blocks, .parameters = &parameters});
}

static ferry_result run_rank(struct check *check, size_t number, int rank) {
    pthread_t observer;
    check->rank = rank;
    TRY(thread_start_joinable("ferry-check", observe, check, &observer));
    ferry_result result = launch_rank(check, number);
    atomic_store(&check->is_cancelled, result != FERRY_OK);
    pthread_join(observer, NULL);
    TRY(result);
    TRY(device_drain(check->device, check->queue, check->timeout));
    return error_restore(&check->observed);
}

static ferry_result run_trial(struct check *check, size_t number) {
    struct area *area = check->area;
    struct trial trial = trials[number];
    memset(area, 0, offsetof(struct area, hidden));
    random_fill(area->staged.input, sizeof area->staged.input, (uint64_t)clock_now());
    const void *inputs[] = {area->staged.input[0], area->staged.input[1]};
    reduce_range(ISA_SCALAR,
                 &(struct reduction){trial.dtype, trial.op, RANKS, inputs, factors,
                                     .output = area->expected},
                 0, DATA_BYTES);
    TRY(DEVICE_CALL(check->device, copy, check->queue, check->on_card, &area->staged,
                    sizeof area->staged, FERRY_TO_DEVICE));
    TRY(run_rank(check, number, 1));
    load_words(area->hidden, area->mailboxes[1].start.signals, POSTED_BYTES);
    store_words(area->mailboxes[1].start.signals, area->zeros, POSTED_BYTES);
    TRY(run_rank(check, number, 0));
    TRY(DEVICE_CALL(check->device, copy, check->queue, area->staged.output, check->on_card->output,
                    DATA_BYTES, FERRY_TO_HOST));
    TRY(device_drain(check->device, check->queue, check->timeout));
    if (memcmp(area->staged.output, area->expected, DATA_BYTES) != 0)
        return fail(FERRY_DEVICE_ERROR, "the %s of %s differs from the CPU's", op_name(trial.op),
                    dtype_name(trial.dtype));
    return FERRY_OK;
}

static ferry_result run(struct check *check) {
    ferry_device *device = check->device;
    TRY(check_timeout(&check->timeout));
    TRY(device_result("loading the kernels", device->kernels->load(device->kernel_context)));
    TRY(shared_memory_create("ferry-check", "room for the check", AREA_BYTES,
                             (void **)&check->area));
    memset(check->area, 0, AREA_BYTES);
    TRY(DEVICE_CALL(device, pin, check->area, AREA_BYTES));
    check->is_pinned = true;
    TRY(KERNEL_CALL(device, address_of, check->area, &check->area_address));
    TRY(DEVICE_CALL(device, memory_allocate, sizeof *check->on_card, (void **)&check->on_card));
    /* A kernel that never ends must not block the queues that host order uses. */
    TRY(DEVICE_CALL(device, queue_create, &check->queue));
    for (size_t number = 0; number < COUNT_OF(trials); number++)
        TRY(run_trial(check, number));
    return FERRY_OK;
}

/* If the queue does not drain, a kernel may still run, so the memory and the device are kept. */
static void release(struct check *check) {
    ferry_device *device = check->device;
    if (check->queue && device_drain(device, check->queue, check->timeout) == FERRY_TIMEOUT) {
        device_retain(device);
        return;
    }
    if (check->queue)
        DEVICE_OP(device, queue_destroy, check->queue);
    if (check->on_card)
        DEVICE_OP(device, memory_free, check->on_card);
    if (check->is_pinned)
        DEVICE_OP(device, unpin, check->area);
    if (check->area)
        munmap(check->area, AREA_BYTES);
}

void check_kernels(ferry_device *device, const char *label) {
    struct settings settings;
    if (!device->kernels || !device_has_stream_order(device) ||
        settings_read(&settings) != FERRY_OK || settings.number[SETTING_PATH] == PATH_COPY)
        return;
    struct check check = {.device = device};
    struct saved_error failure = {0};
    error_save(&failure, run(&check));
    release(&check);
    if (failure.result == FERRY_OK)
        device->capabilities |= CAPABILITY_KERNELS;
    else
        log_line("%s: Ferry's kernels failed their check (%.300s); using copies, which graphs "
                 "cannot capture",
                 label, failure.message);
}
