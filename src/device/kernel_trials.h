/* One rank's part in the trials by which the ranks prove their kernels together. Each trial is of
 * all-reduces in the real mailboxes, whose every byte is compared with the CPU's result. All ranks
 * must have ended one call before any makes the next. Every wait is short. */
#pragma once

#include "base/proof_figures.h"
#include "device/device.h"
#include "plan/plan.h"

struct kernel_trials {
    /* The caller sets these. */
    ferry_device *device;
    int rank, size;
    struct limits limits;
    enum isa isa;
    size_t mailbox_bytes;
    char *mailboxes;
    void *state;
    uint64_t owner; /* of the state */
    uint64_t seed;  /* the same on all ranks */
    /* Every wait asks this, and ends if it fails. */
    ferry_result (*check)(void *context);
    void *context;

    struct proof_figures figures;
    bool is_stuck; /* a kernel has not ended, so nothing that it may use can be freed */
    /* The rest is private. */
    uint64_t rounds;
    size_t bytes;
    void *queue, *copy_queue;
    bool has_queue;
    char *on_card, *on_host;
};

enum trial_batch { BATCH_SMALL, BATCH_MIXED, BATCH_LARGE };

/* Waits up to `timeout` for the program's own kernels, so that those cannot make a trial late. */
ferry_result trials_begin(struct kernel_trials *trials, int64_t timeout);
/* Clears this rank's mailbox, and gives the state its first contents. */
ferry_result trials_reset(struct kernel_trials *trials);
/* Shows that the CPU sees the stores of a kernel that waits, and that the kernel sees the CPU's
 * abort after a pause. */
ferry_result trials_abort_a_wait(struct kernel_trials *trials);
ferry_result trials_run(struct kernel_trials *trials, enum trial_batch batch);
/* Times the copies of a host-ordered call, and the kernels' stores and loads by themselves. */
ferry_result trials_measure(struct kernel_trials *trials);
void trials_end(struct kernel_trials *trials);

/* Waits until a launch that does nothing has run. A process has one ring for all its kernels, so
 * all that were launched before it have then at least begun. */
ferry_result kernels_drain(ferry_device *device, void *state, int64_t timeout);
/* Takes the result of draining a queue. A failure says nothing unless the card is lost. */
bool kernels_have_ended(ferry_device *device, ferry_result drained);
