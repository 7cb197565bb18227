/* The entry points for NVIDIA's cards. `make kernels` compiles this into kernels.ptx. */
#include "ptx.h"

#include "kernels.h"

/* A launch may begin before the stream's earlier work has ended, and waits for it here. Older cards
 * lack both that and the instruction, so it is a comment that the loader removes. */
INLINE void await_earlier_work(void) {
    __asm__ volatile("//griddepcontrol.wait;" ::: "memory");
}

__kernel void ferry_collective(const struct kernel_collective launch) {
    __local struct kernel_scratch scratch;
    await_earlier_work();
    run_collective(&launch, &scratch);
}

__kernel void ferry_meeting(const struct kernel_collective launch) {
    __local struct kernel_scratch scratch;
    await_earlier_work();
    run_meeting(&launch, &scratch);
}

__kernel void ferry_messages(const struct kernel_messages launch) {
    await_earlier_work();
    run_messages(&launch);
}
