#include "device/copy_check.h"

#include "base/numbers.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/shared_file.h"

#include <string.h>
#include <sys/mman.h>

/* These lengths lie on both sides of the sizes at which drivers change their method. A repeated
 * length uses the same addresses again, which exposes a stale cache. */
static const size_t lengths[] = {1,     3,     127,    257,    257,    8187,   8199,   8199,
                                 65535, 65539, 160001, 160001, 160001, 160001, 2097155};

#define LONGEST_WAIT (60 * SECOND)
#define MARGIN ((size_t)37)
/* The end of a copy is compared first, as it is the part that a copy lacks if it is reported
 * complete too early. */
#define TAIL_BYTES ((size_t)128)
#define AREA_BYTES (2 * MIB + 64 * KIB)
/* Every copy crosses a multiple of this, where the physical blocks of a virtual range meet. */
#define BOUNDARY (2 * MIB)
/* PyTorch's blocks have 20 MiB, so at least one of this many boundaries lies between two of
 * them. */
enum { BOUNDARIES = 11 };
#define CARD_BYTES (BOUNDARIES * BOUNDARY + 2 * AREA_BYTES)
#define RUN_BYTES (4 * KIB)

struct state {
    ferry_device *device, *reference, *allocator;
    int64_t timeout;
    uint64_t seed;
    bool in_runs; /* fill with runs of one byte, which a card may store compressed */
    char *card;
    /* These three areas are shared memory, as the arena is. */
    char *slot, *reference_slot, *expected;
    bool slot_is_pinned, reference_slot_is_pinned;
};

static ferry_result copy_now(const struct state *state, ferry_device *device, void *to,
                             const void *from, size_t bytes, ferry_direction direction) {
    void *queue = device->queues[direction == FERRY_TO_HOST ? QUEUE_UP : QUEUE_DOWN];
    TRY(DEVICE_CALL(device, copy, queue, to, from, bytes, direction));
    return device_drain(device, queue, state->timeout);
}

static void fill(struct state *state, char *memory, size_t bytes) {
    random_fill(memory, bytes, state->seed++);
    for (size_t at = 0; state->in_runs && at < bytes; at += RUN_BYTES)
        memset(memory + at, memory[at], MIN(RUN_BYTES, bytes - at));
}

static ferry_result wrong(size_t length, const char *way) {
    return fail(FERRY_DEVICE_ERROR,
                "a copy of %zu byte%s %s reported success, but its data is wrong", length,
                length == 1 ? "" : "s", way);
}

static ferry_result reference_writes(struct state *state, char *window, size_t length) {
    return copy_now(state, state->reference, window - MARGIN, state->reference_slot,
                    length + 2 * MARGIN, FERRY_TO_DEVICE);
}

static ferry_result reference_reads(struct state *state, const char *window, size_t length,
                                    const char *way) {
    size_t framed = length + 2 * MARGIN;
    const size_t starts[] = {framed - MIN(framed, TAIL_BYTES), 0};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        size_t bytes = framed - starts[i];
        fill(state, state->reference_slot, bytes);
        TRY(copy_now(state, state->reference, state->reference_slot, window - MARGIN + starts[i],
                     bytes, FERRY_TO_HOST));
        if (memcmp(state->reference_slot, state->expected + starts[i], bytes) != 0)
            return wrong(length, way);
    }
    return FERRY_OK;
}

