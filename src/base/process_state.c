#include "base/process_state.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool process_is_stopped(int pid) {
    char path[32], line[128] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, line, sizeof line - 1);
    close(fd);
    /* The state follows the command's name, which may itself hold brackets. */
    const char *end = length > 0 ? strrchr(line, ')') : NULL;
    return end && end[1] && (end[2] == 'T' || end[2] == 't');
}
