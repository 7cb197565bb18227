/* Wraps Intel's driver to close one gap of its no-hardware mode. With no simulator to make memory
 * resident in, two calls do their work and then give UNINITIALIZED. The loader finds every other
 * table in the driver that this library is linked to. */
#include <dlfcn.h>
#include <level_zero/ze_ddi.h>

static ze_pfnContextMakeMemoryResident_t real_make_resident;
static ze_pfnVirtualMemMap_t real_map;

static ze_result_t forgive(ze_result_t result) {
    return result == ZE_RESULT_ERROR_UNINITIALIZED ? ZE_RESULT_SUCCESS : result;
}

static ze_result_t make_resident(ze_context_handle_t context, ze_device_handle_t card,
                                 void *address, size_t bytes) {
    return forgive(real_make_resident(context, card, address, bytes));
}

static ze_result_t map(ze_context_handle_t context, const void *address, size_t bytes,
                       ze_physical_mem_handle_t block, size_t offset,
                       ze_memory_access_attribute_t access) {
    return forgive(real_map(context, address, bytes, block, offset, access));
}

ze_result_t zeGetContextProcAddrTable(ze_api_version_t version, ze_context_dditable_t *table) {
    ze_pfnGetContextProcAddrTable_t fill = dlsym(RTLD_NEXT, __func__);
    ze_result_t result = fill(version, table);
    real_make_resident = table->pfnMakeMemoryResident;
    table->pfnMakeMemoryResident = make_resident;
    return result;
}

ze_result_t zeGetVirtualMemProcAddrTable(ze_api_version_t version,
                                         ze_virtual_mem_dditable_t *table) {
    ze_pfnGetVirtualMemProcAddrTable_t fill = dlsym(RTLD_NEXT, __func__);
    ze_result_t result = fill(version, table);
    real_map = table->pfnMap;
    table->pfnMap = map;
    return result;
}
