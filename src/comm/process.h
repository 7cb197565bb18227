/* What happens to the open communicators when the process exits or forks. */
#pragma once

#include "comm/comm.h"

/* Registers the handlers, unless that has been done. */
ferry_result process_prepare(void);
/* Exit handlers run last to first. The first call of this for each reason registers Ferry's again,
 * so that it runs before that of a library which has started since. */
enum renewal { AFTER_DRIVER, AFTER_OPENSSL, RENEWALS };
void process_renew_exit_handler(enum renewal reason);

void process_add(ferry_comm *comm);
void process_remove(ferry_comm *comm);
