/* Tries every order of the blocks' moves, and every value that each load may return.
 *
 *   test_kernel_interleavings RANKS BLOCKS WIDTH [--abort] [--fault=NAME] OP...
 *
 * program.h explains the width and the ops, and source.c has the faults. */
#include "block.h"
#include "check.h"
#include "source.h"

#include <inttypes.h>

struct state {
    const struct start *starts[MAX_RANKS];
    struct point *points[THREADS]; /* NULL until a launch has that block */
    struct knowledge known[THREADS];
};

static uint64_t states, ends;

/* ---- States that have been seen ---- */

static bool insert(uint64_t *table, size_t size, uint64_t name) {
    size_t at = name % size;
    while (table[at] && table[at] != name)
        at = (at + 1) % size;
    bool is_new = !table[at];
    table[at] = name;
    return is_new;
}

/* The points' names cover all stores, and so the memory. */
static bool is_new(const struct state *state) {
    static uint64_t *table;
    static size_t size;
    if (2 * states >= size) {
        size_t larger = MAX(4 * size, 1024);
        uint64_t *grown = allocate(larger * sizeof *grown);
        for (size_t at = 0; at < size; at++)
            insert(grown, larger, table[at]);
        free(table);
        table = grown;
        size = larger;
    }
    uint64_t words[sizeof *state / sizeof(uint64_t)], name = 0;
    memcpy(words, state, sizeof words);
    for (size_t at = 0; at < COUNT_OF(words); at++)
        name = scramble(name + words[at]);
    return insert(table, size, name | 1);
}

/* ---- Launches ---- */

static const struct start *intern(const struct start *start) {
    static struct start starts[4096];
    static size_t count;
    size_t bytes =
        start->buffers ? program.launches[start->rank][start->index].words * sizeof(uint64_t) : 0;
    for (struct start *known = starts; known < starts + count; known++)
        if (known->rank == start->rank && known->index == start->index &&
            known->has_failed == start->has_failed &&
            (!start->buffers || memcmp(known->buffers, start->buffers, bytes) == 0) &&
            memcmp(&known->state, &start->state, sizeof start->state) == 0)
            return known;
    CHECK(count < COUNT_OF(starts));
    starts[count] = *start;
    if (start->buffers)
        starts[count].buffers = memcpy(allocate(bytes), start->buffers, bytes);
    return &starts[count++];
}

/* A launch's end is a fence for all of its blocks. A rank passes over ops that it has no part in.
 */
static void begin_launch(struct state *state, struct start *next) {
    const struct launch *launches = program.launches[next->rank];
    int first = next->rank * MAX_BLOCKS;
    while (next->index < program.length && !launches[next->index].blocks)
        next->index++;
    const struct start *start = state->starts[next->rank] = intern(next);
    struct knowledge known = {0};
    for (int thread = first; thread < first + MAX_BLOCKS; thread++) {
        learn_all(&known, &state->known[thread]);
        state->known[thread] = (struct knowledge){0};
    }
    for (int thread = first; thread < first + MAX_BLOCKS; thread++)
        known.epochs[thread] = (uint16_t)(start->index << FENCE_BITS);
    for (int block = 0; start->index < program.length && block < launches[start->index].blocks;
         block++) {
        state->points[first + block] = block_begin(start, block, state->points[first + block]);
        state->known[first + block] = known;
    }
}

/* Each block has worked on a copy of its own, so no two may have changed the same word. */
static void merge(void *merged, const void *before, const void *left, size_t bytes) {
    uint64_t *to = merged;
    const uint64_t *old = before, *changed = left;
    for (size_t at = 0; at < bytes / sizeof *to; at++)
        if (changed[at] != old[at]) {
            CHECK_THAT(to[at] == old[at], "two blocks write word %zu", at);
            to[at] = changed[at];
        }
}

static void merge_buffers(const struct start *start, struct point *const *points,
                          uint64_t *output) {
    const struct launch *launch = &program.launches[start->rank][start->index];
    const uint64_t *before = start->buffers ? start->buffers : launch->before;
    memcpy(output, before, launch->words * sizeof *output);
    for (int block = 0; block < launch->blocks; block++)
        merge(output, before, points[block]->left->buffers, launch->words * sizeof *output);
}

