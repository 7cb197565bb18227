#include "errors.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 1200 };

static _Thread_local char thread_message[MESSAGE_BYTES];
/* As in NCCL, one thread may ask for the message of another's failure. */
static char process_message[MESSAGE_BYTES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

ncclResult_t nccl_fail(const char *name, ncclResult_t result, const char *format, ...) {
    int length = snprintf(thread_message, MESSAGE_BYTES, "ferry: %s: ", name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(thread_message + length, MESSAGE_BYTES - (size_t)length, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&lock);
    bool is_new = strcmp(process_message, thread_message) != 0;
    memcpy(process_message, thread_message, MESSAGE_BYTES);
    pthread_mutex_unlock(&lock);
    if (is_new)
        fprintf(stderr, "%s\n", thread_message);
    return result;
}

/* A timeout is not ncclTimeout, which programs that were built before NCCL 2.29 do not know. */
static ncclResult_t kind_of(ferry_result failure) {
    switch (failure) {
    case FERRY_INVALID_ARGUMENT:
        return ncclInvalidArgument;
    case FERRY_UNSUPPORTED:
    case FERRY_MISMATCH:
        return ncclInvalidUsage;
    case FERRY_DEVICE_ERROR:
        return ncclUnhandledCudaError;
    case FERRY_PEER_LOST:
    case FERRY_TIMEOUT:
    case FERRY_ABORTED:
        return ncclRemoteError;
    default:
        return ncclSystemError;
    }
}

ncclResult_t nccl_result_of(const char *name, ferry_result result) {
    if (result == FERRY_OK || result == FERRY_PENDING)
        return result == FERRY_OK ? ncclSuccess : ncclInProgress;
    return nccl_fail(name, kind_of(result), "%s", ferry_last_error());
}

const char *nccl_thread_error(void) {
    return thread_message;
}

const char *ncclGetLastError(ncclComm_t comm) {
    static _Thread_local char copy[MESSAGE_BYTES];
    (void)comm;
    pthread_mutex_lock(&lock);
    memcpy(copy, process_message, MESSAGE_BYTES);
    pthread_mutex_unlock(&lock);
    return copy;
}

#define FROM_FERRY " (from Ferry, in place of NCCL; its line on stderr names the cause)"

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[ncclNumResults] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "CUDA error" FROM_FERRY,
        [ncclSystemError] = "system error" FROM_FERRY,
        [ncclInternalError] = "internal error" FROM_FERRY,
        [ncclInvalidArgument] = "invalid argument" FROM_FERRY,
        [ncclInvalidUsage] = "invalid usage" FROM_FERRY,
        [ncclRemoteError] = "another rank has failed, left or not come" FROM_FERRY,
        [ncclInProgress] = "still in progress",
        [ncclTimeout] = "timeout" FROM_FERRY,
    };
    return (unsigned)result < ncclNumResults ? texts[result] : "unknown result";
}

ncclResult_t nccl_read_struct(const char *name, const void *given, void *to, size_t bytes) {
    struct {
        size_t size;
        unsigned magic, version;
    } head = {0};
    memcpy(&head.size, given, sizeof head.size);
    if (head.size >= sizeof head)
        memcpy(&head, given, sizeof head);
    if (head.magic != NCCL_API_MAGIC)
        return nccl_fail(name, ncclInvalidArgument,
                         "the struct was not set up with its NCCL_..._INITIALIZER");
    memcpy(to, given, head.size < bytes ? head.size : bytes);
    return ncclSuccess;
}
