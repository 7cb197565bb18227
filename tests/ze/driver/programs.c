#include "programs.h"

#include "kernel_memory.h"
#include "sim/lanes.h"

/* The target is the software device's, but its accesses pass through the launch's view first. */
#define DEVICE(type, address) ((type *)view_pointer(address, sizeof(type)))
#define load_word view_load_word
#define store_word view_store_word
#define load_unit view_load_unit
#define store_unit view_store_unit
#define increment view_increment
#define fence_host view_fence
#define fence_device view_fence
#define back_off view_back_off

#include "device/kernels/kernels.h"

static void enter_collective(const void *argument, struct kernel_scratch *scratch) {
    run_collective(argument, scratch);
}

static void enter_messages(const void *argument, struct kernel_scratch *scratch) {
    run_messages(argument);
}

static void enter_meeting(const void *argument, struct kernel_scratch *scratch) {
    run_meeting(argument, scratch);
}

const struct program programs[] = {
    {"ferry_collective", sizeof(struct kernel_collective), enter_collective},
    {"ferry_messages", sizeof(struct kernel_messages), enter_messages},
    {"ferry_meeting", sizeof(struct kernel_collective), enter_meeting},
    {0},
};
