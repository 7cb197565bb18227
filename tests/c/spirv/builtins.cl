/* Intel's built-ins, for a CPU's OpenCL runtime. spirv-link joins this with kernels.spv. */
#include "clock.h"

ulong __builtin_IB_lsc_load_global_ulong(const __global ulong *base, int index, int caching) {
    (void)caching;
    return ((const volatile __global ulong *)base)[index];
}

ulong2 __builtin_IB_lsc_load_global_ulong2(const __global ulong2 *base, int index, int caching) {
    (void)caching;
    return ((const volatile __global ulong2 *)base)[index];
}

void __builtin_IB_lsc_store_global_ulong(__global ulong *base, int index, ulong value,
                                         int caching) {
    (void)caching;
    ((volatile __global ulong *)base)[index] = value;
}

void __builtin_IB_lsc_store_global_uint4(__global uint4 *base, int index, uint4 value,
                                         int caching) {
    (void)caching;
    ((volatile __global ulong2 *)base)[index] = as_ulong2(value);
}

ulong __builtin_IB_read_cycle_counter(void) {
    volatile __global struct cycle_counter *counter = (__global void *)CLOCK_ADDRESS;
    return counter->origin + (counter->cycles += CYCLES_A_READ);
}
