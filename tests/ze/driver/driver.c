/* What a driver says of itself, and its extensions. */
#include "cards.h"
#include "events.h"
#include "faults.h"
#include "graphs.h"
#include "memory.h"

#include <string.h>

/* Release 26.27 calls itself 1.15.39122, and counts its build up from 1.3. */
#define VERSION_TEXT "1.15.39122"
enum { VERSION_NUMBER = 0x01030000 + 39122 };

static ze_result_t get_api_version(ze_driver_handle_t handle, ze_api_version_t *version) {
    *version = ZE_API_VERSION_1_15;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_properties(ze_driver_handle_t handle, ze_driver_properties_t *properties) {
    REQUIRE_STYPE(properties, DRIVER_PROPERTIES);
    properties->uuid = (ze_driver_uuid_t){{'s', 'o', 'f', 't', 'z', 'e'}};
    properties->uuid.id[ZE_MAX_DRIVER_UUID_SIZE - 1] = driver_from(handle)->cards[0].integrated;
    properties->driverVersion = VERSION_NUMBER;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_version_text(ze_driver_handle_t handle, char *text, size_t *length) {
    if (*length == 0)
        *length = strlen(VERSION_TEXT);
    else
        memcpy(text, VERSION_TEXT, *length < sizeof VERSION_TEXT ? *length : sizeof VERSION_TEXT);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_extensions(ze_driver_handle_t handle, uint32_t *count,
                                  ze_driver_extension_properties_t *extensions) {
    static const ze_driver_extension_properties_t all[] = {
        {ZE_PCI_PROPERTIES_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_DEVICE_IP_VERSION_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_EVENT_POOL_COUNTER_BASED_EXP_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_MEMORY_FREE_POLICIES_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_GLOBAL_OFFSET_EXP_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_RECORD_REPLAY_GRAPH_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
        {"ZE_intel_get_driver_version_string", ZE_MAKE_VERSION(1, 0)},
        {"ZEX_driver_import_host_pointer", ZE_MAKE_VERSION(1, 0)},
    };
    LOCK_UNTIL_RETURN();
    for (uint32_t i = items_to_fill(count, extensions, LENGTH(all) - is_armed(NO_IMPORT)); i-- > 0;)
        extensions[i] = all[i];
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_function(ze_driver_handle_t handle, const char *name, void **function) {
    static const struct {
        const char *name;
        void *function;
        bool for_imports;
    } all[] = {
        {"zexDriverImportExternalPointer", (void *)import_pointer, true},
        {"zexDriverReleaseImportedPointer", (void *)release_import, true},
        {"zexCounterBasedEventCreate2", (void *)create_counter_event, false},
        {"zexCommandListAppendWaitOnMemory", (void *)append_wait_on_memory, false},
        {"zeCommandListAppendHostFunction", (void *)append_host_function, false},
        {"zeGraphGetIdExt", (void *)get_graph_id, false},
        {"zeIntelGetDriverVersionString", (void *)get_version_text, false},
    };
    LOCK_UNTIL_RETURN();
    driver_from(handle);
    *function = NULL;
    for (size_t i = 0; i < LENGTH(all); i++)
        if (strcmp(name, all[i].name) == 0 && !(all[i].for_imports && fires(NO_IMPORT)))
            *function = all[i].function;
    return *function ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

static ze_result_t get_last_error(ze_driver_handle_t handle, const char **text) {
    *text = "";
    return ZE_RESULT_SUCCESS;
}

static ze_context_handle_t get_default_context(ze_driver_handle_t handle) {
    LOCK_UNTIL_RETURN();
    struct context *context = &driver_from(handle)->default_context;
    return fires(NO_DEFAULT_CONTEXT) ? NULL : (ze_context_handle_t)context;
}

ze_result_t zeGetDriverProcAddrTable(ze_api_version_t version, ze_driver_dditable_t *table) {
    table->pfnGet = get_drivers;
    table->pfnGetApiVersion = get_api_version;
    table->pfnGetProperties = get_properties;
    table->pfnGetExtensionProperties = get_extensions;
    table->pfnGetExtensionFunctionAddress = get_function;
    table->pfnGetLastErrorDescription = get_last_error;
    table->pfnGetDefaultContext = get_default_context;
    return ZE_RESULT_SUCCESS;
}
