/* Enqueuing blocks while a device's ring is full. These cases would hang, or mix chunks up, if
 * chunks were enqueued in a wrong order. */
#include "sim/device.h"
#include "suite.h"
#include "twins.h"

#define NAMING(card) (&(ferry_config){sizeof(ferry_config), .device = (card)})

/* ---- One thread drives several ranks ---- */

/* A long call has at least six commands a chunk, and so fills the ring of 32 several times. */
enum { RANKS = 3, COMMS = 2, MAX_SUMS = 2, LONG_CHUNKS = 20 };

struct driven_rank {
    ferry_device *device;
    void *stream;
    ferry_comm *comms[COMMS];
    struct buffer inputs[MAX_SUMS], outputs[MAX_SUMS];
};

/* The suite's helpers work on the thread's current rank, device and stream. */
static struct driven_rank *act_as(struct driven_rank *ranks, int number) {
    rank = number;
    device = owner = ranks[number].device;
    stream = ranks[number].stream;
    return &ranks[number];
}

static void create_comms(struct driven_rank *ranks, int which) {
    ferry_unique_id id;
    OK(ferry_unique_id_create(&id, NULL));
    OK(ferry_group_start());
    for (int i = 0; i < RANKS; i++)
        OK(ferry_comm_create_from_id(&ranks[i].comms[which], RANKS, &id, i,
                                     NAMING(ranks[i].device)));
    OK(ferry_group_end(NULL));
}

static void open_rank(struct driven_rank *ranks, int number, const size_t counts[MAX_SUMS]) {
    ranks[number].device = sim_device_create(true, (uint64_t)number);
    OK(DEVICE_CALL(ranks[number].device, queue_create, &ranks[number].stream));
    struct driven_rank *own = act_as(ranks, number);
    for (int sum = 0; sum < MAX_SUMS; sum++) {
        own->inputs[sum] = buffer_with_pattern(counts[sum], sum);
        own->outputs[sum] = buffer_poisoned(counts[sum]);
    }
}

static void check_and_close_rank(struct driven_rank *own) {
    for (int sum = 0; sum < MAX_SUMS; sum++) {
        struct buffer output = own->outputs[sum];
        buffer_pull(output);
        for (size_t at = 0; at < output.count; at++) {
            uint32_t expected = 0;
            for (int peer = 0; peer < RANKS; peer++)
                expected += pattern(peer, sum, at);
            CHECK_THAT(output.host[at] == expected, "rank %d, sum %d, word %zu", rank, sum, at);
        }
        buffer_free(output);
        buffer_free(own->inputs[sum]);
    }
    for (int which = 0; which < COMMS; which++)
        OK(ferry_comm_destroy(own->comms[which]));
    DEVICE_OP(device, queue_destroy, stream);
    ferry_device_release(device);
}

/* Rank 0 of the suite makes the two sums of those lengths on every driven rank, as `post` orders
 * them. Each driven rank has a device of its own with one ring. */
static void drive(void (*post)(struct driven_rank *ranks), size_t first, size_t second) {
    if (rank != 0)
        return;
    struct driven_rank ranks[RANKS] = {0};
    ferry_device *suite_device = device, *suite_owner = owner;
    void *suite_stream = stream;
    for (int i = 0; i < RANKS; i++)
        open_rank(ranks, i, (size_t[]){first, second});
    for (int which = 0; which < COMMS; which++)
        create_comms(ranks, which);
    post(ranks);
    for (int i = 0; i < RANKS; i++)
        check_and_close_rank(act_as(ranks, i));
    rank = 0;
    device = suite_device;
    owner = suite_owner;
    stream = suite_stream;
}

static void post_sum(struct driven_rank *ranks, int number, int sum, int which_comm) {
    struct driven_rank *own = act_as(ranks, number);
    OK(ferry_all_reduce(own->inputs[sum].at, own->outputs[sum].at, own->inputs[sum].count, U32,
                        FERRY_SUM, own->comms[which_comm], BLOCKING));
}

