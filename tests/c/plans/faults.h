/* A fault weakens the protocol on purpose, to show that the search catches it. */
#pragma once

#include "world.h"

/* The faults that name a send or a receive are meant only for messages. */
extern enum fault {
    FAULT_NONE,
    FAULT_REUSE_SLOT,   /* an upload waits for one download too few */
    FAULT_REUSE_HEADER, /* a send publishes its header before it waits for a free slot */
    FAULT_EARLY_SLOT,   /* a download waits for one upload too few */
    FAULT_EARLY_HEADER, /* a receive checks the header before it waits for the message */
    FAULT_NO_CHECK,     /* a receive does not check the header */
    FAULT_NO_CTS,       /* a tagged send does not wait for its clear-to-send */
    FAULT_DEADLOCK,     /* an upload waits for one download too many */
    FAULT_EXTRA_STEP,   /* a receive checks the header twice */
    FAULT_COUNT
} fault;

/* Sets `fault` by its name, such as "reuse-slot". */
void fault_choose(const char *name);
/* Changes a list of steps as `fault` says. The list must have room for one more step. */
void fault_inject(struct steps *steps);
