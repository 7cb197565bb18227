/* Reads the short files in /proc and /sys. */
#pragma once

#include "base/error.h"

/* Reads the file at the formatted path into `text`, and cuts off what does not fit. Returns false,
 * with `text` empty, if the file is empty or unreadable. */
bool kernel_file_read(char *text, size_t capacity, const char *path_format, ...) PRINTF_LIKE(3);
