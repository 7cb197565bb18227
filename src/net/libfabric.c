#include "net/libfabric.h"

#include "base/numbers.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* Opens the libfabric in the lib folder of Ferry's Python environment, where Intel's packages put
 * it. */
static void *open_beside_python(void) {
    const char *own = file_of(&lf), *python = strstr(own, "/lib/python");
    char path[PATH_MAX];
    if (!python)
        return NULL;
    snprintf(path, sizeof path, "%.*s/lib/" LIBRARY, (int)(python - own), own);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static int is_provider(const struct dirent *file) {
    return fnmatch("lib*-fi.so", file->d_name, 0) == 0;
}

/* Loads the providers in libfabric's own folder, where Intel's copy keeps them and the dynamic
 * linker does not look. libfabric asks for each by its soname, and so gets the loaded one. Two
 * versions of verbs share a soname and the first to load wins, so the newest goes first. */
static void load_providers_beside(const char *library) {
    const char *name = strrchr(library, '/');
    if (!name)
        return;
    char path[PATH_MAX];
    int folder_length = (int)(name - library);
    snprintf(path, sizeof path, "%.*s/", folder_length, library);
    struct dirent **files = NULL;
    for (int left = scandir(path, &files, is_provider, versionsort); left > 0; left--) {
        snprintf(path, sizeof path, "%.*s/%s", folder_length, library, files[left - 1]->d_name);
        dlopen(path, RTLD_NOW | RTLD_LOCAL); /* fails if the host lacks that network's libraries */
        free(files[left - 1]);
    }
    free(files);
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
    load_providers_beside(file_of((void *)lf.fi_getinfo));
}

/* Opens libfabric, and restores the signal handlers. Some builds depend on a library that replaces
 * them as it loads, and then exits on Ctrl-C. */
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
