/* What Ferry cannot do. Programs bind these names when they start, and call them only for features
 * that their users have asked for. */
#include "errors.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter)

#define NO_GROWTH "a communicator cannot grow; create a new one"
#define NO_PEER_MEMORY                                                                             \
    "it needs memory that other cards can reach, and Ferry's ranks share only host memory"
#define NO_PARAMETERS "Ferry has none of NCCL's parameters; `ferry env` lists its own"

#define REFUSE(why) nccl_fail(__func__, ncclInvalidUsage, "not supported: %s", why)

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id) {
    return REFUSE(NO_GROWTH);
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank,
                          ncclComm_t *child, ncclConfig_t *config) {
    return REFUSE(NO_GROWTH);
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value) {
    return REFUSE("Ferry keeps no such statistics");
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **pointer) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclPutSignal(const void *send, size_t count, ncclDataType_t type, int peer,
                           ncclWindow_t window, size_t offset, int signal, int context,
                           unsigned flags, ncclComm_t comm, cudaStream_t stream) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm,
                        cudaStream_t stream) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm,
                            cudaStream_t stream) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const ncclDevCommRequirements_t *needs,
                               ncclDevComm_t *made) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const ncclDevComm_t *made) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer,
                                      void **pointer) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int peer, void **pointer) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void **pointer) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t window, size_t offset,
                                          ncclMultimemHandle_t handle, void **pointer) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t window, size_t offset, ncclCftLeId *id,
                                         size_t *at) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, ncclCftLeId *id,
                                     size_t *at) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGetCftDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, ncclTeam_t team,
                                    ncclCftLeId *id, size_t *at) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int count,
                                             ncclLsaBarrierHandle_t *handle,
                                             ncclDevResourceRequirements_t *needs) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count,
                                             ncclGinBarrierHandle_t *handle,
                                             ncclDevResourceRequirements_t *needs) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGinOutboxCreateRequirement(int blocks, int shift, ncclGinOutboxHandle *handle,
                                            ncclDevResourceRequirements_t *needs) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclGinInboxA2ACreateRequirement(ncclTeam_t team, int blocks, int shift,
                                              ncclGinInboxA2AHandle *handle,
                                              ncclDevResourceRequirements_t *needs) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclLLA2ACreateRequirement(int blocks, int slots, ncclLLA2AHandle_t *handle,
                                        ncclDevResourceRequirements_t *needs) {
    return REFUSE(NO_PEER_MEMORY);
}

ncclResult_t ncclParamBind(ncclParamHandle_t *handle, const char *key) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetI8(ncclParamHandle_t handle, int8_t *value) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetI16(ncclParamHandle_t handle, int16_t *value) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetI32(ncclParamHandle_t handle, int32_t *value) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetI64(ncclParamHandle_t handle, int64_t *value) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetU8(ncclParamHandle_t handle, uint8_t *value) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetU16(ncclParamHandle_t handle, uint16_t *value) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetU32(ncclParamHandle_t handle, uint32_t *value) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetU64(ncclParamHandle_t handle, uint64_t *value) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetStr(ncclParamHandle_t handle, const char **value) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGet(ncclParamHandle_t handle, void *value, int capacity, int *length) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetParameter(const char *key, const char **value, int *length) {
    return REFUSE(NO_PARAMETERS);
}

ncclResult_t ncclParamGetAllParameterKeys(const char ***keys, int *count) {
    return REFUSE(NO_PARAMETERS);
}

int ncclLLA2ACalcSlots(int elements, int element_bytes) {
    REFUSE(NO_PEER_MEMORY);
    return 0;
}

void ncclParamDumpAll(void) {
    REFUSE(NO_PARAMETERS);
}

// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)
