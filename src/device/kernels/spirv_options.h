/* How the host builds and launches kernels.spv. */
#pragma once

/* The module itself forbids fused multiply-adds, and denormals are kept unless an option says
 * otherwise. The first option matters if the compiler narrows an average's division to floats. */
#define SPIRV_BUILD_OPTIONS                                                                        \
    "-ze-fp32-correctly-rounded-divide-sqrt -ze-opt-greater-than-4GB-buffer-required"

/* Work-items in a group. Two groups for collectives fit an Xe core, so a card holds a whole launch.
 * Addresses travel as integers, so each kernel needs indirect access to host and device memory. */
enum { SPIRV_COLLECTIVE_LANES = 512, SPIRV_MESSAGES_LANES = 256, SPIRV_MEETING_LANES = 16 };
