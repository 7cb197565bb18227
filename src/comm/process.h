/* What happens to the open communicators when the process exits or forks. */
#pragma once

#include "comm/comm.h"

/* Registers the handlers, unless that has been done. */
ferry_result process_prepare(void);
/* Exit handlers run last to first. The first call of this registers Ferry's again, so that it runs
 * before that of a driver which has started since. */
void process_renew_exit_handler(void);

void process_add(ferry_comm *comm);
void process_remove(ferry_comm *comm);
