/* The engine's thread: one a process. It makes the passes of every communicator that has calls in
 * flight and no thread waiting for them, and so is also their watchdog. */
#pragma once

#include "engine/endpoint.h"

ferry_result engine_start(void);
/* Has the thread look after the endpoint until nothing is left to do there. */
void engine_enlist(struct endpoint *endpoint);
void engine_forget_after_fork(void);