static void check_output(const struct start *start, const uint64_t *output) {
    const struct launch *launch = &program.launches[start->rank][start->index];
    CHECK_THAT(!launch->must_stall, "rank %d ends in spite of a mismatch", start->rank);
    for (size_t at = 0; !launch->goes_on && at < launch->words; at++)
        CHECK_THAT(output[at] == launch->after[at], "wrong output on rank %d, launch %d, word %zu",
                   start->rank, start->index, at);
}

static void end_launch_if_done(struct state *state, int rank) {
    const struct start *start = state->starts[rank];
    struct point *const *points = &state->points[(size_t)rank * MAX_BLOCKS];
    int blocks = program.launches[rank][start->index].blocks;
    for (int block = 0; block < blocks; block++)
        if (!points[block]->left)
            return;
    struct start next = *start;
    for (int block = 0; block < blocks; block++) {
        merge(&next.state, &start->state, &points[block]->left->state, sizeof next.state);
        next.has_failed |= points[block]->is_aborted;
    }
    uint64_t output[BUFFER_WORDS];
    next.buffers = NULL;
    if (!next.has_failed) {
        merge_buffers(start, points, output);
        check_output(start, output);
        next.buffers = program.launches[rank][start->index].goes_on ? output : NULL;
    }
    next.index++;
    begin_launch(state, &next);
}

/* ---- The search ---- */

static void visit(const struct state *state);

static void make_move(const struct state *state, int thread, const struct move *move) {
    size_t first = state->points[thread]->store_count;
    struct state next = *state;
    next.points[thread] = move->to;
    learn_all(&next.known[thread], &move->learnt);
    if (move->to->left)
        end_launch_if_done(&next, thread / MAX_BLOCKS);
    if (!is_new(&next))
        return;
    for (size_t at = first; at < move->to->store_count; at++)
        memory_push(&move->to->stores[at]);
    visit(&next);
    for (size_t at = first; at < move->to->store_count; at++)
        memory_pop(&move->to->stores[at]);
}

/* Only a mismatch may stop the ranks. The host then looks at the stall of a launch's first block.
 */
static void check_standstill(const struct state *state, const struct moves *const *moves) {
    for (int rank = 0; rank < program.ranks; rank++) {
        const struct start *start = state->starts[rank];
        const struct moves *first = moves[(size_t)rank * MAX_BLOCKS];
        if (start->index == program.length)
            continue;
        CHECK_THAT(program.has_mismatch, "deadlock of rank %d in launch %d", rank, start->index);
        if (program.launches[rank][start->index].must_stall)
            CHECK_THAT(first && !first->hides_key_differs, "rank %d hides a mismatch", rank);
    }
    ends++;
}

static void visit(const struct state *state) {
    const struct moves *moves[THREADS] = {0};
    bool all_wait = true;
    states++;
    for (int thread = 0; thread < THREADS; thread++)
        if (state->points[thread] && !state->points[thread]->left) {
            moves[thread] = block_moves(state->points[thread], &state->known[thread]);
            all_wait &= moves[thread]->may_wait;
        }
    if (all_wait)
        check_standstill(state, moves);
    for (int thread = 0; thread < THREADS; thread++)
        for (int index = 0; moves[thread] && index < moves[thread]->count; index++)
            make_move(state, thread, &moves[thread]->list[index]);
}

int main(int count, char **words) {
    CHECK_THAT(count > 4, "see the top of search.c for the arguments");
    program.ranks = (int)strtol(words[1], NULL, 10);
    program.blocks = (int)strtol(words[2], NULL, 10);
    program.width = (int)strtol(words[3], NULL, 10);
    CHECK(program.ranks >= 2 && program.ranks <= MAX_RANKS && program.blocks > 0);
    for (int at = 4; at < count; at++)
        if (strcmp(words[at], "--abort") == 0)
            program.may_abort = true;
        else if (strncmp(words[at], "--fault=", 8) == 0)
            program.fault = words[at] + 8;
        else
            program_add(words[at]);
    if (program.may_abort)
        memory_push(&(struct store){HAS_FAILED_ADDRESS, 1, 0, HOST_EPOCH});
    struct state state = {0};
    for (int rank = 0; rank < program.ranks; rank++)
        begin_launch(&state, &(struct start){rank, .state = program.first_state});
    visit(&state);
    CHECK(ends);
    printf("%" PRIu64 " states, from %" PRIu64 " runs of a block\n", states, block_runs);
    return 0;
}
