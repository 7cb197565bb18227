/* A job is a set of fresh ranks, which open their devices once and run cases one after another. */
#pragma once

#include "cases.h"

/* Returns how many of the cases have passed; the job ends at the first that fails. If `reports`,
 * it prints the name and the time of each case that it runs. */
int job_run(const struct test_case *const *cases, int count, const char *kind, bool reports);
