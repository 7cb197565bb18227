/* The kernels' one source, in the common part of C and OpenCL C. A target such as ptx.h comes
 * first. It offers run_collective, run_meeting and run_messages. */
#pragma once

#include "collective.h"
#include "meeting.h"
#include "messages.h"
