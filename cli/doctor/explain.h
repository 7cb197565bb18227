/* `ferry doctor --explain`: which known failures a log shows. */
#pragma once

#include <stdbool.h>

/* `path` may be "-" for stdin. Gives the exit status: 1 if a finding is an error, 2 if the file
 * cannot be read as a log, else 0. */
int explain_command(const char *path, bool as_json);
