#include "device/ze_driver.h"

#include "base/numbers.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

struct ze_loader ze;
static char load_failure[MESSAGE_BYTES];

static void *find(void *library, const char *symbol) {
    void *function = dlsym(library, symbol);
    if (!function)
        snprintf(load_failure, sizeof load_failure,
                 "the Level Zero loader lacks %s; Ferry needs version 1.11 or later", symbol);
    return function;
}

static void load(void) {
    void *library = dlopen("libze_loader.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(load_failure, sizeof load_failure, "no Level Zero loader: %s", dlerror());
        return;
    }
#define FIND_FIELD(symbol, ...) ze.symbol = find(library, #symbol);
    ZE_FUNCTIONS(FIND_FIELD)
#undef FIND_FIELD
#define FIND_IF_THERE(symbol) ze.symbol = dlsym(library, #symbol)
    FIND_IF_THERE(zeInitDrivers);
    FIND_IF_THERE(zeDriverGetDefaultContext);
    FIND_IF_THERE(zeCommandListIsImmediate);
    FIND_IF_THERE(zeCommandListGetOrdinal);
    FIND_IF_THERE(zeCommandListIsGraphCaptureEnabledExt);
    FIND_IF_THERE(zeCommandListImmediateAppendCommandListsExp);
#undef FIND_IF_THERE
}

ferry_result ze_driver_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *load_failure ? fail(FERRY_DEVICE_ERROR, "%s", load_failure) : FERRY_OK;
}

const char *ze_reason(const char *function, ze_result result) {
#define NAMED(name)                                                                                \
    { L0_RESULT_##name, "ZE_RESULT_" #name }
    static const struct {
        ze_result result;
        const char *name;
    } names[] = {
        NAMED(NOT_READY),
        NAMED(ERROR_DEVICE_LOST),
        NAMED(ERROR_OUT_OF_HOST_MEMORY),
        NAMED(ERROR_OUT_OF_DEVICE_MEMORY),
        NAMED(ERROR_MODULE_BUILD_FAILURE),
        NAMED(ERROR_DEVICE_REQUIRES_RESET),
        NAMED(ERROR_INSUFFICIENT_PERMISSIONS),
        NAMED(ERROR_DEPENDENCY_UNAVAILABLE),
        NAMED(ERROR_UNINITIALIZED),
        NAMED(ERROR_UNSUPPORTED_FEATURE),
        NAMED(ERROR_INVALID_ARGUMENT),
        NAMED(ERROR_UNSUPPORTED_SIZE),
        NAMED(ERROR_UNSUPPORTED_ENUMERATION),
        NAMED(ERROR_UNKNOWN),
    };
#undef NAMED
    static _Thread_local char reason[128];
    if (result == L0_RESULT_SUCCESS)
        return NULL;
    snprintf(reason, sizeof reason, "%s gave error %#x", function, result);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].result == result)
            snprintf(reason, sizeof reason, "%s gave %s", function, names[i].name);
    return reason;
}
