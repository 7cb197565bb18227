/* What --explain knows: fragments of text give clues, and clues give failures. */
#pragma once

#include "doctor/findings.h"

enum clue {
    NO_CLUE,
    /* From Intel's runtime, and PyTorch above it. */
    CLUE_OUT_OF_RESOURCES,
    CLUE_OUT_OF_HOST_MEMORY,
    CLUE_OUT_OF_DEVICE_MEMORY,
    CLUE_ALLOCATOR_FULL,
    CLUE_DEVICE_LOST,
    CLUE_UNKNOWN_ERROR,
    CLUE_SMALL_BAR,
    CLUE_EXPANDABLE_SEGMENTS,
    CLUE_COPY_ON_STACK,
    CLUE_BATCH,
    CLUE_XCCL,
    CLUE_NO_PIDFD,
    CLUE_NO_DEVICE_FOLDER,
    CLUE_NO_BACK_END,
    /* From the kernel. */
    CLUE_KERNEL_SHORTAGE,
    CLUE_TRACE_END,
    CLUE_XE_EXPORT, /* this and the next count only in the call trace of a shortage */
    CLUE_XE_POPULATE,
    CLUE_P2P_REFUSED,
    CLUE_GPU_FAULT,
    CLUE_COREDUMP,
    /* From Ferry. */
    CLUE_TAKEN_OVER,
    CLUE_CURE_ON,
    CLUE_NO_CURE,
    CLUE_PEER_KEY,
    CLUE_PAGE_FAULTS,
    CLUE_NOT_ISOLATED,
    CLUE_MISMATCH,
    CLUE_PEER_LOST,
    CLUE_DEADLOCK,
    CLUE_TIMEOUT,
    CLUE_DEVICE_FAILED,
    CLUE_CORRUPTED,
    CLUE_CUT_OFF,
    CLUE_UNREACHABLE,
    CLUE_NO_LIBFABRIC,
    CLUE_NO_OPENSSL,
    CLUE_PORT_IN_USE,
    CLUE_HOOK,
    CLUE_CAPTURE,
    CLUE_CANNOT_BUILD,
    CLUE_COUNT,
};

enum { SHORTEST_FRAGMENT = 4, MAX_SIGNS = 255 };

struct sign {
    enum clue clue;
    const char *fragment;
    /* Text that must, or must not, stand near the fragment in the same line. */
    const char *with, *without;
};

struct known_failure {
    const char *id;
    enum severity severity;
    enum certainty certainty;
    /* The failure is reported if the log has `clue` and `also` anywhere, and lacks `unless`. */
    enum clue clue, also, unless;
    const char *message, *fix;
};

extern const struct sign signs[];
extern const size_t sign_count;
/* Causes come before their effects. Of the rows with one id, the first that fits is reported. */
extern const struct known_failure known_failures[];
extern const size_t known_failure_count;
