/* The part of Level Zero that Ferry uses, so that building needs no headers. Structures carry the
 * vendor's names without the _t. */
#pragma once

#include "base/error.h"

typedef uint32_t ze_result;
typedef struct ze_driver_object *ze_driver;
typedef struct ze_device_object *ze_device;
typedef struct ze_context_object *ze_context;
typedef struct ze_command_list_object *ze_command_list;
typedef struct ze_event_pool_object *ze_event_pool;
typedef struct ze_event_object *ze_event;
typedef struct ze_module_object *ze_module;
typedef struct ze_module_build_log_object *ze_module_build_log;
typedef struct ze_kernel_object *ze_kernel;
typedef struct ze_physical_mem_object *ze_physical_mem;

/* Each is the vendor's constant with ZE_ or ZEL_ in place of L0_. */
enum {
    L0_RESULT_SUCCESS = 0,
    L0_RESULT_NOT_READY = 1,
    L0_RESULT_ERROR_DEVICE_LOST = 0x70000001,
    L0_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x70000002,
    L0_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x70000003,
    L0_RESULT_ERROR_MODULE_BUILD_FAILURE = 0x70000004,
    L0_RESULT_ERROR_DEVICE_REQUIRES_RESET = 0x70000006,
    L0_RESULT_ERROR_INSUFFICIENT_PERMISSIONS = 0x70010000,
    L0_RESULT_ERROR_DEPENDENCY_UNAVAILABLE = 0x70020000,
    L0_RESULT_ERROR_UNINITIALIZED = 0x78000001,
    L0_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x78000003,
    L0_RESULT_ERROR_INVALID_ARGUMENT = 0x78000004,
    L0_RESULT_ERROR_UNSUPPORTED_SIZE = 0x78000009,
    L0_RESULT_ERROR_UNSUPPORTED_ENUMERATION = 0x7800000d,
    L0_RESULT_QUERY_TRUE = 0x78000022,
    L0_RESULT_QUERY_FALSE = 0x78000023,
    L0_RESULT_ERROR_UNKNOWN = 0x7ffffffe,

    L0_STRUCTURE_TYPE_DRIVER_PROPERTIES = 0x1,
    L0_STRUCTURE_TYPE_DEVICE_PROPERTIES = 0x3,
    L0_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES = 0x6,
    L0_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES = 0x7,
    L0_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES = 0x8,
    L0_STRUCTURE_TYPE_CONTEXT_DESC = 0xd,
    L0_STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe,
    L0_STRUCTURE_TYPE_COMMAND_LIST_DESC = 0xf,
    L0_STRUCTURE_TYPE_EVENT_POOL_DESC = 0x10,
    L0_STRUCTURE_TYPE_EVENT_DESC = 0x11,
    L0_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15,
    L0_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC = 0x16,
    L0_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES = 0x17,
    L0_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC = 0x18,
    L0_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD = 0x19,
    L0_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD = 0x1a,
    L0_STRUCTURE_TYPE_MODULE_DESC = 0x1b,
    L0_STRUCTURE_TYPE_KERNEL_DESC = 0x1d,
    L0_STRUCTURE_TYPE_PHYSICAL_MEM_DESC = 0x20,
    L0_STRUCTURE_TYPE_PCI_EXT_PROPERTIES = 0x10008,
    L0_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC = 0x20021,
    L0_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC = 0x20037,

    L0_INIT_FLAG_GPU_ONLY = 1,
    L0_INIT_DRIVER_TYPE_FLAG_GPU = 1,
    L0_DEVICE_TYPE_GPU = 1,
    L0_DEVICE_PROPERTY_FLAG_INTEGRATED = 1,
    L0_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1,
    L0_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY = 2,
    L0_COMMAND_QUEUE_FLAG_IN_ORDER = 2,
    L0_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2,
    L0_EVENT_POOL_FLAG_HOST_VISIBLE = 1,
    L0_EVENT_SCOPE_FLAG_HOST = 4,
    L0_MEMORY_ACCESS_ATTRIBUTE_READWRITE = 1,
    L0_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF = 2,
    L0_MODULE_FORMAT_IL_SPIRV = 0,
    L0_KERNEL_INDIRECT_ACCESS_FLAG_HOST = 1,
    L0_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE = 2,
    L0_KERNEL_INDIRECT_ACCESS_FLAG_SHARED = 4,
    L0_HANDLE_DRIVER = 0,
    L0_HANDLE_COMMAND_LIST = 4,
};

struct ze_init_driver_type_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
};

struct ze_driver_properties {
    uint32_t stype;
    void *pNext;
    uint8_t uuid[16];
    uint32_t driverVersion;
};

