/* What a test can ask of the software driver while it runs. README.md has the names of faults.
 * Find these with dlsym on dlopen(getenv("ZE_ENABLE_ALT_DRIVERS"), RTLD_NOW | RTLD_NOLOAD). */
#pragma once

#include <stdbool.h>

#define SOFTZE_API __attribute__((visibility("default")))

enum { SOFTZE_VIOLATION_STATUS = 86 };

/* Replaces the faults, and counts calls afresh. A lost, hung or stalled card stays so. */
SOFTZE_API void softze_inject(const char *faults);
/* Pauses or resumes every engine. Once it has paused them, no copy is under way, but a kernel
 * that has begun runs on. */
SOFTZE_API void softze_hold(bool held);
/* Replaces what SOFTZE_ALLOW allowed. */
SOFTZE_API void softze_allow(const char *what);
/* Counts the handles, allocations, reservations, mappings and imports that have not been given
 * back. */
SOFTZE_API int softze_live_handles(void);
/* Runs the check of SOFTZE_CHECK_EXIT. exit() calls it, and hard_exit.c does so for _exit. */
SOFTZE_API void softze_check_exit(void);
