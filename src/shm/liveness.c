#include "shm/liveness.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Closing any descriptor of a file drops all of the process's locks on it. So where ranks are
 * threads, their descriptors stay open until the last of them is done. */
static struct file {
    struct file *next;
    int fd;
    ino_t inode;
    bool in_use;
} * files;
static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;

static struct flock lock_of(int rank) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

ferry_result liveness_lock(int fd, int rank) {
    struct flock lock = lock_of(rank);
    struct stat status;
    struct file *file = malloc(sizeof *file);
    if (!file || fstat(fd, &status) != 0 || fcntl(fd, F_SETLK, &lock) != 0) {
        set_system_message("cannot lock the arena");
        free(file);
        close(fd);
        return FERRY_SYSTEM_ERROR;
    }
    pthread_mutex_lock(&files_lock);
    *file = (struct file){files, fd, status.st_ino, true};
    files = file;
    pthread_mutex_unlock(&files_lock);
    return FERRY_OK;
}

void liveness_unlock(int fd) {
    pthread_mutex_lock(&files_lock);
    ino_t inode = 0;
    for (struct file *file = files; file; file = file->next)
        if (file->fd == fd) {
            file->in_use = false;
            inode = file->inode;
        }
    bool shared = false;
    for (const struct file *file = files; file; file = file->next)
        shared |= file->inode == inode && file->in_use;
    for (struct file **link = &files, *file; !shared && (file = *link);)
        if (file->inode == inode) {
            *link = file->next;
            close(file->fd);
            free(file);
        } else {
            link = &file->next;
        }
    pthread_mutex_unlock(&files_lock);
}

static bool find_lock(int fd, struct flock *lock) {
    /* Only the first kind of query sees the locks of this process's own threads. */
    return fcntl(fd, F_OFD_GETLK, lock) == 0 || fcntl(fd, F_GETLK, lock) == 0;
}

bool liveness_is_locked(int fd, int rank) {
    struct flock lock = lock_of(rank);
    return !find_lock(fd, &lock) || lock.l_type != F_UNLCK; /* if unknown, waits time out */
}

int liveness_pid(int fd, int rank) {
    struct flock lock = lock_of(rank);
    return find_lock(fd, &lock) && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

/* A forked worker must not keep the arenas' memory alive. */
void liveness_forget_after_fork(void) {
    for (struct file *file; (file = files); free(file)) {
        files = file->next;
        close(file->fd);
    }
    pthread_mutex_init(&files_lock, NULL);
}