struct ze_device_properties {
    uint32_t stype;
    void *pNext;
    uint32_t type, vendorId, deviceId, flags, subdeviceId, coreClockRate;
    uint64_t maxMemAllocSize;
    uint32_t maxHardwareContexts, maxCommandQueuePriority, numThreadsPerEU, physicalEUSimdWidth;
    uint32_t numEUsPerSubslice, numSubslicesPerSlice, numSlices;
    uint64_t timerResolution;
    uint32_t timestampValidBits, kernelTimestampValidBits;
    uint8_t uuid[16];
    char name[256];
};

struct ze_device_memory_properties {
    uint32_t stype;
    void *pNext;
    uint32_t flags, maxClockRate, maxBusWidth;
    uint64_t totalSize;
    char name[256];
};

struct ze_device_memory_access_properties {
    uint32_t stype;
    void *pNext;
    uint32_t hostAllocCapabilities, deviceAllocCapabilities, sharedSingleDeviceAllocCapabilities;
    uint32_t sharedCrossDeviceAllocCapabilities, sharedSystemAllocCapabilities;
};

struct ze_command_queue_group_properties {
    uint32_t stype;
    void *pNext;
    uint32_t flags;
    size_t maxMemoryFillPatternSize;
    uint32_t numQueues;
};

struct ze_pci_address_ext {
    uint32_t domain, bus, device, function;
};

struct ze_pci_speed_ext {
    int32_t genVersion, width;
    int64_t maxBandwidth;
};

struct ze_pci_ext_properties {
    uint32_t stype;
    void *pNext;
    struct ze_pci_address_ext address;
    struct ze_pci_speed_ext maxSpeed;
};

struct ze_context_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
};

struct ze_command_queue_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t ordinal, index, flags, mode, priority;
};

struct ze_event_pool_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t flags, count;
};

struct ze_event_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t index, signal, wait;
};

struct ze_host_mem_alloc_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
};

struct ze_device_mem_alloc_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t flags, ordinal;
};

struct ze_physical_mem_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
    size_t size;
};

struct ze_command_list_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t commandQueueGroupOrdinal, flags;
};

struct ze_external_memory_export_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
};

struct ze_external_memory_export_fd {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
    int fd;
};

struct ze_external_memory_import_fd {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
    int fd;
};

struct ze_external_memmap_sysmem_ext_desc {
    uint32_t stype;
    const void *pNext;
    void *pSystemMemory;
    uint64_t size;
};

struct ze_memory_allocation_properties {
    uint32_t stype;
    void *pNext;
    uint32_t type;
    uint64_t id, pageSize;
};

struct ze_module_constants {
    uint32_t numConstants;
    const uint32_t *pConstantIds;
    const void **pConstantValues;
};

struct ze_module_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t format;
    size_t inputSize;
    const uint8_t *pInputModule;
    const char *pBuildFlags;
    const struct ze_module_constants *pConstants;
};

struct ze_kernel_desc {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
    const char *pKernelName;
};

struct ze_group_count {
    uint32_t groupCountX, groupCountY, groupCountZ;
};

/* Each row has the symbol and its parameters. The functions from zeCommandListCreate on serve
 * only src/inspect, which imitates frameworks. */
