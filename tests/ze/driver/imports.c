/* The extension that lets the engines copy to and from a program's own memory. */
#include "faults.h"
#include "memory.h"

ze_result_t import_pointer(ze_driver_handle_t handle, void *address, size_t bytes) {
    LOCK_UNTIL_RETURN();
    const struct driver *driver = driver_from(handle);
    if (!address || !bytes)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    REQUIRE(!is_device_address(address), "device memory was imported");
    const struct region *first = region_at(IMPORT, driver, address);
    const struct region *last = region_at(IMPORT, driver, (char *)address + bytes - 1);
    /* Importing a range again succeeds but is not counted, so one release ends both imports. */
    if (first && first == last)
        return ZE_RESULT_SUCCESS;
    if (first)
        return last ? ZE_RESULT_ERROR_OVERLAPPING_REGIONS : ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE;
    if (last)
        return ZE_RESULT_ERROR_INVALID_SIZE;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
    if (fires(IMPORT_REFUSED))
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    region_create(
        IMPORT, NULL,
        (struct region){.driver = driver, .address = address, .bytes = bytes, .backing = address});
    return ZE_RESULT_SUCCESS;
}

ze_result_t release_import(ze_driver_handle_t handle, void *address) {
    LOCK_UNTIL_RETURN();
    struct region *region = region_at(IMPORT, driver_from(handle), address);
    REQUIRE(region, "%p was released but is not imported", address);
    region_destroy(region);
    return card_status();
}
