/* The part of the CUDA driver API that Ferry uses, so that building needs no toolkit. */
#pragma once

#include "base/error.h"

typedef int cu_result;
typedef unsigned long long cu_pointer;
typedef unsigned long long cu_block;
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUmod_st *cu_module;
typedef struct CUfunc_st *cu_function;
typedef struct CUgraph_st *cu_graph;
typedef struct CUgraphNode_st *cu_node;
typedef struct CUgraphExec_st *cu_replay;

enum {
    CU_SUCCESS = 0,
    CU_OUT_OF_MEMORY = 2,
    CU_NOT_READY = 600,
    CU_ALREADY_REGISTERED = 712,
    CU_CAPTURE_INVALIDATED = 901,
    CU_NON_BLOCKING_STREAM = 1,
    CU_EVENT_WITHOUT_TIMING = 2,
    CU_REGISTER_PORTABLE = 1,
    CU_REGISTER_MAPPED = 2,
    CU_WAIT_CYCLIC_AT_LEAST = 0,
    CU_WRITE_AFTER_FENCE = 0,
    CU_NOT_CAPTURING = 0,
    CU_CAPTURING = 1,
    CU_CAPTURE_RELAXED = 2,
    CU_ADD_DEPENDENCIES = 0,
    CU_SET_DEPENDENCIES = 1,
    CU_JIT_MOST_REGISTERS = 0,
    CU_ATTRIBUTE_INTEGRATED = 18,
    CU_ATTRIBUTE_PCI_BUS = 33,
    CU_ATTRIBUTE_PCI_DEVICE = 34,
    CU_ATTRIBUTE_PCI_DOMAIN = 50,
    CU_ATTRIBUTE_GENERATION = 75,
    CU_LAUNCH_EARLY = 6,
    CU_LAUNCH_SYNC_DOMAIN = 10,
    CU_SYNC_DOMAIN_REMOTE = 1,
    CU_ALLOCATION_PINNED = 1,
    CU_LOCATION_DEVICE = 1,
    CU_ACCESS_READ_WRITE = 3,
};

struct cu_uuid {
    uint8_t bytes[16];
};

struct cu_location {
    int type, id;
};

struct cu_allocation_properties {
    int type, requestedHandleTypes;
    struct cu_location location;
    void *win32HandleMetaData;
    uint8_t allocFlags[8];
};

struct cu_access {
    struct cu_location location;
    int flags;
};

union cu_launch_value {
    char pad[64];
    int number;
    void *alignment;
};

struct cu_launch_attribute {
    int id;
    char pad[4];
    union cu_launch_value value;
};

struct cu_launch_config {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    cu_stream hStream;
    struct cu_launch_attribute *attrs;
    unsigned numAttrs;
};

