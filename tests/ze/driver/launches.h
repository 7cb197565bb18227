/* A kernel's launch, and how the compute engine runs it. */
#pragma once

#include "guards.h"
#include "programs.h"

/* The limits of a B60. */
enum { MAX_ARGUMENT_BYTES = 2048, MAX_GROUP_SIZE = 1024 };

struct card;

struct launch {
    struct object *kernel;
    const struct program *program;
    const struct card *card;
    uint32_t groups;
    _Alignas(uint64_t) char argument[MAX_ARGUMENT_BYTES];
};

/* Runs the launch with the lock dropped. Gives false if a reset of the card cut it short. */
bool perform_launch(const struct launch *launch, uint64_t seed);
/* Makes every kernel stop at its next barrier or poll. */
void stop_kernels(void);
