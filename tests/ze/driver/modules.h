/* Modules and their kernels. These two functions take the lock themselves. */
#pragma once

#include "launches.h"

/* Takes the kernel's argument and checks its settings, as they are now. */
ze_result_t prepare_launch(ze_kernel_handle_t handle, ze_group_count_t groups,
                           struct launch *launch);
/* Sets the kernel's group size and its argument, whose size the caller does not give. */
ze_result_t set_size_and_arguments(ze_kernel_handle_t handle, ze_group_size_t size,
                                   void **arguments);