/* Each row has the field's name, the symbol and its parameters. The functions from range_reserve on
 * serve only src/inspect, which imitates frameworks. */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(init, cuInit, unsigned)                                                                      \
    X(error_string, cuGetErrorString, cu_result, const char **)                                    \
    X(device_count, cuDeviceGetCount, int *)                                                       \
    X(device_get, cuDeviceGet, int *, int)                                                         \
    X(driver_version, cuDriverGetVersion, int *)                                                   \
    X(device_name, cuDeviceGetName, char *, int, int)                                              \
    X(device_uuid, cuDeviceGetUuid_v2, struct cu_uuid *, int)                                      \
    X(device_memory, cuDeviceTotalMem_v2, size_t *, int)                                           \
    X(device_attribute, cuDeviceGetAttribute, int *, int, int)                                     \
    X(context_retain, cuDevicePrimaryCtxRetain, cu_context *, int)                                 \
    X(context_release, cuDevicePrimaryCtxRelease_v2, int)                                          \
    X(context_current, cuCtxGetCurrent, cu_context *)                                              \
    X(context_push, cuCtxPushCurrent_v2, cu_context)                                               \
    X(context_pop, cuCtxPopCurrent_v2, cu_context *)                                               \
    X(stream_create, cuStreamCreate, cu_stream *, unsigned)                                        \
    X(stream_destroy, cuStreamDestroy_v2, cu_stream)                                               \
    X(stream_id, cuStreamGetId, cu_stream, unsigned long long *)                                   \
    X(stream_is_capturing, cuStreamIsCapturing, cu_stream, int *)                                  \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int *)                             \
    X(stream_wait_event, cuStreamWaitEvent, cu_stream, cu_event, unsigned)                         \
    X(stream_wait_value, cuStreamWaitValue32_v2, cu_stream, cu_pointer, uint32_t, unsigned)        \
    X(stream_write_value, cuStreamWriteValue32_v2, cu_stream, cu_pointer, uint32_t, unsigned)      \
    X(event_create, cuEventCreate, cu_event *, unsigned)                                           \
    X(event_destroy, cuEventDestroy_v2, cu_event)                                                  \
    X(event_record, cuEventRecord, cu_event, cu_stream)                                            \
    X(event_query, cuEventQuery, cu_event)                                                         \
    X(copy_to_host, cuMemcpyDtoHAsync_v2, void *, cu_pointer, size_t, cu_stream)                   \
    X(copy_to_device, cuMemcpyHtoDAsync_v2, cu_pointer, const void *, size_t, cu_stream)           \
    X(copy_on_device, cuMemcpyDtoDAsync_v2, cu_pointer, cu_pointer, size_t, cu_stream)             \
    X(host_register, cuMemHostRegister_v2, void *, size_t, unsigned)                               \
    X(host_unregister, cuMemHostUnregister, void *)                                                \
    X(host_device_pointer, cuMemHostGetDevicePointer_v2, cu_pointer *, void *, unsigned)           \
    X(memory_allocate, cuMemAlloc_v2, cu_pointer *, size_t)                                        \
    X(memory_free, cuMemFree_v2, cu_pointer)                                                       \
    X(host_allocate, cuMemHostAlloc, void **, size_t, unsigned)                                    \
    X(host_free, cuMemFreeHost, void *)                                                            \
    X(module_load, cuModuleLoadDataEx, cu_module *, const void *, unsigned, int *, void **)        \
    X(module_unload, cuModuleUnload, cu_module)                                                    \
    X(module_function, cuModuleGetFunction, cu_function *, cu_module, const char *)                \
    X(launch, cuLaunchKernelEx, const struct cu_launch_config *, cu_function, void **, void **)    \
    X(capture_info, cuStreamGetCaptureInfo_v2, cu_stream, int *, uint64_t *, cu_graph *,           \
      const cu_node **, size_t *)                                                                  \
    X(capture_dependencies, cuStreamUpdateCaptureDependencies, cu_stream, cu_node *, size_t,       \
      unsigned)                                                                                    \
    X(graph_add_wait, cuGraphAddEventWaitNode, cu_node *, cu_graph, const cu_node *, size_t,       \
      cu_event)                                                                                    \
    X(graph_add_record, cuGraphAddEventRecordNode, cu_node *, cu_graph, const cu_node *, size_t,   \
      cu_event)                                                                                    \
    X(graph_add_edges, cuGraphAddDependencies, cu_graph, const cu_node *, const cu_node *, size_t) \
    X(graph_remove_edges, cuGraphRemoveDependencies, cu_graph, const cu_node *, const cu_node *,   \
      size_t)                                                                                      \
    X(range_reserve, cuMemAddressReserve, cu_pointer *, size_t, size_t, cu_pointer,                \
      unsigned long long)                                                                          \
    X(range_free, cuMemAddressFree, cu_pointer, size_t)                                            \
    X(range_map, cuMemMap, cu_pointer, size_t, size_t, cu_block, unsigned long long)               \
    X(range_unmap, cuMemUnmap, cu_pointer, size_t)                                                 \
    X(range_set_access, cuMemSetAccess, cu_pointer, size_t, const struct cu_access *, size_t)      \
    X(block_create, cuMemCreate, cu_block *, size_t, const struct cu_allocation_properties *,      \
      unsigned long long)                                                                          \
    X(block_release, cuMemRelease, cu_block)                                                       \
    X(capture_begin, cuStreamBeginCapture_v2, cu_stream, int)                                      \
    X(capture_end, cuStreamEndCapture, cu_stream, cu_graph *)                                      \
    X(graph_destroy, cuGraphDestroy, cu_graph)                                                     \
    X(replay_create, cuGraphInstantiateWithFlags, cu_replay *, cu_graph, unsigned long long)       \
    X(replay_upload, cuGraphUpload, cu_replay, cu_stream)                                          \
    X(replay_launch, cuGraphLaunch, cu_replay, cu_stream)                                          \
    X(replay_destroy, cuGraphExecDestroy, cu_replay)

struct cuda_driver {
#define DECLARE_FIELD(field, symbol, ...) cu_result (*(field))(__VA_ARGS__);
    CUDA_FUNCTIONS(DECLARE_FIELD)
#undef DECLARE_FIELD
};

/* Valid once cuda_driver_load has succeeded. */
extern struct cuda_driver cu;

ferry_result cuda_driver_load(void);
/* Gives the text of an error, or NULL for success. */
const char *cuda_reason(cu_result result);
