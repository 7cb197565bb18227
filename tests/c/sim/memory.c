#include "memory.h"

#include "check.h"
#include "faults.h"

#include <pthread.h>

enum { MAX_PINNED = 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const void *card;
    struct pinned_range range;
} pinned[MAX_PINNED];

/* A NULL `card` stands for any. Returns an empty range if the address is not pinned. */
static struct pinned_range find_pinned(const void *card, const void *address) {
    struct pinned_range found = {0};
    pthread_mutex_lock(&lock);
    for (int i = 0; i < MAX_PINNED && !found.end; i++)
        if ((!card || pinned[i].card == card) && (uintptr_t)address >= pinned[i].range.begin &&
            (uintptr_t)address < pinned[i].range.end)
            found = pinned[i].range;
    pthread_mutex_unlock(&lock);
    return found;
}

struct pinned_range sim_pinned_range(const void *address) {
    struct pinned_range range = find_pinned(NULL, address);
    CHECK_THAT(range.end, "host memory is not pinned");
    return range;
}

void *sim_resolve(const void *pointer, bool on_device) {
    CHECK_THAT(((uintptr_t)pointer & DEVICE_BIT) == (on_device ? DEVICE_BIT : 0),
               "wrong direction");
    if (!on_device)
        sim_pinned_range(pointer);
    return (void *)((uintptr_t)pointer & ~DEVICE_BIT);
}

static void replace_pinned(const void *card, const void *old, const void *begin, size_t bytes) {
    pthread_mutex_lock(&lock);
    int i = 0;
    while (i < MAX_PINNED &&
           (pinned[i].range.begin != (uintptr_t)old || (old && pinned[i].card != card)))
        i++;
    CHECK(i < MAX_PINNED);
    pinned[i].card = card;
    pinned[i].range = (struct pinned_range){(uintptr_t)begin, (uintptr_t)begin + bytes};
    pthread_mutex_unlock(&lock);
    atomic_fetch_add(&sim.handles, begin ? 1 : -1);
}

const char *sim_pin(void *card, void *host, size_t bytes) {
    if (enter_driver())
        return enter_driver();
    if (atomic_load(&sim.refuses_pins))
        return "no memory can be pinned";
    CHECK_THAT(!find_pinned(card, host).end && !find_pinned(card, (char *)host + bytes - 1).end,
               "pinned twice");
    replace_pinned(card, NULL, host, bytes);
    return NULL;
}

void sim_unpin(void *card, void *host) {
    enter_driver();
    replace_pinned(card, host, NULL, 0);
}

const char *sim_memory_allocate(void *card, size_t bytes, void **memory) {
    (void)card;
    *memory = (void *)((uintptr_t)allocate(bytes) | DEVICE_BIT);
    atomic_fetch_add(&sim.handles, 1);
    return NULL;
}

void sim_memory_free(void *card, void *memory) {
    (void)card;
    free(sim_resolve(memory, true));
    atomic_fetch_sub(&sim.handles, 1);
}

const char *sim_host_allocate(void *card, size_t bytes, void **memory) {
    *memory = allocate(bytes);
    replace_pinned(card, NULL, *memory, bytes);
    return NULL;
}

void sim_host_free(void *card, void *memory) {
    sim_unpin(card, memory);
    free(memory);
}
