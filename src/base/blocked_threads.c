#include "base/blocked_threads.h"

#include "base/kernel_file.h"
#include "base/numbers.h"

#include <dirent.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Ferry's own threads that run no callback, and those behind the sockets of PyTorch's store and of
 * gloo. */
static const char *const passive_threads[] = {
    "ferry-progress\n", "ferry-proxy\n",   "ferry-reduce\n",  "ferry-net\n",
    "ferry-health\n",   "ferry-id\n",      "ferry-futures\n", "ferry-heartbeat\n",
    "pt_tcpstore_uv\n", "gloo_tcp_loop\n",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, blocked_thread) blocked;

void blocked_thread_add(struct blocked_thread *thread) {
    thread->id = syscall(SYS_gettid);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&blocked, thread, listed);
    pthread_mutex_unlock(&lock);
}

void blocked_thread_remove(struct blocked_thread *thread) {
    pthread_mutex_lock(&lock);
    LIST_REMOVE(thread, listed);
    pthread_mutex_unlock(&lock);
}

static bool waits_in_ferry(long id) {
    const struct blocked_thread *thread;
    pthread_mutex_lock(&lock);
    LIST_FOREACH (thread, &blocked, listed)
        if (thread->id == id)
            break;
    pthread_mutex_unlock(&lock);
    return thread != NULL;
}

/* The file has the number of the system call that the thread is in, and then its arguments. In
 * pthread_join the futex is a shared one, and its value is the other thread's id. */
static bool waits_for_sibling(long id) {
    enum { NUMBER, ADDRESS, OPERATION, VALUE, TIMEOUT, WORDS };
    char line[256], *next = line;
    unsigned long long words[WORDS];
    kernel_file_read(line, sizeof line, "/proc/self/task/%ld/syscall", id);
    for (int at = 0; at < WORDS; at++)
        words[at] = strtoull(next, &next, 0);
    int command = (int)words[OPERATION] & FUTEX_CMD_MASK;
    return words[NUMBER] == SYS_futex && (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) &&
           !words[TIMEOUT] &&
           (words[OPERATION] & FUTEX_PRIVATE_FLAG ||
            kernel_file_read(line, sizeof line, "/proc/self/task/%d/comm", (int)words[VALUE]));
}

static bool is_blocked(long id) {
    char name[32];
    kernel_file_read(name, sizeof name, "/proc/self/task/%ld/comm", id);
    for (size_t at = 0; at < COUNT_OF(passive_threads); at++)
        if (strcmp(name, passive_threads[at]) == 0)
            return true;
    return waits_in_ferry(id) || waits_for_sibling(id);
}

enum blockage process_blockage(void) {
    if (!is_blocked(getpid()))
        return NOT_BLOCKED;
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return MAIN_THREAD_BLOCKED;
    const struct dirent *thread;
    while ((thread = readdir(threads)) &&
           (thread->d_name[0] == '.' || is_blocked(strtol(thread->d_name, NULL, 10))))
        continue;
    closedir(threads);
    return thread ? MAIN_THREAD_BLOCKED : ALL_THREADS_BLOCKED;
}

void blocked_threads_forget_after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    LIST_INIT(&blocked);
}
