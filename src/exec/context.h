/* What a communicator's executors share. */
#pragma once

#include "base/proof_figures.h"
#include "device/kernel_ops.h"
#include "shm/kernel_channel.h"
#include "wait/failure.h"

#include <pthread.h>
#include <sys/queue.h>

/* Kernels that the ranks have proved together. */
struct proved_kernels {
    ferry_device *device;
    struct mailboxes mailboxes;
    void *state;
    uint64_t owner; /* of the state */
    struct proof_figures figures;
};

/* The kernel path's. */
struct kernel_context {
    _Atomic uint32_t channels;         /* a bit for each that has been used, for the watchdog */
    _Atomic uint32_t chained;          /* a bit for each of `chains` that exists */
    _Atomic uint64_t latest_launched;  /* the round of the latest eager launch, or 0 */
    _Atomic(uint64_t *) trial_control; /* the control word of the proof's kernels, while it runs */
    atomic_bool is_proof_over;
    char refusal[MESSAGE_BYTES * 2 / 3]; /* once it is, why a capture is refused */

    /* The scheduler's lock for submitting guards the rest. */
    struct proved_kernels *proved;
    uint32_t turns; /* the captured launches so far, where they have no chains */
    uint64_t eager_rounds;
    void *latest_stream; /* of the latest eager launch in stream order */
    pthread_t latest_thread;
    struct device_context *captured_on;
    void *chains[KERNEL_CHANNELS];
    TAILQ_HEAD(, run) unjoined_receives; /* captured ones */
};

struct exec_context {
    struct arena *arena;
    struct net *net; /* NULL on one host */
    enum isa isa;
    int threads;

    /* The polling thread's scratch for one reduction, with an entry for each rank. */
    struct input *listed;
    const void **inputs;
    union factor *factors;
    enum role *roles;

    /* The stream executor's, under the scheduler's lock for submitting. */
    struct step *steps;
    int64_t gates_enqueued;

    struct kernel_context kernels;

    pthread_mutex_t devices_lock;
    struct device_context *devices;
    atomic_int proxy_jobs;
    atomic_bool device_is_broken; /* so its queued work may never finish */
};

/* The context must be all zeros, and must be freed even if this fails. */
ferry_result exec_context_init(struct exec_context *context, struct arena *arena, int size);
void exec_context_free(struct exec_context *context);
