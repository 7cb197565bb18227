/* Checks how plan_cut chooses an op's algorithm and its chunks. */
#pragma once

#include "world.h"

/* Calls plan_cut, and requires that it finds a suitable algorithm and chunks that cover the op. */
void selection_cut(struct plan *plan, uint64_t longest);
/* Requires that all ranks of a finished op have used the same algorithm and the same chunks. */
void selection_check_agreement(const struct op *op);
/* Requires that every algorithm has been used by a finished op, so that none goes untested. */
void selection_check_coverage(void);
