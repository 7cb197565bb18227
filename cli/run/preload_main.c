/* A library for LD_PRELOAD, as the ranks of torchrun or mpirun are not Ferry's children. It runs
 * before main, whatever the language, so no script has read LOCAL_RANK and no driver its mask. */
#include "run/rank.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

/* bash defines its own functions of these names, and they do not work before its main. These hidden
 * ones replace them inside this library only, and call libc's. */
#define LOCAL __attribute__((visibility("hidden")))
#define IN_LIBC(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

LOCAL char *getenv(const char *name) {
    return IN_LIBC(getenv)(name);
}

LOCAL int setenv(const char *name, const char *value, int replace) {
    return IN_LIBC(setenv)(name, value, replace);
}

LOCAL int unsetenv(const char *name) {
    return IN_LIBC(unsetenv)(name);
}

/* glibc gives a constructor the program's arguments. */
__attribute__((constructor)) static void before_main(int count, char **arguments) {
    (void)count;
    if (isolate_if_rank(arguments) != FERRY_OK) {
        log_line("%s", ferry_last_error());
        _exit(EXIT_FAILURE);
    }
}
