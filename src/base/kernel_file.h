/* The short files in /proc and /sys. */
#pragma once

#include "base/error.h"

/* Gives whether the file at the formatted path had any text. What does not fit is cut off. */
bool kernel_file_read(char *text, size_t capacity, const char *path_format, ...) PRINTF_LIKE(3);
