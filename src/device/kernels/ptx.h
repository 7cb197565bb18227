/* The target for NVIDIA's cards. Every target defines these names before it includes kernels.h,
 * and may define those that spin.h and ending.h ask about.
 *
 * A kernel runs as blocks of lanes. Host memory is reached only through the four functions here,
 * which bypass the caches. Stores to different addresses may land in any order, unless a fence lies
 * between them. A load that follows a branch on an earlier load is not satisfied before that one.
 */
#pragma once

#include "plan/kernel_protocol.h"

#define INLINE static inline __attribute__((always_inline))
#define LOCAL __local
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("nounroll")
/* A pointer to the user's buffers or to the kernel's state. */
#define DEVICE(type, address) ((__global type *)(address))

typedef uint64_t unit __attribute__((vector_size(KERNEL_UNIT_BYTES)));

/* Arc's protocols add half a microsecond to a small call. The loader turns this 1 into a 0, and the
 * driver then compiles them away. */
INLINE bool has_arcs_protocols(void) {
    uint32_t has;
    __asm__("mov.u32 %0, 1; //arc" : "=r"(has));
    return has;
}
#define FOR_ARC(parameter) (has_arcs_protocols() ? (parameter) : 0U)

INLINE uint32_t lane_index(void) {
    return __nvvm_read_ptx_sreg_tid_x();
}

INLINE uint32_t lane_count(void) {
    return __nvvm_read_ptx_sreg_ntid_x();
}

INLINE uint32_t block_index(void) {
    return __nvvm_read_ptx_sreg_ctaid_x();
}

INLINE uint32_t block_count(void) {
    return __nvvm_read_ptx_sreg_nctaid_x();
}

INLINE uint64_t load_word(uint64_t address) {
    return *DEVICE(volatile uint64_t, address);
}

INLINE void store_word(uint64_t address, uint64_t word) {
    *DEVICE(volatile uint64_t, address) = word;
}

INLINE unit load_unit(uint64_t address) {
    return *DEVICE(volatile unit, address);
}

INLINE void store_unit(uint64_t address, unit value) {
    *DEVICE(volatile unit, address) = value;
}

/* Waits for all of the block's lanes, and returns whether any of them has given true. */
INLINE bool any_lane(bool condition) {
    return __nvvm_bar0_or(condition);
}

/* Orders the block's stores up to its latest barrier before this lane's later stores. */
INLINE void fence_host(void) {
    __asm__ volatile("fence.acq_rel.sys;" ::: "memory");
}

/* Does the same for stores to device memory, as the device's other work sees them. */
INLINE void fence_device(void) {
    __asm__ volatile("fence.acq_rel.gpu;" ::: "memory");
}

/* Adds 1 to a word in device memory, and returns the sum. */
INLINE uint64_t increment(uint64_t address) {
    uint64_t before;
    __asm__ volatile("atom.global.add.u64 %0, [%1], 1;" : "=l"(before) : "l"(address) : "memory");
    return before + 1;
}

/* Comes after each poll that has failed. Returns whether the wait should now look at its control
 * word and publish its stall, which costs two more trips to the host. */
INLINE bool back_off(uint32_t polls) {
    if (polls > 256)
        __asm__ volatile("nanosleep.u32 %0;" ::"r"(polls > 4096 ? 4000 : 500));
    return polls % 32 == 0;
}

INLINE uint64_t device_clock(void) {
    uint64_t nanoseconds;
    __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

/* Ends the launch with an error of the device. */
INLINE void trap(void) {
    __asm__ volatile("trap;");
}
