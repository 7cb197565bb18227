/* Tells processes apart, and reads another's state from /proc. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Unlike a pid, this also differs between containers and hosts. */
uint64_t process_unique_id(void);

/* Returns 0 if it is unknown. */
uint64_t own_pid_namespace(void);

/* Returns true if a signal or a debugger has stopped the process, and false if that is unknown. */
bool process_is_stopped(int pid);
