/* The self-test's steps for the kernel path. kernel_steps.c runs them, graphs.c has the proofs and
 * the decoding job, sums.c has plain all-reduces, timings.c times each path, spins.c leaves kernels
 * waiting, torch_graph.c starts PyTorch, and kernel_report.c prints. */
#pragma once

#include "json.h"
#include "machine/root.h"
#include "selftest/tensors.h"

#include <stdatomic.h>

/* How long the late rank of STEP_LATE_PEER keeps the others waiting. */
#define LATENESS (3 * SECOND)

struct step_run {
    const struct report *report;
    enum kernel_step step;
    int64_t timeout;
    struct findings findings;
    /* The rest passes between the step's processes. */
    atomic_bool is_left_out;
    char note[MESSAGE_BYTES];    /* why it is left out, or what it has run on */
    char refusal[MESSAGE_BYTES]; /* why the proof of its mailboxes has failed */
    atomic_int bystander_is_ready, spin_has_begun, spin_has_ended, leaver;
};

extern const char *const step_names[STEP_COUNT];

/* `root` is where the driver's crash dumps are looked for. */
void run_kernel_steps(struct report *report, const struct root *root, int64_t timeout, bool prints);

/* A rank's part of a step. A bystander is one more process on rank 0's card, in a group of one. */
typedef ferry_result step_work(const struct worker *worker, struct step_run *run);
step_work prove_mailboxes, replay_decoding, time_path;
step_work await_late_peer, work_beside_spin, exit_during_spin, check_card_after_exit;
/* Runs in one child, which starts the ranks. */
ferry_result replay_torch_graph(int child, void *run);

/* Sums over the ranks, `calls` times, each time over another part of the input. They are not in
 * place, so that even a group of one has a result to check. */
struct sums {
    const struct worker *worker;
    struct tensor input, output;
    size_t calls;
    void *graph; /* NULL while they are eager */
};

ferry_result sums_create(const struct worker *worker, size_t bytes, size_t calls,
                         struct sums *sums);
ferry_result sums_capture(struct sums *sums);
/* Makes the calls or replays them, and does not wait. */
ferry_result sums_start(struct sums *sums);
/* Fills the input, runs the sums and checks them. Gives the time from a common start to the end on
 * the slowest rank. */
ferry_result sums_run(struct sums *sums, int salt, int64_t *took);
void sums_free(struct sums *sums);

bool graphs_work(const struct report *report);
/* Whether kernels that Ferry would use have failed. */
bool kernels_are_unsound(const struct report *report);
void print_kernel_step(const struct report *report, enum kernel_step step);
void print_kernel_conclusion(const struct report *report);
void write_kernel_steps(struct json *json, const struct report *report);