static ferry_result try_length(struct state *state, size_t length, size_t place) {
    uintptr_t boundary =
        round_up((uintptr_t)state->card + AREA_BYTES / 2, BOUNDARY) + place * BOUNDARY;
    char *window = (char *)boundary - (length / 2 | 1), *second_window = window + AREA_BYTES - 2;
    char *slot = state->slot + 4 * KIB + MARGIN, *written = state->reference_slot;
    size_t framed = length + 2 * MARGIN;

    fill(state, written, framed);
    TRY(reference_writes(state, window, length));
    TRY(reference_writes(state, second_window, length));
    fill(state, slot - MARGIN, framed);
    memcpy(state->expected, slot - MARGIN, framed);
    memcpy(state->expected + MARGIN, written + MARGIN, length);
    TRY(copy_now(state, state->device, slot, window, length, FERRY_TO_HOST));
    size_t tail = framed - MIN(framed, TAIL_BYTES);
    if (memcmp(slot - MARGIN + tail, state->expected + tail, framed - tail) != 0 ||
        memcmp(slot - MARGIN, state->expected, framed) != 0)
        return wrong(length, "to the host");

    fill(state, slot, length);
    memcpy(state->expected, written, framed);
    memcpy(state->expected + MARGIN, slot, length);
    TRY(copy_now(state, state->device, window, slot, length, FERRY_TO_DEVICE));
    slot[length - 1] ^= 1; /* shows up a copy that is still reading */
    TRY(reference_reads(state, window, length, "to the card"));

    TRY(copy_now(state, state->device, second_window, window, length, FERRY_ON_DEVICE));
    return reference_reads(state, second_window, length, "within the card");
}

static ferry_result pin(ferry_device *device, char *area, bool *is_pinned) {
    if (device->ops.pin)
        TRY(DEVICE_CALL(device, pin, area, AREA_BYTES));
    *is_pinned = device->ops.pin != NULL;
    return FERRY_OK;
}

static ferry_result run(struct state *state, bool unpinned) {
    if (!unpinned)
        TRY(pin(state->device, state->slot, &state->slot_is_pinned));
    if (!unpinned || state->reference != state->device)
        TRY(pin(state->reference, state->reference_slot, &state->reference_slot_is_pinned));
    void *card;
    TRY(DEVICE_CALL(state->allocator, memory_allocate, CARD_BYTES, &card));
    state->card = card;
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        TRY(try_length(state, lengths[i], 0));
    for (size_t place = 0; place < BOUNDARIES; place++) {
        state->in_runs = place % 2 == 0;
        TRY(try_length(state, 70001, place));
    }
    return FERRY_OK;
}

static ferry_result map_areas(struct state *state) {
    char *areas;
    TRY(shared_memory_create("ferry-check", "room for the check", 3 * AREA_BYTES, (void **)&areas));
    /* Fault the pages in before pinning, as is done for the arena. */
    memset(areas, 0, 3 * AREA_BYTES);
    state->slot = areas;
    state->reference_slot = areas + AREA_BYTES;
    state->expected = areas + 2 * AREA_BYTES;
    return FERRY_OK;
}

static void release(const struct state *state) {
    if (state->card)
        state->allocator->ops.memory_free(state->allocator->context, state->card);
    if (state->slot_is_pinned)
        state->device->ops.unpin(state->device->context, state->slot);
    if (state->reference_slot_is_pinned)
        state->reference->ops.unpin(state->reference->context, state->reference_slot);
    munmap(state->slot, 3 * AREA_BYTES);
}

ferry_result check_timeout(int64_t *timeout) {
    struct settings settings;
    TRY(settings_read(&settings));
    *timeout = MIN((int64_t)settings.number[SETTING_TIMEOUT] * SECOND, LONGEST_WAIT);
    return FERRY_OK;
}

ferry_result check_copies(struct copy_check check) {
    struct state state = {.device = check.device,
                          .reference = check.reference ? check.reference : check.device,
                          .allocator = check.allocator,
                          /* A new seed keeps the bytes of an earlier check from passing this
                           * one. */
                          .seed = (uint64_t)clock_now()};
    TRY(check_timeout(&state.timeout));
    TRY(map_areas(&state));
    ferry_result result = run(&state, check.unpinned);
    if (result != FERRY_TIMEOUT && !device_is_stuck(state.device) &&
        !device_is_stuck(state.reference))
        release(&state);
    return result;
}
