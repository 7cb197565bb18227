#include "selftest/kernel_steps.h"

#include "child.h"
#include "launch.h"
#include "terminal.h"

#include <stdio.h>
#include <stdlib.h>

/* The first use of a torch compiles Ferry's shim for it. */
#define TIME_TO_COMPILE (360 * SECOND)

const char *const step_names[STEP_COUNT] = {"dma-buf",    "memmap",       "decoding",
                                            "host-order", "eager-kernel", "captured",
                                            "late-peer",  "hard-exit",    "torch-graph"};

static const struct step {
    step_work *rank, *bystander;
    enum setting setting;
    const char *value; /* that the step forces on the setting, or NULL */
} steps[STEP_COUNT] = {
    [STEP_DMA_BUF] = {prove_mailboxes, NULL, SETTING_MAILBOX, "dma-buf"},
    [STEP_MEMMAP] = {prove_mailboxes, NULL, SETTING_MAILBOX, "memmap"},
    [STEP_DECODING] = {.rank = replay_decoding},
    [STEP_HOST_ORDER] = {time_path, NULL, SETTING_PATH, "copy"},
    [STEP_EAGER_KERNEL] = {time_path, NULL, SETTING_PATH, "kernel"},
    [STEP_CAPTURED] = {.rank = time_path},
    [STEP_LATE_PEER] = {.rank = await_late_peer, .bystander = work_beside_spin},
    [STEP_HARD_EXIT] = {.rank = exit_during_spin, .bystander = check_card_after_exit},
};

static ferry_result work(struct worker *worker, step_work *part, struct step_run *run) {
    TRY(worker_join(worker));
    TRY(part(worker, run));
    return worker_leave(worker);
}

static ferry_result step_in_child(int child, void *data) {
    struct step_run *run = data;
    const struct step *step = &steps[run->step];
    bool is_rank = child < run->report->ranks;
    if (step->value)
        setenv(setting_name(step->setting), step->value, true);
    if (run->step == STEP_HOST_ORDER)
        setenv(setting_name(SETTING_ORDER), "host", true);
    struct worker worker = worker_plan(run->report, is_rank ? child : 0, run->timeout);
    if (!is_rank)
        worker.size = 1;
    worker.group = REPLAY_COUNT + 2 * (int)run->step + !is_rank;
    ferry_result result = work(&worker, is_rank ? step->rank : step->bystander, run);
    return result == FERRY_OK ? FERRY_OK
           : is_rank          ? fail(result, "rank %d: %s", child, ferry_last_error())
                     : fail(result, "another process on rank 0's card: %s", ferry_last_error());
}

/* Linux's xe driver keeps one dump for a card, from its first engine reset, for an hour or so. */
static enum crash_dump look_for_dumps(const struct report *report, const struct root *root) {
    enum crash_dump found = report->driver == DRIVER_ZE ? DUMP_NONE : DUMP_UNKNOWN;
    for (int i = 0; i < report->cards.count && report->driver == DRIVER_ZE; i++) {
        char card[ROOT_PATH_BYTES];
        if (!card_is_tried(report, i))
            continue;
        if (!path_join(card, "/sys/bus/pci/devices", report->cards.at[i].pci) ||
            !root_has(root, card, "vendor"))
            found = DUMP_UNKNOWN;
        else if (root_has(root, card, "devcoredump"))
            return DUMP_EARLIER;
    }
    return found;
}

static ferry_result start_step(struct step_run *run) {
    TRY(launch_set_token(true));
    if (run->step == STEP_TORCH)
        return children_run(1, replay_torch_graph, run, sizeof *run,
                            run->timeout + TIME_TO_COMPILE);
    TRY(children_run(run->report->ranks + (steps[run->step].bystander != NULL), step_in_child, run,
                     sizeof *run, run->timeout));
    return *run->refusal ? fail(FERRY_UNSUPPORTED, "%s", run->refusal) : FERRY_OK;
}

static void run_step(struct report *report, const struct root *root, enum kernel_step step,
                     int64_t timeout) {
    struct verdict *verdict = &report->steps[step];
    struct step_run run = {report, step, timeout, .findings = report->findings};
    if (step == STEP_LATE_PEER)
        run.timeout += WAITS_A_STEP * LATENESS;
    show_progress("kernels: %s", step_names[step]);
    ferry_result result = start_step(&run);
    if (report->dump == DUMP_NONE && look_for_dumps(report, root) == DUMP_EARLIER) {
        report->dump = DUMP_NEW;
        result = fail(FERRY_DEVICE_ERROR, "Linux has written a crash dump of a card%s%s",
                      result ? "; " : "", result ? ferry_last_error() : "");
    }
    record_verdict(verdict, result);
    report->findings = run.findings;
    if (result == FERRY_OK && atomic_load(&run.is_left_out)) {
        *verdict = (struct verdict){0};
        snprintf(verdict->error, sizeof verdict->error, "not tried: %.*s", MESSAGE_BYTES - 12,
                 run.note);
    } else if (step == STEP_TORCH) {
        snprintf(report->torch_job, sizeof report->torch_job, "%.*s",
                 (int)sizeof report->torch_job - 1, run.note);
    }
}

/* A card that has misbehaved is given no more kernels. */
static const char *obstacle_to(const struct report *report, enum kernel_step step) {
    if (step == STEP_HOST_ORDER)
        return NULL;
    if (report->dump == DUMP_NEW || kernels_are_unsound(report))
        return "an earlier step has failed";
    return step > STEP_DECODING && !report->steps[STEP_DECODING].passed ? "graphs do not work"
                                                                        : NULL;
}

void run_kernel_steps(struct report *report, const struct root *root, int64_t timeout,
                      bool prints) {
    report->has_kernel_steps = true;
    report->dump = look_for_dumps(report, root);
    for (enum kernel_step step = first_kernel_step(report); step < STEP_COUNT; step++) {
        const char *obstacle = obstacle_to(report, step);
        if (obstacle)
            snprintf(report->steps[step].error, sizeof report->steps[step].error, "not tried: %s",
                     obstacle);
        else
            run_step(report, root, step, timeout);
        if (prints)
            print_kernel_step(report, step);
    }
}
