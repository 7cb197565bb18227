#include "base/proc.h"

#include "base/kernel_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Files in /proc report no size, so this retries with larger buffers until one is not filled. */
static bool read_whole(int fd, struct string_list *list) {
    for (size_t capacity = 16384;; capacity *= 4) {
        free(list->bytes);
        list->bytes = calloc(1, capacity + 1);
        ssize_t length = list->bytes ? pread(fd, list->bytes, capacity, 0) : -1;
        if (length < 0)
            return false;
        list->length = (size_t)length;
        if (list->length < capacity)
            return true;
        list->length = 0;
    }
}

bool proc_read_list(int pid, const char *file, struct string_list *list) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    *list = (struct string_list){0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool is_read = read_whole(fd, list);
    close(fd);
    return is_read;
}

bool string_list_has(struct string_list list, const char *wanted) {
    for (size_t at = 0; at < list.length; at += strlen(list.bytes + at) + 1)
        if (strcmp(list.bytes + at, wanted) == 0)
            return true;
    return false;
}

bool proc_began_with(int pid, const char *variable, int value) {
    char entry[64];
    struct string_list environment;
    snprintf(entry, sizeof entry, "%s=%d", variable, value);
    bool has = proc_read_list(pid, "environ", &environment) && string_list_has(environment, entry);
    free(environment.bytes);
    return has;
}

int proc_parent(int pid) {
    char line[256];
    kernel_file_read(line, sizeof line, "/proc/%d/stat", pid);
    /* The state and the parent follow the command's name, which may itself hold brackets. */
    const char *end = strrchr(line, ')');
    return end && strlen(end) > strlen(") S") ? (int)strtol(end + strlen(") S"), NULL, 10) : 0;
}

bool proc_is_usable(void) {
    char own[16] = "";
    return readlink("/proc/self", own, sizeof own - 1) > 0 && strtol(own, NULL, 10) == getpid();
}
