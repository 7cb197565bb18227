/* The kinds of device that the suite runs on:
 *
 *   cpu        host memory
 *   sim        the software device; sim-ring runs all of its queues through one ring
 *   sim-caller the same as a framework's, on the caller route
 *   cuda, ze   through the drivers, on the route that FERRY_ROUTE chooses
 *   mixed      ze on even ranks and sim on odd ones */
#pragma once

#include "suite.h"

/* Sets `device`, `owner` and `stream`. */
void devices_open(const char *kind);
/* Fails the test if anything is left over. */
void devices_close(void);
/* Allows leaks, for a rank that exits on purpose without devices_close. */
void devices_stay_open(void);
/* Replaces this rank's device, which no communicator may have used yet. */
void devices_reopen(const char *kind);

bool is_on_cuda(void);
/* Whether the ranks are threads on one card, and so are host-ordered on the copy path. */
bool threads_share_card(const char *kind);
/* Whether all queues share a ring, so that no two launches run at once. */
bool has_one_ring(void);
/* The kind "ze-kernels" has streams on the compute engine, and proves the kernels before a case. */
bool is_on_ze_kernels(void);
void *stream_create(void);
/* On CUDA, freeing waits for every kernel of the process. So ranks that are threads must put it off
 * until the case has ended, or it could wait for a kernel that waits for this rank. */
bool frees_must_wait(void);

/* From now on the card's work is dropped and its calls fail. */
void device_break(void);
/* Returns words that the errors of that rank's broken device contain. */
const char *device_fault_words(int of_rank);

/* Work in `stream` waits from stream_hold until stream_let_go. `gate` is a poisoned word. */
void stream_hold(struct buffer gate);
void stream_let_go(struct buffer gate);

/* These call the functions of tests/ze/softze.h. */
void ze_hold(bool held);
int ze_queued_copies(void);
void ze_inject(const char *faults);
void ze_allow(const char *what);
