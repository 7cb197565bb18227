/* Creation, calls and the reports of failures fit on a caller's small stack. */
#include "stress/random_calls.h"

#ifdef __SANITIZE_ADDRESS__
#define STACK_BYTES (256 * KIB) /* the sanitizer pads every frame */
#else
#define STACK_BYTES (64 * KIB)
#endif

struct made {
    int rank;
    ferry_comm *from_env, *from_store, *from_id, *shrunk, *split;
    ferry_unique_id id;
};

static void run_on_small_stack(void *(*run)(void *), void *context) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
    /* A large frame must not step over the guard. */
    CHECK(pthread_attr_setguardsize(&attributes, MIB) == 0);
    CHECK(pthread_create(&thread, &attributes, run, context) == 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

/* ---- Creation ---- */

static void *create_first(void *context) {
    struct made *made = context;
    OK(ferry_comm_create_from_env(&made->from_env, NULL));
    OK(ferry_comm_create(&made->from_store, size, &store, made->rank, NULL));
    if (made->rank == 0)
        OK(ferry_unique_id_create(&made->id, NULL));
    return NULL;
}

static void *create_rest(void *context) {
    struct made *made = context;
    OK(ferry_comm_create_from_id(&made->from_id, size, &made->id, made->rank, NULL));
    OK(ferry_comm_shrink(made->from_env, NULL, 0, &made->shrunk, NULL));
    return NULL;
}

CASE(creation_fits_a_small_stack, HOST_ONLY | NO_COMM) {
    struct made made = {.rank = rank};
    run_on_small_stack(create_first, &made);
    OK(ferry_broadcast(&made.id, &made.id, sizeof made.id, FERRY_UINT8, 0, made.from_env, NULL));
    run_on_small_stack(create_rest, &made);
    ferry_comm *all[] = {made.shrunk, made.from_id, made.from_store, made.from_env};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        expect_members(all[i], all_ranks(size));
        OK(ferry_comm_destroy(all[i]));
    }
}

static void *wait_for_an_absent_rank(void *context) {
    struct made *made = context;
    ferry_config config = {sizeof config, .timeout_ms = 200};
    FAILS(ferry_comm_create(&made->from_store, 2, &store, 0, &config), FERRY_TIMEOUT,
          "waiting for rank 1");
    return NULL;
}

CASE(a_failed_creation_fits_a_small_stack, HOST_ONLY | NO_COMM) {
    if (rank == 0)
        run_on_small_stack(wait_for_an_absent_rank, &(struct made){0});
}

static void *split(void *context) {
    struct made *made = context;
    OK(ferry_comm_split(made->from_env, 0, 0, &made->split, NULL));
    return NULL;
}

/* One rank is late, so that the others also run the watchdog's checks on their small stacks. */
CASE(a_split_fits_a_small_stack, HOST_ONLY) {
    struct made made = {.from_env = comm};
    if (rank == size - 1)
        sleep_for(300 * MILLISECOND);
    run_on_small_stack(split, &made);
    expect_members(made.split, all_ranks(size));
    OK(ferry_comm_destroy(made.split));
}

/* ---- Calls ---- */

enum { BLOCK_WORDS = 500 };

/* Checks and frees the output of an uneven gather. Rank N's block has BLOCK_WORDS - N words. */
static void expect_gathered(struct buffer all, bool is_written) {
    buffer_pull(all);
    for (int peer = 0; peer < size; peer++) {
        size_t count = is_written ? BLOCK_WORDS - (size_t)peer : 0;
        check_pattern(all.host + (size_t)peer * BLOCK_WORDS, count, peer, 0);
        check_poison(all.host + (size_t)peer * BLOCK_WORDS + count, BLOCK_WORDS - count);
    }
    buffer_free(all);
}

/* Every rank scatters and reduces the same block to each peer, cut to that peer's length. */
static void call_uneven_forms(void) {
    size_t *counts = allocate((size_t)size * sizeof *counts), own = BLOCK_WORDS - (size_t)rank;
    const void **sent = allocate((size_t)size * sizeof *sent);
    void **received = allocate((size_t)size * sizeof *received);
    struct buffer in = buffer_with_pattern(BLOCK_WORDS, 0);
    for (int to_all = 0; to_all < 2; to_all++) {
        struct buffer all = buffer_poisoned((size_t)size * BLOCK_WORDS);
        for (int peer = 0; peer < size; peer++) {
            counts[peer] = BLOCK_WORDS - (size_t)peer;
            sent[peer] = in.at;
            received[peer] = all.at + (size_t)peer * BLOCK_WORDS;
        }
        OK(to_all ? ferry_all_gather_v(in.at, received, counts, U32, comm, BLOCKING)
                  : ferry_gather_v(in.at, received, counts, U32, 0, comm, BLOCKING));
        expect_gathered(all, to_all || rank == 0);
    }
    struct buffer scattered = buffer_poisoned(own), reduced = buffer_poisoned(own);
    OK(ferry_scatter_v(sent, scattered.at, counts, U32, size - 1, comm, BLOCKING));
    OK(ferry_reduce_scatter_v(sent, reduced.at, counts, U32, FERRY_SUM, comm, BLOCKING));
    expect_pattern(scattered, size - 1, 0);
    expect_sum(reduced, 0);
    buffer_free(in);
    free(counts);
    free(sent);
    free(received);
}

/* The waiting thread finds both failures, so it writes their reports on its own stack. */
static void fail_twice(void) {
    ferry_comm *mismatched = duplicate_comm(), *abandoned = duplicate_comm();
    uint32_t words[2] = {0};
    FAILS(ferry_all_reduce(words, words, rank ? 1 : 2, U32, FERRY_SUM, mismatched, NULL),
          FERRY_MISMATCH, "all_reduce");
    if (rank == 0)
        FAILS(ferry_barrier(abandoned, FERRY_OPTIONS(.timeout_ms = 100)), FERRY_TIMEOUT,
              "waiting for rank");
    await_failure(abandoned);
    CHECK(ferry_comm_destroy(mismatched) == FERRY_MISMATCH);
    CHECK(ferry_comm_destroy(abandoned) == FERRY_TIMEOUT);
}

/* The thread-local variables of a rank. */
struct rank_context {
    int rank;
    ferry_comm *comm;
    ferry_device *device, *owner;
    void *stream;
};

static void *make_calls(void *argument) {
    const struct rank_context *context = argument;
    rank = context->rank;
    comm = context->comm;
    device = context->device;
    owner = context->owner;
    stream = context->stream;
    struct random_call call = random_call_create(size);
    for (int i = 0; i < 3 * RANDOM_CALL_KINDS; i++) {
        OK(random_call_start_kind(&call, comm, i % RANDOM_CALL_KINDS, (uint64_t)i));
        OK(random_call_finish(&call));
    }
    random_call_free(&call);
    call_uneven_forms();
    if (size > 1)
        fail_twice();
    return NULL;
}

static void make_calls_on_small_stack(void) {
    run_on_small_stack(make_calls, &(struct rank_context){rank, comm, device, owner, stream});
}

CASE(calls_and_failures_fit_a_small_stack, HOST_ONLY) {
    make_calls_on_small_stack();
}

/* This leaves out real drivers, as Ferry has no say in how much stack they need. */
CASE(device_calls_fit_a_small_stack, SIM_ONLY) {
    make_calls_on_small_stack();
}
