/* The process's trace, in Chrome's JSON format. The file is a whole array after every write, so it
 * opens however the process ends. */
#pragma once

#include "base/text.h"

/* Creates the directory and the trace file, unless this process is already tracing there. */
ferry_result trace_file_open(const char *directory, int global_rank);

/* Adds an event, given its JSON members except for the pid. If a write fails, that is logged and
 * tracing stops. */
void trace_file_add(const struct text *members);
void trace_file_flush(void);

void trace_file_forget_after_fork(void);
