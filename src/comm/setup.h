/* The rounds of start-up, which leave every rank with an arena and its connections to other hosts,
 * or all with the same error. */
#pragma once

#include "comm/create.h"

/* Once the meeting is open, or the rank has knocked. It may give FERRY_PENDING as a round does. */
ferry_result assemble(struct start *start);
