/* Writes a snapshot: files from which the same survey can be read. No file is copied, so nothing
 * that the survey lacks, such as a host name or a serial number, can get in. */
#pragma once

#include "doctor/survey.h"

/* Fails if the root, which the user called `directory`, holds nothing of a machine. */
ferry_result snapshot_check(const struct root *root, const char *directory);
/* Makes the directory if need be, and fails unless it is empty. */
ferry_result snapshot_prepare(const char *directory);
ferry_result snapshot_save(const struct survey *survey, const char *directory);
