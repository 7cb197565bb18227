/* Creating a communicator fits on a caller's small stack, also when it fails. */
#include "suite.h"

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

static void run_on_small_stack(void *(*run)(void *), struct made *made) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
    /* A large frame must not step over the guard. */
    CHECK(pthread_attr_setguardsize(&attributes, MIB) == 0);
    CHECK(pthread_create(&thread, &attributes, run, made) == 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

static void *create_first(void *context) {
    struct made *made = context;
    OK(ferry_comm_create_from_env(&made->from_env, NULL));
    OK(ferry_comm_create(&made->from_store, size, &store, made->rank, NULL));
    if (made->rank == 0)
        OK(ferry_unique_id_create(&made->id));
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
