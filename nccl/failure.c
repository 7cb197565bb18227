#include "failure.h"

#include "clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* How long a program has to abort. PyTorch takes a minute, in which it writes its flight record. */
enum { UNAWARE_MS = 5000, AWARE_MS = 120000 };

void nccl_on_error(void *context, ferry_result result, const char *message) {
    ncclComm_t comm = context;
    (void)result;
    comm->failed_at_ms = nccl_now_ms();
    atomic_store(&comm->has_lost_calls, true);
    fprintf(stderr, "ferry: %s\n", message);
}

/* The streams stand still until the abort, as with NCCL. A program that never asks for errors would
 * hang then, or else take what follows for results. */
bool nccl_holds_streams(void *context) {
    ncclComm_t comm = context;
    int64_t limit = atomic_load(&comm->program_knows) ? AWARE_MS : UNAWARE_MS;
    if (!comm->exits_on_error || nccl_now_ms() - comm->failed_at_ms < limit)
        return comm->exits_on_error;
    fputs("ferry: ending this process, which has not called ncclCommAbort, so that no wrong result "
          "is used (FERRY_ON_ERROR=continue prevents this)\n",
          stderr);
    ferry_prepare_exit();
    _exit(EXIT_FAILURE);
}
