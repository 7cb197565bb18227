#include "net/fork.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The lock is held during a fork, and from a socket's opening until its inode is recorded. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The sockets' inodes, by descriptor. An entry outlives its socket, so the child checks that the
 * inode still matches. */
static ino_t *inodes;
static size_t capacity;
static bool has_handlers;

static ino_t socket_inode(int fd) {
    struct stat file;
    return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

static void lock_for_fork(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_after_fork(void) {
    pthread_mutex_unlock(&lock);
}

static void close_after_fork(void) {
    for (size_t fd = 0; fd < capacity; fd++) {
        if (inodes[fd] && inodes[fd] == socket_inode((int)fd))
            close((int)fd);
        inodes[fd] = 0;
    }
    pthread_mutex_unlock(&lock);
}

static void register_handlers(void) {
    has_handlers = pthread_atfork(lock_for_fork, unlock_after_fork, close_after_fork) == 0;
}

static void begin_opening(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handlers);
    pthread_mutex_lock(&lock);
}

static bool make_room_for(size_t fd) {
    if (fd < capacity)
        return true;
    size_t larger = 2 * fd + 64;
    ino_t *moved = realloc(inodes, larger * sizeof *inodes);
    if (!moved)
        return false;
    memset(moved + capacity, 0, (larger - capacity) * sizeof *moved);
    inodes = moved;
    capacity = larger;
    return true;
}

static int end_opening(int fd) {
    int error = errno;
    if (fd >= 0 && has_handlers && make_room_for((size_t)fd)) {
        inodes[fd] = socket_inode(fd);
    } else if (fd >= 0) {
        close(fd);
        fd = -1;
        error = ENOMEM;
    }
    pthread_mutex_unlock(&lock);
    errno = error;
    return fd;
}

int open_private_socket(int domain, int type) {
    begin_opening();
    return end_opening(socket(domain, type | SOCK_CLOEXEC, 0));
}

int accept_private_socket(int listener) {
    begin_opening();
    return end_opening(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}
