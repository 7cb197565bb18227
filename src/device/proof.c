#include "device/proof.h"

#include "base/numbers.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/shared_file.h"

#include <string.h>
#include <sys/mman.h>

/* On both sides of the sizes at which drivers change their method. Those that repeat use the same
 * addresses again, where a cache would give stale bytes. */
static const size_t lengths[] = {1,     3,     127,    257,    257,    8187,   8199,   8199,
                                 65535, 65539, 160001, 160001, 160001, 160001, 2097155};

#define LONGEST_WAIT (60 * SECOND)
#define MARGIN ((size_t)37)
/* A copy's end is looked at first, as that is what is missing if it is called finished too early.
 */
#define TAIL_BYTES ((size_t)128)
#define AREA_BYTES (2 * MIB + 64 * KIB)
/* Every window lies across a multiple of this, where a virtual range's physical blocks meet. */
#define BOUNDARY (2 * MIB)
/* PyTorch's blocks have 20 MiB, so one of this many is a real one. */
enum { BOUNDARIES = 11 };
#define CARD_BYTES (BOUNDARIES * BOUNDARY + 2 * AREA_BYTES)
#define RUN_BYTES (4 * KIB)

struct trial {
    ferry_device *device, *witness, *allocator;
    int64_t timeout;
    uint64_t seed;
    bool in_runs; /* of one byte, which a card that compresses its memory stores differently */
    char *card;
    /* Shared memory, as the arena is. */
    char *slot, *witness_slot, *expected;
    bool slot_is_pinned, witness_slot_is_pinned;
};

static ferry_result copy_now(const struct trial *trial, ferry_device *device, void *to,
                             const void *from, size_t bytes, ferry_direction direction) {
    void *queue = device->queues[direction == FERRY_TO_HOST ? QUEUE_UP : QUEUE_DOWN];
    TRY(DEVICE_CALL(device, copy, queue, to, from, bytes, direction));
    return device_drain(device, queue, trial->timeout);
}

static void fill(struct trial *trial, char *memory, size_t bytes) {
    random_fill(memory, bytes, trial->seed++);
    for (size_t at = 0; trial->in_runs && at < bytes; at += RUN_BYTES)
        memset(memory + at, memory[at], MIN(RUN_BYTES, bytes - at));
}

static ferry_result wrong(size_t length, const char *way) {
    return fail(FERRY_DEVICE_ERROR,
                "a copy of %zu byte%s %s reported success, but its data is wrong", length,
                length == 1 ? "" : "s", way);
}

static ferry_result witness_writes(struct trial *trial, char *window, size_t length) {
    return copy_now(trial, trial->witness, window - MARGIN, trial->witness_slot,
                    length + 2 * MARGIN, FERRY_TO_DEVICE);
}

static ferry_result witness_reads(struct trial *trial, const char *window, size_t length,
                                  const char *way) {
    size_t framed = length + 2 * MARGIN;
    const size_t starts[] = {framed - MIN(framed, TAIL_BYTES), 0};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        size_t bytes = framed - starts[i];
        fill(trial, trial->witness_slot, bytes);
        TRY(copy_now(trial, trial->witness, trial->witness_slot, window - MARGIN + starts[i], bytes,
                     FERRY_TO_HOST));
        if (memcmp(trial->witness_slot, trial->expected + starts[i], bytes) != 0)
            return wrong(length, way);
    }
    return FERRY_OK;
}

