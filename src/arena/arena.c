#include "arena/arena.h"

#include "arena/bell.h"
#include "arena/life.h"
#include "base/ranks.h"
#include "base/shared_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Parts that are pinned apart must not share a page, and this is the largest page size in use. */
#define PART_ALIGNMENT (64 * KIB)

struct offsets {
    size_t pipe_slot_bytes;
    size_t blocks, slots, letters, pipes, pipe_slots, seals, end;
};

static struct offsets lay_out(int size, struct terms terms) {
    size_t ranks = (size_t)size, slot_bytes = terms.slot_bytes;
    size_t pipes = ranks * ranks * PIPE_KIND_COUNT;
    struct offsets at;
    /* A rank's plain pipes together are about as large as its slots. */
    at.pipe_slot_bytes = round_up(slot_bytes / 2 / MAX(ranks, 4), PART_ALIGNMENT / PIPE_SLOT_COUNT);
    at.blocks = sizeof(struct arena_header);
    at.slots = round_up(at.blocks + ranks * sizeof(struct rank_block), PART_ALIGNMENT);
    at.letters = round_up(at.slots + ranks * SLOT_COUNT * slot_bytes, PART_ALIGNMENT);
    at.pipes = at.letters + ranks * LETTER_COUNT * sizeof(struct letter);
    at.pipe_slots = round_up(at.pipes + pipes * sizeof(struct pipe), PART_ALIGNMENT);
    at.seals = at.pipe_slots + pipes * PIPE_SLOT_COUNT * at.pipe_slot_bytes;
    at.end = at.seals + (terms.verifies ? at.seals / CACHE_LINE * sizeof(struct seal) : 0);
    return at;
}

ferry_result arena_create_file(int size, struct terms terms, int *fd) {
    return shared_file_create("ferry-arena", "the arena", lay_out(size, terms).end, 0, fd);
}

static ferry_result map(struct arena *arena) {
    struct stat status;
    if (fstat(arena->fd, &status) != 0 || (size_t)status.st_size != arena->bytes)
        return fail(FERRY_MISMATCH, "the arena that rank 0 sent has the wrong size");
    return shared_file_map(arena->fd, "the arena", arena->bytes, (void **)&arena->base);
}

ferry_result arena_open(struct arena *arena, int fd, int rank, int size, struct terms terms) {
    struct offsets at = lay_out(size, terms);
    *arena = (struct arena){.rank = rank,
                            .size = size,
                            .fd = fd,
                            .bytes = at.end,
                            .slot_bytes = terms.slot_bytes,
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
    arena->seals = terms.verifies ? (struct seal *)(arena->base + at.seals) : NULL;

    struct rank_block *own = arena_own_block(arena);
    for (size_t i = 0; i < COUNT_OF(own->counters); i++)
        atomic_store(&own->counters[i].word, counter_word(0));
    for (size_t i = 0; i < COUNT_OF(own->gates); i++)
        atomic_store(&own->gates[i].word, counter_word(0));
    own->pid = getpid();
    cores_survey("", &own->cores);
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

/* What it reads is not used, so a race is harmless. */
__attribute__((no_sanitize("thread"))) static void touch_pages(const void *part, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 4 * KIB)
        (void)((const volatile char *)part)[at];
}

void arena_populate(const struct arena *arena, void *part, size_t bytes,
                    const struct numa_home *home) {
    /* Only where the machine's settings allow them for shared memory. */
    madvise(part, bytes, MADV_HUGEPAGE);
    bool prefers = numa_prefer(home);
    /* Before a peer gets to them. */
    if (part == arena->base)
        touch_pages(arena_slots(arena, arena->rank), SLOT_COUNT * arena->slot_bytes);
    touch_pages(part, bytes);
    if (prefers)
        numa_end_preference();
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

uint64_t arena_with_standing(const struct arena *arena, uint64_t ranks, enum standing standing) {
    uint64_t found = 0;
    for (ranks &= ~rank_bit(arena->rank); ranks;) {
        int rank = take_lowest_rank(&ranks);
        found |= atomic_load(&arena->blocks[rank].standing) == standing ? rank_bit(rank) : 0;
    }
    return found;
}