static void post_rank_by_rank(struct driven_rank *ranks) {
    OK(ferry_group_start());
    for (int i = 0; i < RANKS * MAX_SUMS; i++)
        post_sum(ranks, i / MAX_SUMS, i % MAX_SUMS, 0);
    OK(ferry_group_end(NULL));
}

static void post_on_two_comms(struct driven_rank *ranks) {
    OK(ferry_group_start());
    for (int i = 0; i < RANKS * MAX_SUMS; i++)
        post_sum(ranks, i / MAX_SUMS, i % MAX_SUMS, i % MAX_SUMS);
    OK(ferry_group_end(NULL));
}

/* Rank 1's first sum is short enough to wait in its ring. The group then begins with its second. */
static void post_with_a_rank_ahead(struct driven_rank *ranks) {
    ferry_request *early;
    OK(ferry_group_start());
    post_sum(ranks, 1, 0, 0);
    OK(ferry_group_end(&early));
    CHECK(ferry_request_is_stream_ordered(early) == in_stream_order());
    OK(ferry_group_start());
    post_sum(ranks, 1, 1, 0);
    for (int i = 0; i < RANKS * MAX_SUMS; i++)
        if (i / MAX_SUMS != 1)
            post_sum(ranks, i / MAX_SUMS, i % MAX_SUMS, 0);
    OK(ferry_group_end(NULL));
    act_as(ranks, 1);
    join(early);
}

CASE(one_thread_drives_several_ranks, SIM_ONLY | ONE_HOST) {
    drive(post_rank_by_rank, LONG_CHUNKS * chunk_words() + 5, LONG_CHUNKS * chunk_words() / 2);
}

CASE(one_thread_drives_several_ranks_of_two_communicators, SIM_ONLY | ONE_HOST) {
    drive(post_on_two_comms, LONG_CHUNKS * chunk_words() + 5, LONG_CHUNKS * chunk_words() / 2);
}

CASE(one_thread_drives_several_ranks_with_one_a_call_ahead, SIM_ONLY | ONE_HOST) {
    drive(post_with_a_rank_ahead, 100, LONG_CHUNKS * chunk_words());
}

/* ---- Threads that share a card ---- */

struct thread_rank {
    int number;
    ferry_device *card;
    ferry_comm *comm;
};

static void *sum_on_shared_card(void *context) {
    const struct thread_rank *own = context;
    rank = own->number;
    comm = own->comm;
    device = owner = own->card;
    OK(DEVICE_CALL(device, queue_create, &stream));
    struct buffer sums[] = {buffer_with_pattern(LONG_CHUNKS * chunk_words(), 0),
                            buffer_with_pattern(100, 1)};
    sleep_for(rank == 1 ? 50 * MILLISECOND : 0);
    for (int i = 0; i < MAX_SUMS; i++)
        OK(ferry_all_reduce(sums[i].at, sums[i].at, sums[i].count, U32, FERRY_SUM, comm,
                            OPTIONS(.timeout_ms = 10000)));
    for (int i = 0; i < MAX_SUMS; i++)
        expect_sum(sums[i], i);
    DEVICE_OP(device, queue_destroy, stream);
    twins_release();
    return NULL;
}

/* The card has one ring, where an early rank's gates would stand ahead of a late one's copies. The
 * first `naming` ranks say at start-up which card they have. */
static void share_card(int naming) {
    struct thread_rank ranks[FERRY_MAX_HOST_RANKS];
    pthread_t threads[FERRY_MAX_HOST_RANKS];
    ferry_device *card = sim_device_create(true, 0);
    ferry_unique_id id;
    OK(ferry_unique_id_create(&id, NULL));
    OK(ferry_group_start());
    for (int i = 0; i < size; i++) {
        ranks[i] = (struct thread_rank){i, .card = card};
        OK(ferry_comm_create_from_id(&ranks[i].comm, size, &id, i,
                                     NAMING(i < naming ? card : NULL)));
    }
    OK(ferry_group_end(NULL));
    for (int i = 0; i < size; i++)
        CHECK(pthread_create(&threads[i], NULL, sum_on_shared_card, &ranks[i]) == 0);
    for (int i = 0; i < size; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < size; i++) {
        CHECK(!ferry_comm_has_stream_order(ranks[i].comm, card));
        OK(ferry_comm_destroy(ranks[i].comm));
    }
    ferry_device_release(card);
}