static ferry_result try_length(struct trial *trial, size_t length, size_t place) {
    uintptr_t boundary =
        round_up((uintptr_t)trial->card + AREA_BYTES / 2, BOUNDARY) + place * BOUNDARY;
    char *window = (char *)boundary - (length / 2 | 1), *second_window = window + AREA_BYTES - 2;
    char *slot = trial->slot + 4 * KIB + MARGIN, *written = trial->witness_slot;
    size_t framed = length + 2 * MARGIN;

    fill(trial, written, framed);
    TRY(witness_writes(trial, window, length));
    TRY(witness_writes(trial, second_window, length));
    fill(trial, slot - MARGIN, framed);
    memcpy(trial->expected, slot - MARGIN, framed);
    memcpy(trial->expected + MARGIN, written + MARGIN, length);
    TRY(copy_now(trial, trial->device, slot, window, length, FERRY_TO_HOST));
    size_t tail = framed - MIN(framed, TAIL_BYTES);
    if (memcmp(slot - MARGIN + tail, trial->expected + tail, framed - tail) != 0 ||
        memcmp(slot - MARGIN, trial->expected, framed) != 0)
        return wrong(length, "to the host");

    fill(trial, slot, length);
    memcpy(trial->expected, written, framed);
    memcpy(trial->expected + MARGIN, slot, length);
    TRY(copy_now(trial, trial->device, window, slot, length, FERRY_TO_DEVICE));
    slot[length - 1] ^= 1; /* a copy that has finished no longer reads it */
    TRY(witness_reads(trial, window, length, "to the card"));

    TRY(copy_now(trial, trial->device, second_window, window, length, FERRY_ON_DEVICE));
    return witness_reads(trial, second_window, length, "within the card");
}

static ferry_result pin(ferry_device *device, char *area, bool *is_pinned) {
    if (device->ops.pin)
        TRY(DEVICE_CALL(device, pin, area, AREA_BYTES));
    *is_pinned = device->ops.pin != NULL;
    return FERRY_OK;
}

static ferry_result run(struct trial *trial, bool unpinned) {
    if (!unpinned)
        TRY(pin(trial->device, trial->slot, &trial->slot_is_pinned));
    if (!unpinned || trial->witness != trial->device)
        TRY(pin(trial->witness, trial->witness_slot, &trial->witness_slot_is_pinned));
    void *card;
    TRY(DEVICE_CALL(trial->allocator, memory_allocate, CARD_BYTES, &card));
    trial->card = card;
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        TRY(try_length(trial, lengths[i], 0));
    for (size_t place = 0; place < BOUNDARIES; place++) {
        trial->in_runs = place % 2 == 0;
        TRY(try_length(trial, 70001, place));
    }
    return FERRY_OK;
}

static ferry_result map_areas(struct trial *trial) {
    char *areas;
    TRY(shared_memory_create("ferry-check", "room for the check", 3 * AREA_BYTES, (void **)&areas));
    /* The arena too has its pages before it is pinned. */
    memset(areas, 0, 3 * AREA_BYTES);
    trial->slot = areas;
    trial->witness_slot = areas + AREA_BYTES;
    trial->expected = areas + 2 * AREA_BYTES;
    return FERRY_OK;
}

static void release(const struct trial *trial) {
    if (trial->card)
        trial->allocator->ops.memory_free(trial->allocator->context, trial->card);
    if (trial->slot_is_pinned)
        trial->device->ops.unpin(trial->device->context, trial->slot);
    if (trial->witness_slot_is_pinned)
        trial->witness->ops.unpin(trial->witness->context, trial->witness_slot);
    munmap(trial->slot, 3 * AREA_BYTES);
}

ferry_result proof_timeout(int64_t *timeout) {
    struct settings settings;
    TRY(settings_read(&settings));
    *timeout = MIN((int64_t)settings.number[SETTING_TIMEOUT] * SECOND, LONGEST_WAIT);
    return FERRY_OK;
}

ferry_result prove(struct proof proof) {
    struct trial trial = {.device = proof.device,
                          .witness = proof.witness ? proof.witness : proof.device,
                          .allocator = proof.allocator,
                          /* What an earlier trial left on the card must not pass for this one's. */
                          .seed = (uint64_t)clock_now()};
    TRY(proof_timeout(&trial.timeout));
    TRY(map_areas(&trial));
    ferry_result result = run(&trial, proof.unpinned);
    if (result != FERRY_TIMEOUT && !device_is_stuck(trial.device) &&
        !device_is_stuck(trial.witness))
        release(&trial);
    return result;
}
