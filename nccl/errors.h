/* Results and their messages. A function's `name` is that of the NCCL call that it serves. */
#pragma once

#include "abi.h"
#include "ferry.h"

#define NCCL_TRY(call)                                                                             \
    do {                                                                                           \
        ncclResult_t failure = (call);                                                             \
        if (failure != ncclSuccess)                                                                \
            return failure;                                                                        \
    } while (0)

/* Keeps the message for ncclGetLastError, and prints it, since most callers show only the result's
 * general text. Returns `result`. */
__attribute__((format(printf, 3, 4))) ncclResult_t nccl_fail(const char *name, ncclResult_t result,
                                                             const char *format, ...);
/* Converts the result of this thread's latest call to Ferry, and reports it if it is a failure. */
ncclResult_t nccl_result_of(const char *name, ferry_result result);
/* Returns the message of this thread's latest failure. */
const char *nccl_thread_error(void);

/* Copies as much of a struct that starts with its size as both sides have, over `to`'s defaults. */
ncclResult_t nccl_read_struct(const char *name, const void *given, void *to, size_t bytes);
