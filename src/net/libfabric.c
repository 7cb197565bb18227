#include "net/libfabric.h"

#include "base/numbers.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libfabric.so.1"
#define REMEDY                                                                                     \
    "install it on every host, with `apt install libfabric1`, `dnf install libfabric` or `pip "    \
    "install impi-rt`"

struct libfabric lf;
static char load_failure[MESSAGE_BYTES];

static const char *file_of(const void *address) {
    Dl_info found;
    return dladdr(address, &found) && found.dli_fname ? found.dli_fname : "";
}

/* Intel's packages put theirs in the lib folder of the Python environment that Ferry is in. */
static void *open_beside_python(void) {
    const char *own = file_of(&lf), *python = strstr(own, "/lib/python");
    char path[PATH_MAX];
    if (!python)
        return NULL;
    snprintf(path, sizeof path, "%.*s/lib/" LIBRARY, (int)(python - own), own);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* That copy keeps its providers in files, and finds none unless it is told where. */
static void point_at_providers(const char *library) {
    static const char *const folders[] = {"", "libfabric/"};
    const char *name = strrchr(library, '/');
    for (size_t i = 0; name && i < COUNT_OF(folders); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/%slibtcp-fi.so", (int)(name - library), library,
                 folders[i]);
        if (access(path, R_OK) == 0) {
            *strrchr(path, '/') = '\0';
            setenv("FI_PROVIDER_PATH", path, false);
        }
    }
}

static void *find(void *library, const char *symbol) {
    void *function = dlsym(library, symbol);
    if (!function)
        snprintf(load_failure, sizeof load_failure, LIBRARY " lacks %s; " REMEDY, symbol);
    return function;
}

static void open_library(void) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        snprintf(load_failure, sizeof load_failure,
                 "a job on several hosts needs libfabric (%s); " REMEDY, dlerror());
    if (!library && !(library = open_beside_python()))
        return;
    *load_failure = '\0';
    lf = (struct libfabric){find(library, "fi_getinfo"), find(library, "fi_dupinfo"),
                            find(library, "fi_freeinfo"), find(library, "fi_fabric"),
                            find(library, "fi_strerror")};
    point_at_providers(file_of((void *)lf.fi_getinfo));
}

/* Some builds bring in a library that takes these over as it loads, and exits on Ctrl-C. */
static void load(void) {
    static const int signals[] = {SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT};
    struct sigaction before[COUNT_OF(signals)];
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], NULL, &before[i]);
    open_library();
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &before[i], NULL);
}

ferry_result libfabric_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *load_failure ? fail(FERRY_UNSUPPORTED, "%s", load_failure) : FERRY_OK;
}
