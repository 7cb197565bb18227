/* ThreadSanitizer knows memory by its address. So that it sees what passes between ranks that are
 * threads, the linker routes their mappings of one file to one place. */
#include "devices.h"

#include <pthread.h>
#include <sys/stat.h>

ferry_result real_map(int fd, const char *what, size_t bytes,
                      void **base) __asm__("__real_shared_file_map");
ferry_result map_once(int fd, const char *what, size_t bytes,
                      void **base) __asm__("__wrap_shared_file_map");
int real_unmap(void *base, size_t bytes) __asm__("__real_munmap");
int unmap_last(void *base, size_t bytes) __asm__("__wrap_munmap");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mapping {
    ino_t file;
    void *base;
    int users;
} mappings[256];

_Thread_local int64_t arena_mapping_delay;

ferry_result map_once(int fd, const char *what, size_t bytes, void **base) {
    struct stat status;
    if (arena_mapping_delay && strstr(what, "arena"))
        sleep_for(arena_mapping_delay);
    /* CUDA pins a mapping once, so the first rank to leave would unpin it for all. */
    if (!ranks_are_threads || is_on_cuda())
        return real_map(fd, what, bytes, base);
    CHECK(fstat(fd, &status) == 0);
    pthread_mutex_lock(&lock);
    struct mapping *found = NULL;
    for (struct mapping *each = mappings; each < mappings + COUNT_OF(mappings); each++)
        if (each->users ? each->file == status.st_ino : !found)
            found = each;
    CHECK(found);
    if (!found->users++)
        OK(real_map(fd, what, bytes, &found->base));
    found->file = status.st_ino;
    *base = found->base;
    pthread_mutex_unlock(&lock);
    return FERRY_OK;
}

int unmap_last(void *base, size_t bytes) {
    bool stays = false;
    pthread_mutex_lock(&lock);
    for (struct mapping *each = mappings; each < mappings + COUNT_OF(mappings); each++)
        if (each->users && each->base == base)
            stays = --each->users > 0;
    pthread_mutex_unlock(&lock);
    return stays ? 0 : real_unmap(base, bytes);
}
