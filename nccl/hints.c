/* Calls that only help NCCL to be faster or smaller. Ferry accepts them, and needs none. */
#include "comm.h"

/* A NULL handle is also NCCL's answer where registering gains nothing. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **handle) {
    (void)buffer, (void)bytes;
    NCCL_TRY(nccl_check_comm(__func__, comm));
    if (!handle)
        return nccl_fail(__func__, ncclInvalidArgument, "the pointer for the handle is NULL");
    *handle = NULL;
    return ncclSuccess;
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes,
                                    ncclWindow_t *window, int flags) {
    (void)buffer, (void)bytes, (void)flags;
    NCCL_TRY(nccl_check_comm(__func__, comm));
    if (!window)
        return nccl_fail(__func__, ncclInvalidArgument, "the pointer for the window is NULL");
    *window = NULL;
    return ncclSuccess;
}

static ncclResult_t deregister(const char *name, ncclComm_t comm, const void *handle) {
    NCCL_TRY(nccl_check_comm(name, comm));
    return handle ? nccl_fail(name, ncclInvalidArgument, "the handle is not one of Ferry's")
                  : ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle) {
    return deregister(__func__, comm, handle);
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
    return deregister(__func__, comm, window);
}

/* A communicator holds only a few KiB of the card's memory, so there is nothing to give back. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
    NCCL_TRY(nccl_check_comm(__func__, comm));
    return flags & ~NCCL_SUSPEND_MEM
               ? nccl_fail(__func__, ncclInvalidArgument, "the flags are %d", flags)
               : ncclSuccess;
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
    return nccl_check_comm(__func__, comm);
}

/* Accepting a key would suggest that only those who know it can join. */
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config) {
    ncclEncryptionConfig_t known = {.mode = NCCL_ENCRYPTION_MODE_NONE};
    if (config)
        NCCL_TRY(nccl_read_struct(__func__, config, &known, sizeof known));
    if (known.mode == NCCL_ENCRYPTION_MODE_NONE)
        return ncclSuccess;
    return nccl_fail(
        __func__, ncclInvalidUsage,
        "not supported: Ferry encrypts by itself, and takes a key of yours from FERRY_JOB_TOKEN");
}

/* Ferry has no log levels to read again. */
void ncclResetDebugInit(void) {}

void ncclResetDebugInitInternal(void) {}
