/* The entry points for Intel's cards. `make kernels` compiles this into kernels.spv. */
#include "spirv.h"

#include "kernels.h"

/* Threads of 32 lanes would have half the registers for each. */
#define ENTRY __kernel __attribute__((intel_reqd_sub_group_size(16))) void

/* Parameters arrive in registers. To index them, the compiler would give each lane a copy in device
 * memory, so the block makes one in its shared memory. */
#define BEGIN(copy, launch)                                                                        \
    do {                                                                                           \
        if (!lane_index())                                                                         \
            (copy) = (launch);                                                                     \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
    } while (0)

ENTRY ferry_collective(const struct kernel_collective launch) {
    __local struct kernel_collective copy;
    __local struct kernel_scratch scratch;
    BEGIN(copy, launch);
    run_collective(&copy, &scratch);
}

ENTRY ferry_meeting(const struct kernel_collective launch) {
    __local struct kernel_collective copy;
    __local struct kernel_scratch scratch;
    BEGIN(copy, launch);
    run_meeting(&copy, &scratch);
}

ENTRY ferry_messages(const struct kernel_messages launch) {
    __local struct kernel_messages copy;
    BEGIN(copy, launch);
    run_messages(&copy);
}
