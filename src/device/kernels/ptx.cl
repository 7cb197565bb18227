/* The entry points for NVIDIA's cards. `make kernels` compiles this into kernels.ptx. */
#include "ptx.h"

#include "kernels.h"

__kernel void ferry_collective(const struct kernel_collective launch) {
    __local struct kernel_scratch scratch;
    run_collective(&launch, &scratch);
}

__kernel void ferry_messages(const struct kernel_messages launch) {
    run_messages(&launch);
}
