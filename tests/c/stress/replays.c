/* replays DEVICE RANKS COUNT
 *
 * Each rank makes at least COUNT replays, of graphs of many kinds and sizes, and checks every
 * result. With SUITE_THREADS set, the ranks are threads.
 *
 * The host waits only after a batch, which replays each graph once, in a new order. Every graph has
 * its own part of one input and one output. All the calls are linear, so multiplying the input by a
 * new odd number gives new data, whose results cost one multiplication to check. */
#include "base/text.h"
#include "suite/graphs.h"
#include "suite/job.h"

enum { GRAPHS = 128, SECONDS_A_BATCH = 120 };
/* A ring of messages counts as a kind too. */
enum { RING = COLLECTIVE_KINDS };

static uint64_t wanted_replays;

struct part {
    int kind, root;
    size_t count;  /* of a block */
    size_t offset; /* in both buffers, which have room there for a block of each rank */
    struct graph *graph;
};

/* Most are short, as in decoding. A few are sharded, fenced, and longer than their slots. */
static struct part plan_part(uint64_t number, size_t free_from) {
    static const int kinds[] = {
        KIND_ALL_REDUCE, KIND_ALL_GATHER, KIND_ALL_REDUCE,     KIND_BROADCAST,
        KIND_ALL_REDUCE, KIND_ALL_TO_ALL, KIND_REDUCE_SCATTER, RING};
    uint64_t random = number << 8;
    size_t most = (size_t)1 << (number % 17 ? next_random(&random) % 13 : 17);
    size_t count = 1 + next_random(&random) % most;
    bool is_aligned = next_random(&random) % 4;
    return (struct part){kinds[number % COUNT_OF(kinds)], (int)(number / 8 % (uint64_t)size),
                         round_up(count, is_aligned ? 4 : 1),
                         .offset = round_up(free_from, 4) + !is_aligned};
}

static void capture_part(struct part *part, const uint32_t *in, uint32_t *out) {
    capture_begin(stream);
    if (part->kind == RING)
        pass_around_ring(in, out, part->count);
    else
        OK(call_even((enum kind)part->kind, in, out, part->count, part->root, comm, BLOCKING));
    part->graph = capture_end(stream);
}

static size_t output_words(const struct part *part) {
    bool gathers = part->kind == KIND_ALL_GATHER || part->kind == KIND_ALL_TO_ALL;
    return part->count * (gathers ? (size_t)size : 1);
}

/* Returns a word of the output for a multiplier of 1. */
static uint32_t result_at(const struct part *part, size_t at) {
    bool splits = part->kind == KIND_REDUCE_SCATTER || part->kind == KIND_ALL_TO_ALL;
    size_t position = part->offset + (splits ? (size_t)rank * part->count : 0) + at % part->count;
    uint32_t sum = 0;
    switch (part->kind) {
    case RING:
        return pattern((rank + size - 1) % size, 0, position);
    case KIND_BROADCAST:
        return pattern(part->root, 0, position);
    case KIND_ALL_GATHER:
    case KIND_ALL_TO_ALL:
        return pattern((int)(at / part->count), 0, position);
    default:
        for (int peer = 0; peer < size; peer++)
            sum += pattern(peer, 0, position);
        return sum;
    }
}

struct batch {
    struct part parts[GRAPHS];
    struct buffer in, out;
    uint32_t *first_input, *first_output;
};

static void prepare(struct batch *batch) {
    size_t words = 0;
    for (uint64_t i = 0; i < GRAPHS; i++) {
        batch->parts[i] = plan_part(i, words);
        words = batch->parts[i].offset + (size_t)size * batch->parts[i].count;
    }
    batch->in = buffer_aligned(words);
    batch->out = buffer_aligned(words);
    batch->first_input = allocate(words * sizeof(uint32_t));
    batch->first_output = allocate(words * sizeof(uint32_t));
    fill_pattern(batch->first_input, words, rank, 0);
    for (struct part *part = batch->parts; part < batch->parts + GRAPHS; part++) {
        capture_part(part, batch->in.at + part->offset, batch->out.at + part->offset);
        for (size_t at = 0; at < output_words(part); at++)
            batch->first_output[part->offset + at] = result_at(part, at);
    }
}

static void run_batch(const struct batch *batch, uint64_t number) {
    uint32_t multiplier = (uint32_t)(2 * number + 1) * 0x9e3779b1U;
    for (size_t at = 0; at < batch->in.count; at++)
        batch->in.host[at] = batch->first_input[at] * multiplier;
    buffer_push(batch->in);
    /* An odd stride visits every graph, as their number is a power of 2. */
    for (uint64_t i = 0, stride = scramble(number) | 1; i < GRAPHS; i++)
        graph_launch(batch->parts[(number + i * stride) % GRAPHS].graph, stream);
    buffer_pull(batch->out);
    OK(ferry_comm_error(comm));
    for (const struct part *part = batch->parts; part < batch->parts + GRAPHS; part++)
        for (size_t at = part->offset, end = at + output_words(part); at < end; at++)
            CHECK_THAT(batch->out.host[at] == batch->first_output[at] * multiplier,
                       "rank %d, batch %llu, kind %d, word %zu of blocks of %zu", rank,
                       (unsigned long long)number, part->kind, at - part->offset, part->count);
}

static void replay_many(void) {
    struct batch batch;
    uint64_t batches = divide_up(wanted_replays, GRAPHS);
    prepare(&batch);
    OK(ferry_barrier(comm, NULL));
    int64_t start = clock_now();
    for (uint64_t number = 0; number < batches; number++) {
        alarm(SECONDS_A_BATCH);
        run_batch(&batch, number);
    }
    OK(ferry_barrier(comm, NULL));
    if (rank == 0)
        printf("%llu replays on each of %d ranks were right, in %.1f s\n",
               (unsigned long long)batches * GRAPHS, size, (double)(clock_now() - start) / SECOND);
    for (int i = 0; i < GRAPHS; i++)
        graph_destroy(batch.parts[i].graph);
    buffer_free(batch.in);
    buffer_free(batch.out);
    free(batch.first_input);
    free(batch.first_output);
}

int main(int count, char **arguments) {
    static const struct test_case test = {"replays", replay_many, NEEDS_KERNELS};
    uint64_t ranks;
    CHECK(count == 4 && parse_number(arguments[2], &ranks) &&
          parse_number(arguments[3], &wanted_replays));
    size = (int)ranks;
    ranks_are_threads = getenv("SUITE_THREADS") != NULL;
    return job_run(&(const struct test_case *){&test}, 1, arguments[1], false) ? EXIT_SUCCESS
                                                                               : EXIT_FAILURE;
}
