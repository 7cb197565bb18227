/* Counters wrap, and the process runs into its limits. */
#include "comm/comm.h"
#include "suite.h"

#include <sys/resource.h>

#define OWN_START (HOST_ONLY | NO_COMM)

static void wind_pair_to(struct pair *pair, uint32_t count) {
    counter *words[] = {&pair->sent, &pair->received, &pair->rts_sent, &pair->rts_received,
                        &pair->cts_sent};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        atomic_store(words[i], count);
}

static void wind_pipeline_to(struct pipeline *pipeline, int64_t count) {
    pipeline->finished = count;
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        pipeline->cursors[stage].first_chunk = count;
}

static void wind_messages_to(struct messages *messages, int64_t count) {
    for (int other = 0; other < size; other++) {
        struct tag_peer *peer = &messages->tags.peers[other];
        peer->rts_sent = peer->cts_received = peer->rts_received = (uint32_t)count;
        for (int i = 0; i < 2 * CHANNEL_KINDS; i++) {
            struct channel_end *end = messages_end(messages, other, i % 2, i / 2);
            end->messages = count;
            wind_pipeline_to(&end->pipeline, count);
            wind_pair_to(end->pipeline.channel.pair, (uint32_t)count);
        }
    }
}

static void wind_block_to(struct arena *arena, int of_rank, int64_t count) {
    struct rank_block *block = &arena->blocks[of_rank];
    for (int name = 0; name < COUNTER_COUNT; name++)
        block->counters[name].word = counter_word(count);
    for (int gate = 0; gate < GATE_COUNT; gate++)
        block->gates[gate].word = counter_word(count);
    for (int64_t call = count - HEADER_COUNT + 1; call <= count; call++)
        arena_header(arena, of_rank, call)->sequence = (uint32_t)call;
}

/* Sets the counters as if the communicator had had that many ops, chunks and messages. */
static void wind_to(int64_t count) {
    struct sched *sched = &comm->sched;
    comm->submitter.collectives = sched->exec.gates_enqueued = count;
    wind_pipeline_to(&sched->collectives, count);
    for (int name = 0; name < COUNTER_COUNT; name++)
        sched->notified[name] = (uint32_t)count;
    const struct topology *topology = &comm->arena.topology;
    for (int each = 0; each < size; each++)
        if (topology_relay(topology, topology->host, each) == rank)
            wind_block_to(&comm->arena, each, count);
    wind_messages_to(&sched->messages, count);
}

CASE(counters_cross_their_wrap, ANYWHERE) {
    ferry_comm *parent = comm;
    for (int bits = 31; bits <= 32; bits++) {
        OK(ferry_comm_split(parent, 0, 0, &comm, NULL));
        wind_to((INT64_C(1) << bits) - 5);
        OK(ferry_barrier(parent, NULL));
        for (int salt = 0; salt < 30; salt++) {
            struct buffer in = buffer_with_pattern(salt % 3 ? 7 : 2 * chunk_words(), salt);
            struct buffer sum = buffer_poisoned(in.count), message = buffer_poisoned(in.count);
            int previous = (rank + size - 1) % size;
            OK(ferry_all_reduce(in.at, sum.at, in.count, U32, FERRY_SUM, comm, BLOCKING));
            OK(ferry_group_start());
            OK(ferry_send(in.at, in.count, U32, (rank + 1) % size, comm, OPTIONS(.tag = salt % 2)));
            OK(ferry_recv(message.at, in.count, U32, previous, comm, OPTIONS(.tag = salt % 2)));
            OK(ferry_group_end(NULL));
            expect_sum(sum, salt);
            expect_pattern(message, previous, salt);
            buffer_free(in);
        }
        OK(ferry_comm_destroy(comm));
    }
    comm = parent;
}

/* Start-up fails on every rank and names the cause. With the limit lifted, it works. */
static void start_under_limit(int resource, rlim_t limit, int culprit, const char *words) {
    struct rlimit before;
    ferry_comm *made;
    int descriptors = count_entries("/proc/self/fd");
    CHECK(getrlimit(resource, &before) == 0);
    CHECK(rank != culprit || setrlimit(resource, &(struct rlimit){limit, before.rlim_max}) == 0);
    OK(ferry_barrier(comm, NULL));
    FAILS(ferry_comm_create_from_env(&made, NULL), FERRY_SYSTEM_ERROR, words);
    CHECK(setrlimit(resource, &before) == 0 && count_entries("/proc/self/fd") == descriptors);
    OK(ferry_barrier(comm, NULL));
    OK(ferry_comm_create_from_env(&made, NULL));
    OK(ferry_barrier(made, NULL));
    OK(ferry_comm_destroy(made));
}

CASE(a_memory_cap_is_named, HOST_ONLY | OWN_PROCESS) {
    char pages[64];
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fgets(pages, sizeof pages, file) && fclose(file) == 0);
    rlim_t in_use = strtoull(pages, NULL, 10) * (rlim_t)getpagesize();
    setenv("FERRY_SLOT_BYTES", "64M", true);
    start_under_limit(RLIMIT_AS, in_use + 256 * MIB, size - 1, "cannot map the arena");
}

CASE(a_file_size_limit_is_named, HOST_ONLY | OWN_PROCESS) {
    setenv("FERRY_SLOT_BYTES", "64M", true);
    start_under_limit(RLIMIT_FSIZE, 64 * MIB, 0, "more than `ulimit -f` allows");
}

CASE(a_descriptor_limit_is_named, HOST_ONLY | OWN_PROCESS | NEEDS_PEERS) {
    int next = dup(STDERR_FILENO);
    close(next);
    start_under_limit(RLIMIT_NOFILE, (rlim_t)next + 1, size - 1, "oo many open files");
}

/* The last rank sets its counter back for a while, as if it had not yet read the ring. */
CASE(a_blocking_call_waits_for_a_free_header, HOST_ONLY | NEEDS_PEERS) {
    ferry_comm *own = duplicate_comm();
    uint32_t input[5], output[5] = {POISON, POISON, POISON, POISON, POISON};
    fill_pattern(input, COUNT_OF(input), rank, 0);
    while (own->submitter.collectives < HEADER_COUNT)
        OK(ferry_barrier(own, NULL));
    counter *checked = &arena_own_block(&own->arena)->counters[COUNTER_CHECKED].word;
    bool holds_up = IS_LAST && !own->net;
    if (holds_up)
        atomic_store(checked, counter_word(0));
    meet_all_ranks();
    if (holds_up) {
        sleep_for(50 * MILLISECOND);
        CHECK(atomic_load(&arena_header(&own->arena, 0, HEADER_COUNT + 1)->sequence) == 1);
        atomic_store(checked, counter_word(HEADER_COUNT));
    }
    OK(ferry_all_reduce(input, output, COUNT_OF(input), U32, FERRY_SUM, own, NULL));
    check_sum(output, COUNT_OF(output), 0);
    OK(ferry_comm_destroy(own));
}
