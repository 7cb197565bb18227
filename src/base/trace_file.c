#include "base/trace_file.h"

#include "base/numbers.h"
#include "base/shared_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A trace stops at about the largest size that Perfetto can load in a browser. */
#define MAX_TRACE_BYTES (1024 * MIB)
#define ENDING "\n]\n"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct trace_file {
    char directory[PATH_MAX]; /* as it was given */
    char path[PATH_MAX + 64]; /* empty unless tracing */
    int pid;
    size_t written; /* bytes in the file before ENDING */
    size_t waiting;
    char buffer[64 * KIB];
} file;

static bool write_at(int fd, const char *bytes, size_t count, size_t offset) {
    for (ssize_t done; count; bytes += done, offset += (size_t)done, count -= (size_t)done)
        if ((done = pwrite(fd, bytes, count, (off_t)offset)) <= 0)
            return false;
    return true;
}

/* The file is opened each time, so that no descriptor outlives the communicators. */
static bool write_buffer(void) {
    size_t count = file.waiting + strlen(ENDING);
    memcpy(file.buffer + file.waiting, ENDING, sizeof ENDING);
    errno = EFBIG;
    if (file.written + count > MIN(MAX_TRACE_BYTES, most_file_bytes()))
        return false;
    int fd = open(file.path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return false;
    bool whole = write_at(fd, file.buffer, count, file.written);
    int error = errno;
    if (!whole && ftruncate(fd, (off_t)file.written) == 0)
        write_at(fd, ENDING, strlen(ENDING), file.written);
    close(fd);
    errno = error;
    file.written += file.waiting;
    return whole;
}

static void flush(void) {
    if (*file.path && file.waiting && !write_buffer()) {
        log_line("the trace %.900s ends here: %m", file.path);
        *file.path = '\0';
    }
    file.waiting = 0;
}

static void make_directories(const char *directory) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", directory);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0777);
    }
    mkdir(path, 0777);
}

/* Creates a file with a new name. It adds a suffix if needed, as containers reuse pids and an
 * earlier trace must not be overwritten. */
static bool create(const char *directory, int global_rank) {
    char resolved[PATH_MAX], suffix[16] = "";
    make_directories(directory);
    if (!realpath(directory, resolved))
        return false;
    for (int attempt = 2;; snprintf(suffix, sizeof suffix, "-%d", attempt++)) {
        snprintf(file.path, sizeof file.path, "%s/ferry-rank%d-%d%s.json", resolved, global_rank,
                 file.pid, suffix);
        int fd = open(file.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0)
            close(fd);
        if (fd >= 0 || errno != EEXIST)
            return fd >= 0;
    }
}

static ferry_result begin(const char *directory, int global_rank) {
    flush();
    file.pid = getpid();
    file.written = 0;
    file.waiting = (size_t)snprintf(
        file.buffer, sizeof file.buffer,
        "[\n{\"pid\":%d,\"ph\":\"M\",\"name\":\"process_name\",\"args\":{\"name\":\"rank %d\"}}",
        file.pid, global_rank);
    bool begun = create(directory, global_rank) && write_buffer();
    file.waiting = 0;
    if (!begun) {
        *file.path = *file.directory = '\0';
        return fail(FERRY_SYSTEM_ERROR, "cannot write a trace to FERRY_TRACE, \"%.500s\": %m",
                    directory);
    }
    snprintf(file.directory, sizeof file.directory, "%s", directory);
    return FERRY_OK;
}

ferry_result trace_file_open(const char *directory, int global_rank) {
    pthread_mutex_lock(&lock);
    ferry_result result =
        strcmp(directory, file.directory) == 0 ? FERRY_OK : begin(directory, global_rank);
    pthread_mutex_unlock(&lock);
    return result;
}

void trace_file_add(const struct text *members) {
    pthread_mutex_lock(&lock);
    if (file.waiting + 2 * sizeof members->string > sizeof file.buffer)
        flush();
    file.waiting += (size_t)snprintf(file.buffer + file.waiting, sizeof file.buffer - file.waiting,
                                     ",\n{\"pid\":%d,%s}", file.pid, members->string);
    pthread_mutex_unlock(&lock);
}

void trace_file_flush(void) {
    pthread_mutex_lock(&lock);
    flush();
    pthread_mutex_unlock(&lock);
}

void trace_file_forget_after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    *file.path = *file.directory = '\0';
    file.waiting = 0;
}
