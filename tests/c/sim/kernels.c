#include "kernels.h"

#include "target.h"

#include "device/kernels/kernels.h"

struct launch {
    struct kernel_launch whole;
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

static void enter_meeting(const void *parameters, struct kernel_scratch *scratch) {
    run_meeting(parameters, scratch);
}

static void run_launch(void *argument, uint64_t seed) {
    static kernel_entry *const entries[KERNEL_NAMES] = {enter_collective, enter_messages,
                                                        enter_meeting};
    /* The parts change the parameters, and a graph keeps them for its next replay. */
    struct launch launch = *(const struct launch *)argument;
    launch.whole.parameters = &launch.parameters;
    for (uint32_t index = 0; index < kernel_part_count(&launch.whole); index++) {
        struct kernel_launch part = kernel_part(&launch.whole, index);
        lanes_run(entries[part.name], part.parameters, part.blocks, next_random(&seed));
    }
}

struct command kernel_command(const struct kernel_launch *launch) {
    bool is_collective = launch->name != KERNEL_FOR_MESSAGES;
    struct launch *kept = allocate(sizeof *kept);
    kept->whole = *launch;
    memcpy(&kept->parameters, launch->parameters,
           is_collective ? sizeof kept->parameters.collective : sizeof kept->parameters.messages);
    return (struct command){CALL, .call = run_launch, kept, .owns_argument = true};
}
