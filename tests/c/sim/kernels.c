#include "kernels.h"

#include "target.h"

#include "device/kernels/kernels.h"

struct launch {
    kernel_entry *entry;
    int blocks;
    union {
        struct kernel_collective collective;
        struct kernel_messages messages;
    } parameters;
};

static void enter_collective(const void *parameters, struct kernel_scratch *scratch) {
    run_collective(parameters, scratch);
}

static void enter_messages(const void *parameters, struct kernel_scratch *scratch) {
    (void)scratch;
    run_messages(parameters);
}

static void run_launch(void *argument, uint64_t seed) {
    const struct launch *launch = argument;
    lanes_run(launch->entry, &launch->parameters, launch->blocks, seed);
}

struct command kernel_command(const struct kernel_launch *launch) {
    bool is_collective = launch->name == KERNEL_FOR_COLLECTIVES;
    struct launch *kept = allocate(sizeof *kept);
    kept->entry = is_collective ? enter_collective : enter_messages;
    kept->blocks = launch->blocks;
    memcpy(&kept->parameters, launch->parameters,
           is_collective ? sizeof kept->parameters.collective : sizeof kept->parameters.messages);
    return (struct command){CALL, .call = run_launch, kept, .owns_argument = true};
}
