/* Ends the waits of kernels before the process ends. Intel's driver never ends one, and it resets
 * the engine if the process goes first. */
#pragma once

#include "comm/comm.h"

/* From now on the signals that would end the process first call teardown_end_kernels. */
void teardown_watch(ferry_comm *comm);
void teardown_forget(ferry_comm *comm);
/* Calls the function for each watched communicator, none of which is forgotten meanwhile. */
void teardown_visit(void (*visit)(ferry_comm *comm));
/* Waits for the visits that are under way. */
void teardown_await_visits(void);

/* Aborts the watched communicators, and pauses while their kernels end. With `stops_main_thread`,
 * that thread never runs again, unless it is the caller. It is safe in a signal handler. */
void teardown_end_kernels(bool stops_main_thread);

void teardown_forget_after_fork(void);
