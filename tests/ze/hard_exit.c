/* For LD_PRELOAD: makes _exit, which no driver hears of, call softze_check_exit first. */
#include "softze.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

void _exit(int status) {
    void *driver = dlopen(getenv("ZE_ENABLE_ALT_DRIVERS"), RTLD_NOW | RTLD_NOLOAD);
    if (driver && status != SOFTZE_VIOLATION_STATUS)
        ((void (*)(void))dlsym(driver, "softze_check_exit"))();
    for (;;)
        syscall(SYS_exit_group, status);
}
