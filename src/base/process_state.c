#include "base/process_state.h"

#include "base/kernel_file.h"
#include "base/numbers.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A forked child keeps the time, and differs by its pid. */
uint64_t process_unique_id(void) {
    static _Atomic uint64_t first_call;
    uint64_t never = 0;
    atomic_compare_exchange_strong(&first_call, &never, (uint64_t)clock_now());
    return (atomic_load(&first_call) * UINT64_C(0x9e3779b97f4a7c15) >> 8) + (uint64_t)getpid();
}

uint64_t own_pid_namespace(void) {
    struct stat file = {0};
    stat("/proc/self/ns/pid", &file);
    return file.st_ino;
}

bool process_is_stopped(int pid) {
    char line[128];
    kernel_file_read(line, sizeof line, "/proc/%d/stat", pid);
    /* The state follows the command's name, which may itself hold brackets. */
    const char *end = strrchr(line, ')');
    return end && end[1] && (end[2] == 'T' || end[2] == 't');
}
