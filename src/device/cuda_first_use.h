/* CUDA's driver picks a stream's hardware queue when the stream first gets work. Two threads that
 * cause this at the same moment can get the same queue. One rank's kernel may then stand behind the
 * kernels that wait for it, so first uses take turns. */
#pragma once

#include "device/cuda_driver.h"

/* The work that can hold up a queue until a peer acts. Each kind may get a queue of its own. */
enum stream_work { WORK_KERNEL, WORK_WAIT, WORK_KINDS };

/* These go around the call that queues the work. The second takes what the first has returned. */
bool cuda_first_use_begin(cu_stream stream, enum stream_work work);
void cuda_first_use_end(bool is_locked);
