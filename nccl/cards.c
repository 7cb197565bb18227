#include "cards.h"

#include <dlfcn.h>
#include <pthread.h>

enum { MAX_CARDS = 64, CUDA_NO_CONTEXT = 201 };

static struct {
    int (*init)(unsigned flags);
    int (*error_string)(int error, const char **text);
    int (*context_card)(int *card);
    int (*context_retain)(void **context, int card);
    int (*context_set)(void *context);
    int (*allocate)(void **memory, size_t bytes);
    int (*free)(void *memory);
} cuda;

static void load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return;
    cuda.init = dlsym(library, "cuInit");
    cuda.error_string = dlsym(library, "cuGetErrorString");
    cuda.context_card = dlsym(library, "cuCtxGetDevice");
    cuda.context_retain = dlsym(library, "cuDevicePrimaryCtxRetain");
    cuda.context_set = dlsym(library, "cuCtxSetCurrent");
    cuda.allocate = dlsym(library, "cuMemAlloc_v2");
    cuda.free = dlsym(library, "cuMemFree_v2");
}

static ncclResult_t check(const char *name, int error) {
    const char *text = NULL;
    if (!error)
        return ncclSuccess;
    cuda.error_string(error, &text);
    return nccl_fail(name, ncclUnhandledCudaError, "CUDA error %d: %s", error,
                     text ? text : "unknown");
}

/* Like the CUDA runtime, this gives card 0 to a thread that has chosen none. */
ncclResult_t nccl_current_card(const char *name, int *card) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    if (!cuda.init)
        return nccl_fail(name, ncclUnhandledCudaError,
                         "no CUDA driver: libcuda.so.1 does not load");
    NCCL_TRY(check(name, cuda.init(0)));
    int error = cuda.context_card(card);
    if (error != CUDA_NO_CONTEXT)
        return check(name, error);
    void *context;
    *card = 0;
    NCCL_TRY(check(name, cuda.context_retain(&context, 0)));
    return check(name, cuda.context_set(context));
}

/* Opening runs checks that wait for the whole card, so it must come before any kernel that waits
 * for a peer, and only once. */
ncclResult_t nccl_open_card(const char *name, int card, ferry_device **device) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static ferry_device *opened[MAX_CARDS];
    if (card < 0 || card >= MAX_CARDS)
        return nccl_fail(name, ncclInvalidArgument, "there is no card %d", card);
    pthread_mutex_lock(&lock);
    ferry_result result = opened[card] ? FERRY_OK : ferry_device_open("cuda", card, &opened[card]);
    *device = opened[card];
    pthread_mutex_unlock(&lock);
    return nccl_result_of(name, result);
}

ncclResult_t ncclMemAlloc(void **memory, size_t bytes) {
    if (!memory)
        return nccl_fail(__func__, ncclInvalidArgument, "the pointer is NULL");
    *memory = NULL;
    if (!bytes)
        return ncclSuccess;
    NCCL_TRY(nccl_current_card(__func__, &(int){0}));
    return check(__func__, cuda.allocate(memory, bytes));
}

ncclResult_t ncclMemFree(void *memory) {
    if (!memory)
        return ncclSuccess;
    NCCL_TRY(nccl_current_card(__func__, &(int){0}));
    return check(__func__, cuda.free(memory));
}
