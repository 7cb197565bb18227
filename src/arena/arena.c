#include "arena/arena.h"

#include "arena/bell.h"
#include "arena/life.h"
#include "base/cores.h"
#include "base/ranks.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Parts that are pinned apart must not share a page, and this is the largest page size in use. */
#define PART_ALIGNMENT (64 * KIB)

struct offsets {
    size_t pipe_slot_bytes;
    size_t blocks, slots, letters, pipes, pipe_slots, end;
};

static struct offsets lay_out(int size, size_t slot_bytes) {
    size_t ranks = (size_t)size;
    size_t pipes = ranks * ranks * PIPE_KIND_COUNT;
    struct offsets at;
    /* A rank's plain pipes together are about as large as its slots. */
    at.pipe_slot_bytes = round_up(slot_bytes / MAX(ranks, 4), PART_ALIGNMENT / PIPE_SLOT_COUNT);
    at.blocks = sizeof(struct arena_header);
    at.slots = round_up(at.blocks + ranks * sizeof(struct rank_block), PART_ALIGNMENT);
    at.letters = round_up(at.slots + ranks * SLOT_COUNT * slot_bytes, PART_ALIGNMENT);
    at.pipes = at.letters + ranks * LETTER_COUNT * sizeof(struct letter);
    at.pipe_slots = round_up(at.pipes + pipes * sizeof(struct pipe), PART_ALIGNMENT);
    at.end = at.pipe_slots + pipes * PIPE_SLOT_COUNT * at.pipe_slot_bytes;
    return at;
}

ferry_result arena_create_file(int size, size_t slot_bytes, int *fd) {
    *fd = memfd_create("ferry-arena", MFD_CLOEXEC);
    if (*fd < 0)
        return fail_system("cannot create the arena");
    if (ftruncate(*fd, (off_t)lay_out(size, slot_bytes).end) == 0)
        return FERRY_OK;
    set_system_message("cannot size the arena");
    close(*fd);
    *fd = -1;
    return FERRY_SYSTEM_ERROR;
}

static ferry_result map(struct arena *arena) {
    struct stat status;
    if (fstat(arena->fd, &status) != 0 || (size_t)status.st_size != arena->bytes)
        return fail(FERRY_MISMATCH, "the arena that rank 0 sent has the wrong size");
    void *base = mmap(NULL, arena->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, arena->fd, 0);
    if (base == MAP_FAILED)
        return fail_system("cannot map the arena");
    /* A forked worker must not keep it alive, and a core dump would fill in every hole. */
    madvise(base, arena->bytes, MADV_DONTFORK);
    madvise(base, arena->bytes, MADV_DONTDUMP);
    arena->base = base;
    return FERRY_OK;
}

ferry_result arena_open(struct arena *arena, int fd, int rank, int size, size_t slot_bytes) {
    struct offsets at = lay_out(size, slot_bytes);
    *arena = (struct arena){.rank = rank,
                            .size = size,
                            .fd = fd,
                            .bytes = at.end,
                            .slot_bytes = slot_bytes,
                            .pipe_slot_bytes = at.pipe_slot_bytes};
    TRY(life_begin(fd, rank));
    ferry_result result = map(arena);
    if (result != FERRY_OK) {
        life_end(fd);
        return result;
    }
    arena->header = (struct arena_header *)arena->base;
    arena->blocks = (struct rank_block *)(arena->base + at.blocks);
    arena->slots = arena->base + at.slots;
    arena->letters = (struct letter *)(arena->base + at.letters);
    arena->pipes = (struct pipe *)(arena->base + at.pipes);
    arena->pipe_slots = arena->base + at.pipe_slots;

    struct rank_block *own = arena_own_block(arena);
    for (size_t i = 0; i < COUNT_OF(own->counters); i++)
        atomic_store(&own->counters[i].word, counter_word(0));
    for (size_t i = 0; i < COUNT_OF(own->gates); i++)
        atomic_store(&own->gates[i].word, counter_word(0));
    own->pid = getpid();
    cores_allowed(&own->cores);
    return FERRY_OK;
}

void arena_set_standing(struct arena *arena, enum standing standing) {
    atomic_store(&arena_own_block(arena)->standing, standing);
    bell_ring(arena);
}

void arena_close(struct arena *arena) {
    if (!arena->base)
        return;
    munmap(arena->base, arena->bytes);
    life_end(arena->fd);
    arena->base = NULL;
}

void arena_populate(const void *part, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 4 * KIB)
        (void)((const volatile char *)part)[at];
}

uint64_t arena_departed(const struct arena *arena, uint64_t ranks) {
    uint64_t departed = 0;
    for (ranks &= ~rank_bit(arena->rank); ranks;) {
        int rank = take_lowest_rank(&ranks);
        if (atomic_load(&arena->blocks[rank].standing) == STANDING_LEFT ||
            !life_goes_on(arena->fd, rank))
            departed |= rank_bit(rank);
    }
    return departed;
}

/* The message is whole before the claim, so a rank that dies here leaves nothing half written. */
void arena_fail(struct arena *arena, ferry_result result) {
    struct rank_block *own = arena_own_block(arena);
    int32_t none = FERRY_OK;
    if (!arena_has_failed(arena) && atomic_compare_exchange_strong(&own->failure, &none, result)) {
        snprintf(own->failure_message, sizeof own->failure_message, "%s", ferry_last_error());
        uint32_t nobody = 0;
        atomic_compare_exchange_strong(&arena->header->first_to_fail, &nobody, arena->rank + 1);
        bell_ring_everyone(arena);
    }
    /* Another of this rank's threads may be between those two steps. */
    while (!arena_has_failed(arena))
        sched_yield();
}

ferry_result arena_fail_here(struct arena *arena, ferry_result result) {
    arena_fail(arena, fail(result, "on rank %d, %s", arena->rank, ferry_last_error()));
    return arena_failure(arena);
}

ferry_result arena_failure(const struct arena *arena) {
    uint32_t first = atomic_load(&arena->header->first_to_fail);
    if (!first)
        return FERRY_OK;
    const struct rank_block *block = &arena->blocks[MIN(first, (uint32_t)arena->size) - 1];
    set_error_message("%.*s", MESSAGE_BYTES - 1, block->failure_message);
    int32_t result = atomic_load(&block->failure);
    return result > FERRY_PENDING && result <= FERRY_ABORTED ? result : FERRY_SYSTEM_ERROR;
}