#define ZE_FUNCTIONS(X)                                                                            \
    X(zeInit, uint32_t)                                                                            \
    X(zeDriverGet, uint32_t *, ze_driver *)                                                        \
    X(zeDriverGetProperties, ze_driver, struct ze_driver_properties *)                             \
    X(zeDriverGetExtensionFunctionAddress, ze_driver, const char *, void **)                       \
    X(zelLoaderTranslateHandle, uint32_t, void *, void **)                                         \
    X(zeDeviceGet, ze_driver, uint32_t *, ze_device *)                                             \
    X(zeDeviceGetProperties, ze_device, struct ze_device_properties *)                             \
    X(zeDeviceGetMemoryProperties, ze_device, uint32_t *, struct ze_device_memory_properties *)    \
    X(zeDeviceGetMemoryAccessProperties, ze_device, struct ze_device_memory_access_properties *)   \
    X(zeDeviceGetCommandQueueGroupProperties, ze_device, uint32_t *,                               \
      struct ze_command_queue_group_properties *)                                                  \
    X(zeDevicePciGetPropertiesExt, ze_device, struct ze_pci_ext_properties *)                      \
    X(zeDeviceGetStatus, ze_device)                                                                \
    X(zeContextCreateEx, ze_driver, const struct ze_context_desc *, uint32_t, ze_device *,         \
      ze_context *)                                                                                \
    X(zeContextDestroy, ze_context)                                                                \
    X(zeCommandListCreateImmediate, ze_context, ze_device, const struct ze_command_queue_desc *,   \
      ze_command_list *)                                                                           \
    X(zeCommandListDestroy, ze_command_list)                                                       \
    X(zeCommandListAppendMemoryCopy, ze_command_list, void *, const void *, size_t, ze_event,      \
      uint32_t, ze_event *)                                                                        \
    X(zeCommandListAppendBarrier, ze_command_list, ze_event, uint32_t, ze_event *)                 \
    X(zeCommandListHostSynchronize, ze_command_list, uint64_t)                                     \
    X(zeEventPoolCreate, ze_context, const struct ze_event_pool_desc *, uint32_t, ze_device *,     \
      ze_event_pool *)                                                                             \
    X(zeEventPoolDestroy, ze_event_pool)                                                           \
    X(zeEventCreate, ze_event_pool, const struct ze_event_desc *, ze_event *)                      \
    X(zeEventDestroy, ze_event)                                                                    \
    X(zeEventHostSynchronize, ze_event, uint64_t)                                                  \
    X(zeEventHostReset, ze_event)                                                                  \
    X(zeMemAllocHost, ze_context, const struct ze_host_mem_alloc_desc *, size_t, size_t, void **)  \
    X(zeMemAllocDevice, ze_context, const struct ze_device_mem_alloc_desc *, size_t, size_t,       \
      ze_device, void **)                                                                          \
    X(zeMemFree, ze_context, void *)                                                               \
    X(zeMemGetAllocProperties, ze_context, const void *, struct ze_memory_allocation_properties *, \
      ze_device *)                                                                                 \
    X(zeContextMakeMemoryResident, ze_context, ze_device, void *, size_t)                          \
    X(zeModuleCreate, ze_context, ze_device, const struct ze_module_desc *, ze_module *,           \
      ze_module_build_log *)                                                                       \
    X(zeModuleDestroy, ze_module)                                                                  \
    X(zeKernelCreate, ze_module, const struct ze_kernel_desc *, ze_kernel *)                       \
    X(zeKernelDestroy, ze_kernel)                                                                  \
    X(zeKernelSetIndirectAccess, ze_kernel, uint32_t)                                              \
    X(zeKernelSetGroupSize, ze_kernel, uint32_t, uint32_t, uint32_t)                               \
    X(zeKernelSetArgumentValue, ze_kernel, uint32_t, size_t, const void *)                         \
    X(zeCommandListAppendLaunchKernel, ze_command_list, ze_kernel, const struct ze_group_count *,  \
      ze_event, uint32_t, ze_event *)                                                              \
    X(zeCommandListCreate, ze_context, ze_device, const struct ze_command_list_desc *,             \
      ze_command_list *)                                                                           \
    X(zeCommandListClose, ze_command_list)                                                         \
    X(zeDeviceCanAccessPeer, ze_device, ze_device, uint8_t *)                                      \
    X(zeVirtualMemReserve, ze_context, const void *, size_t, void **)                              \
    X(zeVirtualMemFree, ze_context, const void *, size_t)                                          \
    X(zePhysicalMemCreate, ze_context, ze_device, struct ze_physical_mem_desc *,                   \
      ze_physical_mem *)                                                                           \
    X(zePhysicalMemDestroy, ze_context, ze_physical_mem)                                           \
    X(zeVirtualMemMap, ze_context, const void *, size_t, ze_physical_mem, size_t, uint32_t)        \
    X(zeVirtualMemUnmap, ze_context, const void *, size_t)

struct ze_loader {
#define DECLARE_FIELD(symbol, ...) ze_result (*(symbol))(__VA_ARGS__);
    ZE_FUNCTIONS(DECLARE_FIELD)
#undef DECLARE_FIELD
    /* These are NULL in older loaders. */
    ze_result (*zeInitDrivers)(uint32_t *, ze_driver *, struct ze_init_driver_type_desc *);
    ze_context (*zeDriverGetDefaultContext)(ze_driver);
    ze_result (*zeCommandListIsImmediate)(ze_command_list, uint8_t *);
    ze_result (*zeCommandListGetOrdinal)(ze_command_list, uint32_t *);
    ze_result (*zeCommandListIsGraphCaptureEnabledExt)(ze_command_list);
    ze_result (*zeCommandListImmediateAppendCommandListsExp)(ze_command_list, uint32_t,
                                                             ze_command_list *, ze_event, uint32_t,
                                                             ze_event *);
};

/* Intel's extensions, which a driver gives by name. */
struct ze_extensions {
    ze_result (*zexDriverImportExternalPointer)(ze_driver, void *, size_t);
    ze_result (*zexDriverReleaseImportedPointer)(ze_driver, void *);
};

/* Valid once ze_driver_load has succeeded. */
extern struct ze_loader ze;

ferry_result ze_driver_load(void);
/* Gives NULL for success, and else text that lasts until the thread's next call. */
const char *ze_reason(const char *function, ze_result result);
#define ZE_CALL(function, ...) ze_reason(#function, ze.function(__VA_ARGS__))
