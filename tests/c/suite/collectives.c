/* Every collective gives the right answer, at sizes around each change of algorithm, both when it
 * is called and when it is replayed. */
#include "base/uncached.h"
#include "comm/comm.h"
#include "graphs.h"
#include "plan/chunk.h"
#include "suite.h"

struct trial {
    enum kind kind;
    int root;
    bool in_place, with_request, uneven;
    size_t count; /* of the longest block */
    bool is_aligned, is_captured;
};

/* A graph's slots alternate, so the third replay meets the first one's data. */
static int rounds_of(bool is_captured) {
    return is_captured ? 3 : 1;
}

static struct buffer poisoned(size_t count, bool is_aligned) {
    return is_aligned ? buffer_aligned(count) : buffer_poisoned(count);
}

static bool gathers(enum kind kind) {
    return kind == KIND_ALL_GATHER || kind == KIND_GATHER || kind == KIND_ALL_TO_ALL;
}

static size_t block_count(const struct trial *trial, int sender, int receiver) {
    int chooser = trial->kind == KIND_ALL_TO_ALL ? sender * 2 + receiver
                  : kind_splits(trial->kind)     ? receiver
                                                 : sender;
    return trial->uneven ? trial->count * (size_t)((chooser + trial->root) % 4) / 3 : trial->count;
}

static ferry_result call_uneven(const struct trial *trial, const uint32_t *send, uint32_t *recv,
                                const ferry_options *options) {
    const void *sends[FERRY_MAX_RANKS];
    void *recvs[FERRY_MAX_RANKS];
    size_t to[FERRY_MAX_RANKS], from[FERRY_MAX_RANKS];
    for (int peer = 0; peer < size; peer++) {
        sends[peer] = send + (size_t)peer * trial->count * kind_splits(trial->kind);
        recvs[peer] = recv + (size_t)peer * trial->count * gathers(trial->kind);
        to[peer] = block_count(trial, rank, peer);
        from[peer] = block_count(trial, peer, rank);
    }
    switch (trial->kind) {
    case KIND_REDUCE_SCATTER:
        return ferry_reduce_scatter_v(sends, recv, to, U32, FERRY_SUM, comm, options);
    case KIND_ALL_GATHER:
        return ferry_all_gather_v(send, recvs, from, U32, comm, options);
    case KIND_GATHER:
        return ferry_gather_v(send, recvs, from, U32, trial->root, comm, options);
    case KIND_SCATTER:
        return ferry_scatter_v(sends, recv, to, U32, trial->root, comm, options);
    default:
        return ferry_all_to_all_v(sends, to, recvs, from, U32, comm, options);
    }
}

static void check_output(const struct trial *trial, const uint32_t *output, int first_salt) {
    bool gets = !kind_ends_at_root(trial->kind) || rank == trial->root;
    int salt = first_salt + (kind_splits(trial->kind) ? rank : 0);
    for (int block = 0; block < (gathers(trial->kind) ? size : 1); block++) {
        int sender = gathers(trial->kind) ? block : trial->root;
        size_t count = gets ? block_count(trial, sender, rank) : 0;
        const uint32_t *words = output + (size_t)block * trial->count;
        if (kind_reduces(trial->kind))
            check_sum(words, count, salt);
        else
            check_pattern(words, count, sender, salt);
        if (!trial->in_place)
            check_poison(words + count, trial->count - count);
    }
}

static void call(const struct trial *trial, const uint32_t *send, uint32_t *recv) {
    ferry_request *request = NULL;
    const ferry_options *options = OPTIONS(.request = trial->with_request ? &request : NULL);
    OK(trial->uneven
           ? call_uneven(trial, send, recv, options)
           : call_even(trial->kind, send, recv, trial->count, trial->root, comm, options));
    if (!request)
        return;
    const struct submitter *submitter = &comm->submitter;
    bool has_switched =
        submitter->path.is_settled && submitter->path.first_kernel <= submitter->collectives;
    bool open_ended =
        trial->uneven && trial->kind == KIND_ALL_TO_ALL && !kernels_are_forced() && !has_switched;
    bool is_stream_ordered = ferry_request_is_stream_ordered(request);
    /* One thread's host-ordered calls also make another's kernels host-ordered for a while. */
    if (ranks_share_queues() && !kernels_are_forced() && !trial->is_captured)
        CHECK(!is_stream_ordered || has_switched);
    else
        CHECK(is_stream_ordered == (trial->is_captured || (in_stream_order() && !open_ended)));
    CHECK(ferry_comm_has_stream_order(comm, options->device) ==
          (in_stream_order() && setting_is("FERRY_VERIFY", "0") && !ranks_share_queues()));
    join(request);
}

