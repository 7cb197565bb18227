#include "scarcity.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum { TIMES_PER_PLACE = 3, MAX_PLACES = 256 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const void *address;
    int times;
} places[MAX_PLACES];
static int requests_left;
static atomic_bool has_struck;
static atomic_long live_blocks;

void scarcity_fail_request(int nth) {
    pthread_mutex_lock(&lock);
    requests_left = nth;
    pthread_mutex_unlock(&lock);
}

bool scarcity_has_struck(void) {
    return atomic_load(&has_struck);
}

long scarcity_live_blocks(void) {
    return atomic_load(&live_blocks);
}

static bool refuses(const void *address, int error) {
    pthread_mutex_lock(&lock);
    int at = 0;
    while (at < MAX_PLACES - 1 && places[at].address && places[at].address != address)
        at++;
    places[at].address = address;
    bool strikes = requests_left && places[at].times++ < TIMES_PER_PLACE && --requests_left == 0;
    pthread_mutex_unlock(&lock);
    if (strikes) {
        atomic_store(&has_struck, true);
        errno = error;
    }
    return strikes;
}

static void *counted(void *block) {
    atomic_fetch_add(&live_blocks, block != NULL);
    return block;
}

#define AS_IT_IS(result) result
#define WRAP(type, name, parameters, arguments, error, failure, note)                              \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type wrap_##name parameters __asm__("__wrap_" #name);                                          \
    type wrap_##name parameters {                                                                  \
        return refuses(__builtin_return_address(0), error) ? (failure)                             \
                                                           : note(real_##name arguments);          \
    }

WRAP(void *, malloc, (size_t bytes), (bytes), ENOMEM, NULL, counted)
WRAP(void *, calloc, (size_t count, size_t bytes), (count, bytes), ENOMEM, NULL, counted)
WRAP(void *, aligned_alloc, (size_t unit, size_t bytes), (unit, bytes), ENOMEM, NULL, counted)
WRAP(void *, mmap, (void *at, size_t bytes, int access, int flags, int fd, off_t offset),
     (at, bytes, access, flags, fd, offset), ENOMEM, MAP_FAILED, AS_IT_IS)
WRAP(int, memfd_create, (const char *name, unsigned flags), (name, flags), EMFILE, -1, AS_IT_IS)
WRAP(int, ftruncate, (int fd, off_t bytes), (fd, bytes), ENOSPC, -1, AS_IT_IS)
WRAP(int, socket, (int domain, int type, int protocol), (domain, type, protocol), EMFILE, -1,
     AS_IT_IS)
WRAP(int, accept4, (int fd, void *address, socklen_t *length, int flags),
     (fd, address, length, flags), EMFILE, -1, AS_IT_IS)
WRAP(FILE *, fopen, (const char *path, const char *mode), (path, mode), EMFILE, NULL, AS_IT_IS)
WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *context),
     (thread, how, run, context), EAGAIN, EAGAIN, AS_IT_IS)

typedef int comparison(const void *left, const void *right);
void *real_tsearch(const void *key, void **root, comparison *compare) __asm__("__real_tsearch");
void *wrap_tsearch(const void *key, void **root, comparison *compare) __asm__("__wrap_tsearch");

/* tsearch allocates a node inside the C library, and only for a key that is new. */
void *wrap_tsearch(const void *key, void **root, comparison *compare) {
    if (!tfind(key, root, compare) && refuses(__builtin_return_address(0), ENOMEM))
        return NULL;
    return real_tsearch(key, root, compare);
}

void real_free(void *block) __asm__("__real_free");
void wrap_free(void *block) __asm__("__wrap_free");

void wrap_free(void *block) {
    atomic_fetch_sub(&live_blocks, block != NULL);
    real_free(block);
}
