#include "cards.h"
#include "faults.h"
#include "peers.h"

static ze_result_t create_for(ze_driver_handle_t driver_handle, const ze_context_desc_t *wanted,
                              uint32_t count, ze_device_handle_t *cards,
                              ze_context_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    struct driver *driver = driver_from(driver_handle);
    REQUIRE_STYPE(wanted, CONTEXT_DESC);
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
    struct context *context = object_create(CONTEXT, sizeof *context, NULL);
    context->driver = driver;
    context->members = count ? 0 : all_cards_of(driver);
    for (uint32_t i = 0; i < count; i++)
        context->members |= card_bit(card_in(&driver->default_context, cards[i]));
    *handle = (ze_context_handle_t)context;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t create(ze_driver_handle_t driver, const ze_context_desc_t *wanted,
                          ze_context_handle_t *handle) {
    return create_for(driver, wanted, 0, NULL, handle);
}

static ze_result_t destroy(ze_context_handle_t handle) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(handle, CONTEXT);
    REQUIRE(context != &context->driver->default_context, "the default context was destroyed");
    object_destroy(&context->object);
    return card_status();
}

static ze_result_t get_status(ze_context_handle_t handle) {
    LOCK_UNTIL_RETURN();
    object_from(handle, CONTEXT);
    return card_status();
}

ze_result_t zeGetContextProcAddrTable(ze_api_version_t version, ze_context_dditable_t *table) {
    table->pfnCreate = create;
    table->pfnCreateEx = create_for;
    table->pfnDestroy = destroy;
    table->pfnGetStatus = get_status;
    table->pfnMakeMemoryResident = make_resident;
    return ZE_RESULT_SUCCESS;
}
