#include "base/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

uint64_t most_file_bytes(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

ferry_result shared_file_create(const char *name, const char *what, size_t bytes, int mode,
                                int *fd) {
    *fd = -1;
    if (bytes > most_file_bytes())
        return fail(FERRY_SYSTEM_ERROR, "%s needs %zu bytes, which is more than `ulimit -f` allows",
                    what, bytes);
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0)
        return fail(FERRY_SYSTEM_ERROR, "cannot create %s: %m", what);
    if (ftruncate(*fd, (off_t)bytes) != 0) {
        set_error_message("cannot size %s: %m", what);
        close(*fd);
        *fd = -1;
        return FERRY_SYSTEM_ERROR;
    }
    /* Ignore errors: these two calls only harden the file, and some sandboxes refuse them. */
    fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
    fchmod(*fd, (mode_t)mode);
    return FERRY_OK;
}

ferry_result shared_file_map(int fd, const char *what, size_t bytes, void **base) {
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        return fail(FERRY_SYSTEM_ERROR, "cannot map %s (%zu bytes): %m", what, bytes);
    /* A forked worker must not keep the memory alive, and a core dump would fill in every hole. */
    madvise(mapped, bytes, MADV_DONTFORK);
    madvise(mapped, bytes, MADV_DONTDUMP);
    *base = mapped;
    return FERRY_OK;
}

ferry_result shared_memory_create(const char *name, const char *what, size_t bytes, void **base) {
    int fd;
    TRY(shared_file_create(name, what, bytes, 0, &fd));
    ferry_result result = shared_file_map(fd, what, bytes, base);
    close(fd);
    return result;
}
