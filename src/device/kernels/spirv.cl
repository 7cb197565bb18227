/* The entry points for Intel's cards. `make kernels` compiles this into kernels.spv. */
#include "spirv.h"

#include "kernels.h"

/* Wider threads would spill registers. */
#define ENTRY __kernel __attribute__((intel_reqd_sub_group_size(16))) void

/* Parameters arrive in registers. To index them, the compiler would give each lane a copy in device
 * memory, so the block makes one in its shared memory. */
#define SHARE(copy, parameters)                                                                    \
    do {                                                                                           \
        if (!lane_index())                                                                         \
            (copy) = (parameters);                                                                 \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
    } while (0)

ENTRY ferry_collective(const struct kernel_collective launch) {
    __local struct kernel_collective shared;
    __local struct kernel_scratch scratch;
    SHARE(shared, launch);
    run_collective(&shared, &scratch);
}

ENTRY ferry_messages(const struct kernel_messages launch) {
    __local struct kernel_messages shared;
    SHARE(shared, launch);
    run_messages(&shared);
}
