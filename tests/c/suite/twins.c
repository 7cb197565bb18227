#include "twins.h"

#include "devices.h"

static _Thread_local struct spare {
    struct twin twin;
    size_t bytes;
    struct spare *next;
} * spares;

/* Few sizes make it likely that a spare fits. */
static size_t allocated_bytes(size_t bytes) {
    size_t power = 64 * KIB;
    while (power < bytes)
        power *= 2;
    return is_on_cuda() ? power : round_up(bytes, 4 * KIB);
}

static struct twin take_spare(struct spare **link) {
    struct spare *spare = *link;
    struct twin twin = spare->twin;
    *link = spare->next;
    free(spare);
    return twin;
}

struct twin twin_take(size_t bytes) {
    bytes = allocated_bytes(bytes);
    for (struct spare **link = &spares; *link; link = &(*link)->next)
        if ((*link)->bytes == bytes)
            return take_spare(link);
    uint32_t *host = aligned_alloc(4 * KIB, bytes), *at = host;
    CHECK(host);
    if (device) {
        OK(DEVICE_CALL(owner, pin, host, bytes));
        OK(DEVICE_CALL(owner, memory_allocate, bytes, (void **)&at));
    }
    return (struct twin){at, host};
}

static void free_twin(struct twin twin) {
    if (device) {
        DEVICE_OP(owner, memory_free, twin.at);
        DEVICE_OP(owner, unpin, twin.host);
    }
    free(twin.host);
}

void twin_give_back(struct twin twin, size_t bytes) {
    if (!is_on_cuda()) {
        free_twin(twin);
        return;
    }
    struct spare *spare = allocate(sizeof *spare);
    *spare = (struct spare){twin, allocated_bytes(bytes), spares};
    spares = spare;
}

void twins_release(void) {
    while (spares)
        free_twin(take_spare(&spares));
}
