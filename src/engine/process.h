/* What happens to open communicators when the process exits or forks. */
#pragma once

#include "engine/endpoint.h"

ferry_result process_prepare(void);
/* Exit handlers run last to first, so this makes Ferry's run before that of a driver that has
 * started since. */
void process_renew_exit_handler(void);

void process_add(struct endpoint *endpoint);
void process_remove(struct endpoint *endpoint);

/* In the other open endpoints of that rank of the job, or with NULL in all. It never waits, and
 * gives false if it would have had to. */
bool process_leave_note(const struct endpoint *source, const struct cross_comm_note *note,
                        bool is_urgent);
