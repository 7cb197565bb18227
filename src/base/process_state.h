/* What the kernel says of another process. */
#pragma once

#include <stdbool.h>

/* By a signal or a debugger. False if that cannot be read. */
bool process_is_stopped(int pid);
