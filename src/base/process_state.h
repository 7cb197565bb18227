/* Reads another process's state from /proc. */
#pragma once

#include <stdbool.h>

/* Returns true if a signal or a debugger has stopped the process, and false if that is unknown. */
bool process_is_stopped(int pid);
