#include "device/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

struct cuda_driver cu;
static char load_failure[MESSAGE_BYTES];

static void *find(void *library, const char *symbol) {
    void *function = dlsym(library, symbol);
    if (!function)
        snprintf(load_failure, sizeof load_failure,
                 "the CUDA driver lacks %s; Ferry needs one for CUDA 12 or later", symbol);
    return function;
}

static void load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(load_failure, sizeof load_failure, "no CUDA driver: %s", dlerror());
        return;
    }
#define FIND_FIELD(field, symbol, ...) cu.field = find(library, #symbol);
    CUDA_FUNCTIONS(FIND_FIELD)
#undef FIND_FIELD
    const char *reason = *load_failure ? NULL : cuda_reason(cu.init(0));
    if (reason)
        snprintf(load_failure, sizeof load_failure, "no CUDA driver that starts: %s", reason);
}

ferry_result cuda_driver_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *load_failure ? fail(FERRY_DEVICE_ERROR, "%s", load_failure) : FERRY_OK;
}

const char *cuda_reason(cu_result result) {
    const char *reason = NULL;
    if (result != CU_SUCCESS && (cu.error_string(result, &reason) != CU_SUCCESS || !reason))
        return "unknown CUDA error";
    return reason;
}