CASE(ranks_that_share_a_process_and_a_card, SIM_ONLY | ONE_HOST | OWN_PROCESS | NEEDS_PEERS) {
    if (rank != 0)
        return;
    setenv("FERRY_PATH", "copy", true);
    share_card(0);
    share_card(1);
    share_card(size);
}

/* ---- A call that waits for its turn ---- */

/* Enqueuing the long call blocks until the late rank comes. That must not use up the short call's
 * timeout. */
CASE(a_calls_deadline_runs_from_its_turn_in_the_group,
     COPY_PATH | SIM_ONLY | NEEDS_PEERS | OWN_QUEUES) {
    ferry_comm *alone;
    OK(ferry_comm_split(comm, rank, 0, &alone, NULL));
    struct buffer sum = buffer_with_pattern(chunk_words() * LONG_CHUNKS * 2, 0);
    struct buffer in = buffer_with_pattern(100, 1), out = buffer_poisoned(100);
    finish_stream();
    OK(ferry_barrier(comm, NULL));
    sleep_for(rank == 1 ? 2500 * MILLISECOND : 0);
    OK(ferry_group_start());
    OK(ferry_all_reduce(sum.at, sum.at, sum.count, U32, FERRY_SUM, comm, BLOCKING));
    OK(ferry_all_gather(in.at, out.at, 100, U32, alone, OPTIONS(.timeout_ms = 2000)));
    OK(ferry_group_end(NULL));
    expect_sum(sum, 0);
    expect_pattern(out, rank, 1);
    OK(ferry_comm_destroy(alone));
    buffer_free(in);
}

/* ---- Two threads drive one rank ---- */

enum { ROUNDS = 3 };

struct issuer {
    ferry_comm *comm;
    ferry_options options;
    pthread_barrier_t *round;
    const struct buffer *inputs;
    struct buffer outputs[ROUNDS];
};

static void *issue_sums(void *context) {
    struct issuer *issuer = context;
    for (int i = 0; i < ROUNDS; i++) {
        pthread_barrier_wait(issuer->round);
        OK(ferry_all_reduce(issuer->inputs[i].at, issuer->outputs[i].at, issuer->inputs[i].count,
                            U32, FERRY_SUM, issuer->comm, &issuer->options));
    }
    return NULL;
}

/* The threads' order differs from rank to rank, so in each round both sum the same input. */
CASE(two_threads_issue_on_one_device, DEVICE_ONLY) {
    struct buffer inputs[ROUNDS];
    struct issuer issuers[2];
    pthread_t threads[2];
    pthread_barrier_t round;
    CHECK(pthread_barrier_init(&round, NULL, 2) == 0);
    for (int i = 0; i < ROUNDS; i++)
        inputs[i] = buffer_with_pattern(6 * chunk_words() + 3, i);
    for (int which = 0; which < 2; which++) {
        issuers[which] = (struct issuer){comm, *BLOCKING, &round, .inputs = inputs};
        OK(DEVICE_CALL(owner, queue_create, &issuers[which].options.stream));
        for (int i = 0; i < ROUNDS; i++)
            issuers[which].outputs[i] = buffer_poisoned(inputs[i].count);
    }
    sleep_for(rank == 1 ? 20 * MILLISECOND : 0); /* so that the other ranks' rings fill up */
    for (int which = 0; which < 2; which++)
        CHECK(pthread_create(&threads[which], NULL, issue_sums, &issuers[which]) == 0);
    for (int which = 0; which < 2; which++)
        pthread_join(threads[which], NULL);
    for (int which = 0; which < 2; which++) {
        OK(device_drain(owner, issuers[which].options.stream, 100 * SECOND));
        DEVICE_OP(owner, queue_destroy, issuers[which].options.stream);
        for (int i = 0; i < ROUNDS; i++)
            expect_sum(issuers[which].outputs[i], i);
    }
    for (int i = 0; i < ROUNDS; i++)
        buffer_free(inputs[i]);
    pthread_barrier_destroy(&round);
}
