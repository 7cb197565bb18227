/* What the steps for the kernel path measure. */
#pragma once

#include "base/proof_figures.h"

enum kernel_step {
    STEP_DMA_BUF,
    STEP_MEMMAP,
    STEP_DECODING,
    STEP_HOST_ORDER,
    STEP_EAGER_KERNEL,
    STEP_CAPTURED,
    STEP_LATE_PEER,
    STEP_HARD_EXIT,
    STEP_TORCH,
    STEP_COUNT
};

enum { MAX_PROVED_RANKS = 8, MAILBOX_KINDS = 2, TIMED_PATHS = 3, TIMED_SIZES = 9 };
extern const size_t timed_bytes[TIMED_SIZES];

struct findings {
    struct proof_figures proofs[MAILBOX_KINDS][MAX_PROVED_RANKS];
    struct decoding {
        int replays, calls;
        enum mailbox_way way; /* MAILBOX_AUTO if the kernels need no proof */
        bool eager_calls_take_kernels;
    } decoding;
    double median_us[TIMED_PATHS][TIMED_SIZES];
    double waited_seconds, longest_beside_ms;
    int replays_beside, replays_after_exit;
};

/* Whether Linux holds a dump from an engine reset, and whether that came before the steps. */
enum crash_dump { DUMP_UNKNOWN, DUMP_NONE, DUMP_EARLIER, DUMP_NEW };
