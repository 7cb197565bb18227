/* The process's trace, in Chrome's JSON format. The file is a whole array after every write, so it
 * opens however the process ends. */
#pragma once

#include "base/text.h"

/* Makes the directory and the file, unless this process is tracing there already. */
ferry_result trace_file_open(const char *directory, int global_rank);

/* `members` are those of one event, less its pid. If writing fails, that is logged and tracing
 * stops. */
void trace_file_add(const struct text *members);
void trace_file_flush(void);

void trace_file_forget_after_fork(void);
