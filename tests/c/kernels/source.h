/* The real source, with a target that hands each access to block.c. Faults are planted here. */
#pragma once

#include "program.h"

/* Runs a block until it ends, or until one of the functions below jumps out of it. */
void source_run(const struct launch *launch, int block, struct kernel_scratch *scratch);

uint64_t on_load(uint64_t address);
void on_store(uint64_t address, uint64_t value);
void on_barrier(void);
void on_fence(void);
void on_failed_poll(void);
/* These two stand for the block's own report. The first returns whether the host has aborted. */
bool on_control(void);
void on_stall(enum kernel_stall reason);

/* Stands for `has_failed` in every report, as a host sets them all before it aborts any. */
enum { HAS_FAILED_ADDRESS = 8 };
