/* Which message each receive takes, when thousands are posted or their kinds are mixed at random.
 */
#include "suite.h"

/* ---- Thousands of receives ---- */

enum { MANY = 2000, WORDS = 3, ALL_WORDS = MANY * WORDS };

/* Receive i lands `stride` words after the one before it. Tagged messages are sent last to first.
 */
static void receive_many(size_t stride, bool is_tagged) {
    struct buffer out = buffer_with_pattern(ALL_WORDS, (int)stride);
    struct buffer in = buffer_poisoned(ALL_WORDS), expected = buffer_poisoned(ALL_WORDS);
    ferry_request *receives;
    OK(ferry_group_start());
    for (size_t i = 0; i < MANY; i++) {
        OK(ferry_recv(in.at + i * stride, WORDS, U32, PREVIOUS, comm,
                      OPTIONS(.tag = is_tagged ? (int)i + 1 : 0)));
        for (size_t word = 0; word < WORDS; word++)
            expected.host[i * stride + word] = pattern(PREVIOUS, (int)stride, i * WORDS + word);
    }
    OK(ferry_group_end(&receives));
    OK(ferry_group_start());
    for (size_t turn = 0; turn < MANY; turn++) {
        size_t i = is_tagged ? MANY - 1 - turn : turn;
        OK(ferry_send(out.at + i * WORDS, WORDS, U32, NEXT, comm,
                      OPTIONS(.tag = is_tagged ? (int)i + 1 : 0)));
    }
    OK(ferry_group_end(NULL));
    join(receives);
    buffer_pull(in);
    CHECK_THAT(memcmp(in.host, expected.host, ALL_WORDS * sizeof *in.host) == 0, "stride %zu",
               stride);
    buffer_free(out);
    buffer_free(in);
    buffer_free(expected);
}

CASE(thousands_of_receives_are_right, HOST_ONLY) {
    receive_many(WORDS, false);
    receive_many(WORDS, true);
}

CASE(thousands_of_receives_may_share_their_memory, HOST_ONLY) {
    for (size_t stride = 0; stride < 2; stride++) {
        receive_many(stride, false);
        receive_many(stride, true);
    }
}

CASE(thousands_of_receives_from_any_rank_are_right, HOST_ONLY) {
    size_t each = MANY / (size_t)size, total = rank == 0 ? each * (size_t)size : 0;
    int *sources = allocate(total * sizeof *sources);
    for (int tag = 0; tag < 2; tag++) {
        struct buffer out = buffer_with_pattern(each, tag), in = buffer_poisoned(total);
        OK(ferry_group_start());
        for (size_t i = 0; i < total; i++) {
            sources[i] = -1;
            OK(ferry_recv(in.at + i, 1, U32, FERRY_ANY_RANK, comm,
                          OPTIONS(.tag = tag, .source = &sources[i])));
        }
        for (size_t i = 0; i < each; i++)
            OK(ferry_send(out.at + i, 1, U32, 0, comm, OPTIONS(.tag = tag)));
        OK(ferry_group_end(NULL));
        size_t seen[FERRY_MAX_RANKS] = {0};
        for (size_t i = 0; i < total; i++) {
            CHECK(sources[i] >= 0 && sources[i] < size && seen[sources[i]] < each);
            CHECK(in.host[i] == pattern(sources[i], tag, seen[sources[i]]++));
        }
        buffer_free(out);
        buffer_free(in);
    }
    free(sources);
}

/* ---- Random mixtures ---- */

enum { MESSAGES = 150, TAGS = 5, LONGEST = 24, SHARED_WORDS = 200 };
enum { MEMORY_WORDS = SHARED_WORDS + (MESSAGES + 1) * LONGEST };

/* All ranks draw the same messages. A message's index is its salt, and gives its place in the order
 * of its sender's sends. */
struct round {
    int single_sender_tags; /* a bit for each tag of which a rank has only one sender */
    struct {
        int sender, receiver, tag;
        bool is_taken;
    } messages[MESSAGES];
    int receive_count;
    struct receive {
        int peer, tag, source;
        size_t offset;
    } receives[MESSAGES];
};

/* A receive from any rank must fit whichever message it takes, so the tag decides the length. */
static size_t words_of(int tag) {
    static const size_t words[TAGS] = {9, LONGEST, 1, 0, 14};
    return words[tag];
}

static int below(uint64_t *random, int limit) {
    return (int)(next_random(random) % (uint64_t)limit);
}