static void run_trial(const struct trial *trial) {
    size_t count = trial->count;
    int send_blocks = kind_splits(trial->kind) ? size : 1;
    int recv_blocks = gathers(trial->kind) ? size : 1;
    size_t own_block = trial->in_place ? (size_t)rank * count : 0;
    size_t send_at = send_blocks < recv_blocks ? own_block : 0;
    size_t recv_at = recv_blocks < send_blocks ? own_block : 0;
    struct buffer send = poisoned((size_t)MAX(send_blocks, recv_blocks) * count, trial->is_aligned);
    struct buffer recv =
        trial->in_place ? send : poisoned((size_t)recv_blocks * count, trial->is_aligned);
    struct graph *graph = NULL;
    for (int salt = 0; salt < rounds_of(trial->is_captured) * size; salt += size) {
        for (int block = 0; block < send_blocks; block++)
            fill_pattern(send.host + send_at + (size_t)block * count, count, rank, salt + block);
        buffer_push(send);
        CALL_OR_REPLAY(&graph, trial->is_captured,
                       call(trial, send.at + send_at, recv.at + recv_at));
        buffer_pull(recv);
        check_output(trial, recv.host + recv_at, salt);
        if (trial->in_place)
            continue;
        buffer_pull(send);
        for (int block = 0; block < send_blocks; block++)
            check_pattern(send.host + (size_t)block * count, count, rank, salt + block);
    }
    graph_destroy(graph);
    if (!trial->in_place)
        buffer_free(recv);
    buffer_free(send);
}

static void run_sizes(enum kind kind, bool uneven) {
    size_t cells = slices_in_slot(kind, size);
    size_t chunk = chunk_words() / cells;
    size_t header = round_down(sizeof(((struct header *)0)->data) / cells, 8) / sizeof(uint32_t);
    size_t direct = 16384 / (size_t)size;
    const size_t counts[] = {0,      1,          17,        header,    header + 1,
                             direct, direct + 1, chunk - 1, chunk + 1, 10 * chunk + 3};
    for (size_t i = 0; i < 2 * COUNT_OF(counts); i++)
        run_trial(&(struct trial){kind, (int)(i / 3) % size, i % 2, (i + i / 2) % 2, uneven,
                                  counts[i / 2], .is_aligned = i % 3 != 1});
}

/* These sizes have one tile, several blocks, a sharded all-reduce, and more steps than slots. */
static void replay_sizes(enum kind kind, bool uneven) {
    const size_t counts[] = {0, 1, 17, 3072, 20003, 70000};
    for (size_t i = 0; i < 2 * COUNT_OF(counts); i++)
        run_trial(&(struct trial){kind, (int)(i / 3) % size, i % 2, (i + i / 2) % 2, uneven,
                                  counts[i / 2], i % 3 != 1, .is_captured = true});
}

#define EVEN_CASE(name, kind)                                                                      \
    CASE(name, ANYWHERE) {                                                                         \
        run_sizes(kind, false);                                                                    \
    }                                                                                              \
    CASE(replayed_##name, NEEDS_KERNELS) {                                                         \
        replay_sizes(kind, false);                                                                 \
    }

EVEN_CASE(all_reduce, KIND_ALL_REDUCE)
EVEN_CASE(reduce, KIND_REDUCE)
EVEN_CASE(reduce_scatter, KIND_REDUCE_SCATTER)
EVEN_CASE(broadcast, KIND_BROADCAST)
EVEN_CASE(all_gather, KIND_ALL_GATHER)
EVEN_CASE(gather, KIND_GATHER)
EVEN_CASE(scatter, KIND_SCATTER)
EVEN_CASE(all_to_all, KIND_ALL_TO_ALL)

static const enum kind uneven_kinds[] = {KIND_ALL_GATHER, KIND_REDUCE_SCATTER, KIND_GATHER,
                                         KIND_SCATTER, KIND_ALL_TO_ALL};

CASE(uneven_forms, ANYWHERE) {
    for (size_t i = 0; i < COUNT_OF(uneven_kinds); i++)
        run_sizes(uneven_kinds[i], true);
}

CASE(replayed_uneven_forms, NEEDS_KERNELS) {
    for (size_t i = 0; i < COUNT_OF(uneven_kinds); i++)
        replay_sizes(uneven_kinds[i], true);
}

