/* Reads the file that --explain is given, and refuses one that cannot be a log. */
#pragma once

#include "doctor/explain_clues.h"

/* `path` may be "-" for stdin. Fails for a file that is unreadable, empty, compressed or binary, as
 * finding nothing in such a file does not show that the job was healthy. */
ferry_result read_log(const char *path, struct clues *clues);