static void draw_messages(struct round *round, uint64_t random) {
    round->single_sender_tags = below(&random, 1 << TAGS);
    for (int i = 0; i < MESSAGES; i++) {
        int receiver = below(&random, size), sender = below(&random, size);
        int tag = below(&random, 3) ? below(&random, TAGS) : 0;
        round->messages[i].sender =
            round->single_sender_tags >> tag & 1 ? (receiver + tag + 1) % size : sender;
        round->messages[i].receiver = receiver;
        round->messages[i].tag = tag;
    }
}

/* Draws this rank's receives in random order, with half of them in memory that they share. */
static void draw_receives(struct round *round, uint64_t *random) {
    for (int i = 0; i < MESSAGES; i++) {
        if (round->messages[i].receiver != rank)
            continue;
        int offset =
            below(random, 2) ? below(random, SHARED_WORDS) : SHARED_WORDS + (i + 1) * LONGEST;
        int place = below(random, round->receive_count + 1);
        round->receives[round->receive_count++] = round->receives[place];
        round->receives[place] =
            (struct receive){round->messages[i].sender, round->messages[i].tag, -1, (size_t)offset};
    }
}

/* A receive from any rank must not take a message that a later, named receive needs. So it either
 * has a single possible sender, or comes after all the named receives of its tag. */
static void leave_some_senders_open(struct round *round, uint64_t *random) {
    bool is_named_later[TAGS] = {false};
    for (int i = round->receive_count - 1; i >= 0; i--) {
        struct receive *receive = &round->receives[i];
        bool may_be_open =
            round->single_sender_tags >> receive->tag & 1 || !is_named_later[receive->tag];
        if (may_be_open && below(random, 4))
            receive->peer = FERRY_ANY_RANK;
        else
            is_named_later[receive->tag] = true;
    }
}

/* Posts sends and receives in a random interleaving, with pauses so that either may come first. */
static void exchange(struct round *round, uint32_t *memory, uint64_t *random) {
    uint32_t sent[MESSAGES][LONGEST];
    ferry_request *requests[2 * MESSAGES];
    int posted = 0;
    for (int send = 0, recv = 0; send < MESSAGES || recv < round->receive_count;) {
        if (below(random, 64) == 0)
            sleep_for(300 * MICROSECOND);
        if (recv < round->receive_count && (send == MESSAGES || below(random, size + 1) == 0)) {
            struct receive *receive = &round->receives[recv++];
            OK(ferry_recv(memory + receive->offset, words_of(receive->tag), U32, receive->peer,
                          comm,
                          OPTIONS(.tag = receive->tag, .source = &receive->source,
                                  .request = &requests[posted++])));
            continue;
        }
        int i = send++, tag = round->messages[i].tag;
        if (round->messages[i].sender != rank)
            continue;
        fill_pattern(sent[i], LONGEST, rank, i);
        OK(ferry_send(sent[i], words_of(tag), U32, round->messages[i].receiver, comm,
                      OPTIONS(.tag = tag, .request = &requests[posted++])));
    }
    while (posted)
        join(requests[--posted]);
}

/* Replays the receives in posting order. Each takes its source's oldest message with its tag. */
static void replay(struct round *round, uint32_t *memory) {
    for (int i = 0; i < round->receive_count; i++) {
        const struct receive *receive = &round->receives[i];
        CHECK(receive->peer == FERRY_ANY_RANK || receive->source == receive->peer);
        int taken = 0;
        while (round->messages[taken].is_taken || round->messages[taken].receiver != rank ||
               round->messages[taken].sender != receive->source ||
               round->messages[taken].tag != receive->tag)
            CHECK_THAT(++taken < MESSAGES, "rank %d sent no such message", receive->source);
        round->messages[taken].is_taken = true;
        fill_pattern(memory + receive->offset, words_of(receive->tag), receive->source, taken);
    }
}

CASE(random_receives_take_the_right_messages, HOST_ONLY) {
    for (uint64_t seed = 0; seed < 30; seed++) {
        struct round round = {0};
        struct buffer memory = buffer_poisoned(MEMORY_WORDS),
                      expected = buffer_poisoned(MEMORY_WORDS);
        uint64_t random = seed << 32 | (uint64_t)(rank + 1) << 20;
        draw_messages(&round, seed << 32);
        draw_receives(&round, &random);
        leave_some_senders_open(&round, &random);
        exchange(&round, memory.at, &random);
        replay(&round, expected.host);
        buffer_pull(memory);
        CHECK_THAT(memcmp(memory.host, expected.host, MEMORY_WORDS * sizeof *memory.host) == 0,
                   "rank %d, seed %llu", rank, (unsigned long long)seed);
        buffer_free(memory);
        buffer_free(expected);
        OK(ferry_barrier(comm,
                         NULL)); /* keeps the next round's messages from this one's receives */
    }
}