CASE(outputs_too_large_for_the_cache, HOST_ONLY) {
    size_t count = MIN_UNCACHED_BYTES / sizeof(uint32_t) + 5;
    run_trial(&(struct trial){KIND_ALL_REDUCE, .count = count});
    run_trial(&(struct trial){KIND_BROADCAST, .count = count});
    struct buffer out = buffer_with_pattern(count, 0), in = buffer_poisoned(count);
    int previous = (rank + size - 1) % size;
    OK(ferry_group_start());
    OK(ferry_send(out.at, count, U32, (rank + 1) % size, comm, NULL));
    OK(ferry_recv(in.at, count, U32, previous, comm, NULL));
    OK(ferry_group_end(NULL));
    expect_pattern(in, previous, 0);
    buffer_free(out);
}

/* A rank's own block lands where another block is still to be read, so it cannot be copied whole.
 */
static void change_places(bool is_captured) {
    struct graph *graph = NULL;
    size_t count = 3 * chunk_words() + 1, counts[FERRY_MAX_RANKS];
    struct buffer buffer = buffer_poisoned((size_t)size * count);
    const void *sends[FERRY_MAX_RANKS];
    void *recvs[FERRY_MAX_RANKS];
    for (int peer = 0; peer < size; peer++) {
        fill_pattern(buffer.host + (size_t)peer * count, count, rank, peer);
        sends[peer] = buffer.at + (size_t)peer * count;
        recvs[peer] = buffer.at + (size_t)((peer + 1) % size) * count;
        counts[peer] = count;
    }
    buffer_push(buffer);
    CALL_OR_REPLAY(&graph, is_captured,
                   OK(ferry_all_to_all_v(sends, counts, recvs, counts, U32, comm, BLOCKING)));
    buffer_pull(buffer);
    for (int peer = 0; peer < size; peer++)
        check_pattern(buffer.host + (size_t)((peer + 1) % size) * count, count, peer, rank);
    graph_destroy(graph);
    buffer_free(buffer);
}

CASE(blocks_may_change_places_in_one_buffer, ANYWHERE) {
    change_places(false);
}

CASE(replayed_blocks_may_change_places_in_one_buffer, NEEDS_KERNELS) {
    change_places(true);
}

/* Gathers blocks of random lengths to random places in one buffer, or in place to its start. */
static void gather_overlapping(uint64_t seed, size_t longest, bool in_place, bool is_captured) {
    struct graph *graph = NULL;
    size_t counts[FERRY_MAX_RANKS] = {0};
    void *recvs[FERRY_MAX_RANKS];
    struct buffer out = buffer_poisoned(2 * longest);
    uint32_t *expected = allocate(out.count * sizeof *expected);
    bool may_be_cut = !comm->arena.checksums;
    for (int peer = 0; peer < size; peer++)
        counts[peer] = may_be_cut ? next_random(&seed) % (longest + 1) : longest;
    struct buffer in = in_place ? out : buffer_with_pattern(counts[rank], 0);
    fill_pattern(out.host, in_place ? counts[rank] : 0, rank, 0);
    buffer_push(out);
    memcpy(expected, out.host, out.count * sizeof *expected);
    seed += 1000 * (uint64_t)rank;
    for (int peer = 0; peer < size; peer++) {
        size_t start = in_place || !may_be_cut ? 0 : next_random(&seed) % longest;
        recvs[peer] = out.at + start;
        fill_pattern(expected + start, counts[peer], peer, 0);
    }
    CALL_OR_REPLAY(&graph, is_captured,
                   OK(ferry_all_gather_v(in.at, recvs, counts, U32, comm, BLOCKING)));
    buffer_pull(out);
    graph_destroy(graph);
    CHECK(memcmp(out.host, expected, out.count * sizeof *expected) == 0);
    if (!in_place)
        buffer_free(in);
    buffer_free(out);
    free(expected);
}

static void gather_all_overlaps(bool is_captured) {
    for (uint64_t trial = 0; trial < 16; trial++)
        gather_overlapping(trial * 100, trial % 4 ? 9 * trial : 3 * chunk_words(), trial % 3 == 0,
                           is_captured);
}

CASE(replayed_outputs_that_overlap_keep_the_highest_ranks_data, NEEDS_KERNELS) {
    gather_all_overlaps(true);
}

CASE(outputs_that_overlap_keep_the_highest_ranks_data, ANYWHERE) {
    gather_all_overlaps(false);
    if (size > 1 && comm->arena.checksums) {
        uint32_t in[2] = {0}, out[3];
        FAILS(ferry_all_gather_v(in, (void *[FERRY_MAX_RANKS]){out, out + 1},
                                 (size_t[FERRY_MAX_RANKS]){2, 2}, U32, comm, NULL),
              FERRY_UNSUPPORTED, "FERRY_VERIFY cannot check");
    }
}
