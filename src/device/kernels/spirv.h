/* The target for Intel's cards. ptx.h says what each name means.
 *
 * It has no atomics: one on host memory can lose the card, and an atomic load misses the host's
 * stores. No fence reaches beyond the card, so only a launch's end orders its stores for others. */
#pragma once

#pragma OPENCL FP_CONTRACT OFF

#include "plan/kernel_protocol.h"

#define INLINE static inline __attribute__((always_inline))
#define HAS_NO_ATOMICS
#define LOCAL __local
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("nounroll")
#define DEVICE(type, address) ((__global type *)(address))

typedef ulong2 unit;

/* Intel's compiler knows these by name. */
enum { BYPASS_L1_AND_L3 = 1 };
ulong __builtin_IB_lsc_load_global_ulong(const __global ulong *base, int index, int caching);
ulong2 __builtin_IB_lsc_load_global_ulong2(const __global ulong2 *base, int index, int caching);
void __builtin_IB_lsc_store_global_ulong(__global ulong *base, int index, ulong value, int caching);
void __builtin_IB_lsc_store_global_uint4(__global uint4 *base, int index, uint4 value, int caching);
ulong __builtin_IB_read_cycle_counter(void);

INLINE uint32_t lane_index(void) {
    return (uint32_t)get_local_id(0);
}

INLINE uint32_t lane_count(void) {
    return (uint32_t)get_local_size(0);
}

INLINE uint32_t block_index(void) {
    return (uint32_t)get_group_id(0);
}

INLINE uint32_t block_count(void) {
    return (uint32_t)get_num_groups(0);
}

INLINE void fence_host(void) {
    atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel,
                           memory_scope_all_svm_devices);
}

INLINE void fence_device(void) {
    atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel, memory_scope_device);
}

/* The compiler takes an uncached load for an ordinary one, and without this would lift it out of
 * a loop. Loads have no fence of their own, so that those of a strand travel together. */
#define fence_loads()                                                                              \
    atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acquire, memory_scope_all_svm_devices)

INLINE uint64_t load_word(uint64_t address) {
    return __builtin_IB_lsc_load_global_ulong(DEVICE(ulong, address), 0, BYPASS_L1_AND_L3);
}

INLINE void store_word(uint64_t address, uint64_t word) {
    __builtin_IB_lsc_store_global_ulong(DEVICE(ulong, address), 0, word, BYPASS_L1_AND_L3);
    fence_host();
}

/* Loaded as a uint4, each unit would be repacked before the next is asked for. */
INLINE unit load_unit(uint64_t address) {
    return __builtin_IB_lsc_load_global_ulong2(DEVICE(ulong2, address), 0, BYPASS_L1_AND_L3);
}

/* A tag, a poll or the launch's end follows, and brings the fence. */
INLINE void store_unit(uint64_t address, unit value) {
    __builtin_IB_lsc_store_global_uint4(DEVICE(uint4, address), 0, as_uint4(value),
                                        BYPASS_L1_AND_L3);
}

#define barrier_of_block() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

INLINE bool any_lane(bool condition) {
    barrier_of_block();
    return work_group_any(condition);
}

/* The cards run at up to 2.8 GHz, so this clock is slow if anything, and no limit comes early. */
INLINE uint64_t device_clock(void) {
    return __builtin_IB_read_cycle_counter() * 23 >> 6;
}

/* Lanes that poll without a pause starve the stores that they wait for. */
INLINE bool back_off(uint32_t polls) {
    uint64_t pause = min(polls / 4, 1024U) * 16, began = device_clock();
    while (device_clock() - began < pause)
        continue;
    fence_loads();
    return polls % 32 == 0;
}

/* A fault would reset the card. Only a replay can have the wrong owner, and turns.h sees to that.
 */
INLINE void trap(void) {}
