#include "base/process_state.h"

#include "base/kernel_file.h"

#include <string.h>

bool process_is_stopped(int pid) {
    char line[128];
    kernel_file_read(line, sizeof line, "/proc/%d/stat", pid);
    /* The state follows the command's name, which may itself hold brackets. */
    const char *end = strrchr(line, ')');
    return end && end[1] && (end[2] == 'T' || end[2] == 't');
}
