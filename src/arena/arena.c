#include "arena/arena.h"

#include "arena/bell.h"
#include "arena/life.h"
#include "base/shared_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Parts that are pinned apart must not share a page, and this is the largest page size in use. */
#define PART_ALIGNMENT (64 * KIB)

struct offsets {
    size_t slot_bytes, dock_bytes, pipe_slot_bytes;
    size_t blocks, slots, docks, letters, pipes, pipe_slots, seals, end;
};

static struct offsets lay_out(const struct spread *spread, struct terms terms) {
    size_t ranks = (size_t)spread->size, seats = (size_t)spread_seats(spread, spread->host);
    size_t slot_bytes = MAX(terms.slot_bytes, round_up(ranks * CACHE_LINE, 4 * KIB));
    size_t pipes = ranks * ranks * PIPE_KIND_COUNT;
    struct offsets at = {slot_bytes, .dock_bytes = plan_dock_bytes(spread, slot_bytes)};
    /* A rank's plain pipes together are about as large as its slots. Smaller ones would save
     * memory, but a card's link loses much of its rate on copies under 2 MiB. */
    at.pipe_slot_bytes = round_up(slot_bytes / 2 / MAX(ranks, 2), PART_ALIGNMENT / PIPE_SLOT_COUNT);
    at.blocks = sizeof(struct arena_header);
    at.slots = round_up(at.blocks + ranks * sizeof(struct rank_block), PART_ALIGNMENT);
    at.docks = round_up(at.slots + seats * SLOT_COUNT * slot_bytes, PART_ALIGNMENT);
    at.letters = round_up(at.docks + SLOT_COUNT * at.dock_bytes, PART_ALIGNMENT);
    at.pipes = at.letters + ranks * LETTER_COUNT * sizeof(struct letter);
    at.pipe_slots = round_up(at.pipes + pipes * sizeof(struct pipe), PART_ALIGNMENT);
    at.seals = at.pipe_slots + pipes * PIPE_SLOT_COUNT * at.pipe_slot_bytes;
    at.end = at.seals + (terms.verifies ? at.seals / CACHE_LINE * sizeof(struct seal) : 0);
    return at;
}

ferry_result arena_create_file(const struct spread *spread, struct terms terms, int *fd) {
    return shared_file_create("ferry-arena", "the arena", lay_out(spread, terms).end, 0, fd);
}

static ferry_result map(struct arena *arena) {
    struct stat status;
    if (fstat(arena->fd, &status) != 0 || (size_t)status.st_size != arena->bytes)
        return fail(FERRY_MISMATCH, "the arena that it was sent has the wrong size");
    return shared_file_map(arena->fd, "the arena", arena->bytes, (void **)&arena->base);
}

static void zero_counters(struct rank_block *block) {
    for (size_t i = 0; i < COUNT_OF(block->counters); i++)
        atomic_store(&block->counters[i].word, counter_word(0));
    for (size_t i = 0; i < COUNT_OF(block->gates); i++)
        atomic_store(&block->gates[i].word, counter_word(0));
}

ferry_result arena_open(struct arena *arena, int fd, int rank, const struct spread *spread,
                        struct terms terms) {
    struct offsets at = lay_out(spread, terms);
    *arena = (struct arena){.rank = rank,
                            .size = spread->size,
                            .fd = fd,
                            .bytes = at.end,
                            .slot_bytes = at.slot_bytes,
                            .dock_bytes = at.dock_bytes,
                            .pipe_slot_bytes = at.pipe_slot_bytes,
                            .spread = *spread};
    TRY(life_begin(fd, rank));
    ferry_result result = map(arena);
    if (result != FERRY_OK) {
        life_end(fd);
        return result;
    }
    arena->header = (struct arena_header *)arena->base;
    arena->blocks = (struct rank_block *)(arena->base + at.blocks);
    arena->slots = arena->base + at.slots;
    arena->docks = arena->base + at.docks;
    arena->letters = (struct letter *)(arena->base + at.letters);
    arena->pipes = (struct pipe *)(arena->base + at.pipes);
    arena->pipe_slots = arena->base + at.pipe_slots;
    arena->seals = terms.verifies ? (struct seal *)(arena->base + at.seals) : NULL;

    for (int each = 0; each < spread->size; each++)
        if (spread_agent(spread, spread->host, each) == rank)
            zero_counters(&arena->blocks[each]);
    struct rank_block *own = arena_own_block(arena);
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

enum standing arena_standing(const struct arena *arena, int rank) {
    return spread_is_here(&arena->spread, rank) ? atomic_load(&arena->blocks[rank].standing)
                                                : atomic_load(&arena->hearsay[rank].standing);
}

bool arena_has_departed(const struct arena *arena, int rank) {
    return arena_standing(arena, rank) == STANDING_LEFT ||
           (spread_is_here(&arena->spread, rank)
                ? !life_goes_on(arena->fd, rank)
                : atomic_load(&arena->hearsay[rank].fate) != FATE_LIVES);
}

const char *arena_departure_word(const struct arena *arena, int rank) {
    if (arena_standing(arena, rank) != STANDING_PRESENT)
        return "left";
    return atomic_load(&arena->hearsay[rank].fate) == FATE_CUT_OFF ? "was cut off" : "ended";
}

void text_add_process(struct text *text, const struct arena *arena, int rank) {
    const struct rank_block *block = &arena->blocks[rank];
    text_add(text, "rank %d (pid %d", job_rank(arena->group, rank), block->pid);
    if (arena->spread.hosts > 1)
        text_add(text, " on %.*s", (int)sizeof block->host, block->host);
    text_add(text, ")");
}
