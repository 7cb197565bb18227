/* The calling thread's open groups. Each collects the calls and the creations that are made in it.
 */
#pragma once

#include "api/request.h"

bool group_is_open(void);
/* These two are for the innermost open group. */
ferry_request *group_request(void);
/* The group waits for the creation of `comm`, and then stores the handle in `destination`. */
void group_add_creation(ferry_comm *comm, ferry_comm **destination);
