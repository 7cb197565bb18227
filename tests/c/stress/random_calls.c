#include "random_calls.h"

enum { SIZE_BITS = 14 };

struct random_call random_call_create(int most_ranks) {
    size_t words = ((size_t)most_ranks << SIZE_BITS) + 1;
    return (struct random_call){buffer_poisoned(words), buffer_poisoned(words), .comm = NULL};
}

void random_call_free(struct random_call *call) {
    buffer_free(call->in);
    buffer_free(call->out);
}

static void transfer(struct buffer buffer, size_t words, ferry_direction direction) {
    if (!device || !words)
        return;
    bool down = direction == FERRY_TO_DEVICE;
    OK(DEVICE_CALL(owner, copy, stream, down ? buffer.at : buffer.host,
                   down ? buffer.host : buffer.at, words * sizeof(uint32_t), direction));
}

static bool sends_blocks(int kind) {
    return kind == UNEVEN_ALL_TO_ALL || kind_splits(kind);
}

static bool receives_blocks(int kind) {
    return kind == KIND_ALL_GATHER || kind == KIND_GATHER || kind == KIND_ALL_TO_ALL ||
           kind == UNEVEN_ALL_TO_ALL;
}

/* Returns the output's length plus one word, which must stay poisoned. */
static size_t output_words(const struct random_call *call) {
    return call->count * (size_t)(receives_blocks(call->kind) ? ferry_comm_size(call->comm) : 1) +
           1;
}

static size_t uneven_count(const struct random_call *call, int from, int to) {
    return scramble((uint64_t)call->salt << 16 | (uint64_t)from << 8 | (uint64_t)to) %
           (call->count + 1);
}

static ferry_result exchange_unevenly(const struct random_call *call,
                                      const ferry_options *options) {
    const void *sent[FERRY_MAX_RANKS];
    void *received[FERRY_MAX_RANKS];
    size_t sent_counts[FERRY_MAX_RANKS], received_counts[FERRY_MAX_RANKS];
    for (int me = ferry_comm_rank(call->comm), peer = 0; peer < ferry_comm_size(call->comm);
         peer++) {
        sent[peer] = call->in.at + call->count * (size_t)peer;
        received[peer] = call->out.at + call->count * (size_t)peer;
        sent_counts[peer] = uneven_count(call, me, peer);
        received_counts[peer] = uneven_count(call, peer, me);
    }
    return ferry_all_to_all_v(sent, sent_counts, received, received_counts, U32, call->comm,
                              options);
}

static int ring_source(const struct random_call *call) {
    return (ferry_comm_rank(call->comm) + call->root) % ferry_comm_size(call->comm);
}

static ferry_result ring_recv(const struct random_call *call, size_t offset, size_t count,
                              int tag) {
    return ferry_recv(call->out.at + offset, count, U32, ring_source(call), call->comm,
                      OPTIONS(.tag = tag));
}

static ferry_result ring_send(const struct random_call *call, size_t offset, size_t count,
                              int tag) {
    int ranks = ferry_comm_size(call->comm);
    int target = (ferry_comm_rank(call->comm) + ranks - call->root) % ranks;
    return ferry_send(call->in.at + offset, count, U32, target, call->comm, OPTIONS(.tag = tag));
}

/* A group that cannot be opened does not fail the communicator. The abort saves the peers from
 * waiting until their timeout. */
static ferry_result post_in_group(const struct random_call *call,
                                  ferry_result (*post)(const struct random_call *call),
                                  ferry_request **request) {
    if (ferry_group_start() != FERRY_OK) {
        ferry_comm_abort(call->comm);
        return FERRY_SYSTEM_ERROR;
    }
    ferry_result result = post(call);
    ferry_group_end(result == FERRY_OK ? request : NULL);
    return result;
}

static ferry_result post_ring(const struct random_call *call) {
    TRY(ring_recv(call, 0, call->count, call->salt % 3));
    return ring_send(call, 0, call->count, call->salt % 3);
}

enum { TAG_LOW_HALF = 1, TAG_HIGH_HALF, TAG_WHOLE, TAG_LAST };

static ferry_result post_last_receive(const struct random_call *call) {
    return ring_recv(call, 0, 0, TAG_LAST);
}

/* Receives the two halves swapped, and then the whole over both. An empty message is sent last and
 * received first, so the other three have been announced before their receives are posted. */
static ferry_result post_overlapping_ring(const struct random_call *call) {
    size_t half = call->count / 2, high = call->count - half;
    ferry_request *last;
    TRY(ring_send(call, 0, call->count, TAG_WHOLE));
    TRY(ring_send(call, 0, half, TAG_HIGH_HALF));
    TRY(ring_send(call, high, half, TAG_LOW_HALF));
    TRY(ring_send(call, 0, 0, TAG_LAST));
    TRY(post_in_group(call, post_last_receive, &last));
    ferry_result result = ferry_wait(last, FERRY_FOREVER);
    ferry_request_free(last);
    TRY(result);
    TRY(ring_recv(call, 0, half, TAG_LOW_HALF));
    TRY(ring_recv(call, high, half, TAG_HIGH_HALF));
    return ring_recv(call, 0, call->count, TAG_WHOLE);
}

static ferry_result issue(struct random_call *call, const ferry_options *options) {
    if (call->kind == RING)
        return post_in_group(call, post_ring, &call->request);
    if (call->kind == OVERLAPPING_RING)
        return post_in_group(call, post_overlapping_ring, &call->request);
    if (call->kind == UNEVEN_ALL_TO_ALL)
        return exchange_unevenly(call, options);
    return call_even(call->kind, call->in.at, call->out.at, call->count, call->root, call->comm,
                     options);
}

ferry_result random_call_start(struct random_call *call, ferry_comm *on, uint64_t seed) {
    return random_call_start_kind(call, on, (int)(scramble(seed << 8) % RANDOM_CALL_KINDS), seed);
}

ferry_result random_call_start_kind(struct random_call *call, ferry_comm *on, int kind,
                                    uint64_t seed) {
    uint64_t random = seed << 8;
    size_t ranks = (size_t)ferry_comm_size(on);
    call->comm = on;
    call->request = NULL;
    call->kind = kind;
    call->root = (int)(next_random(&random) % ranks);
    call->salt = (int)(next_random(&random) % 1000000);
    call->count = next_random(&random) % (1U << (1 + next_random(&random) % SIZE_BITS));
    size_t words = call->count * (sends_blocks(call->kind) ? ranks : 1);
    fill_pattern(call->in.host, words, ferry_comm_rank(on), call->salt);
    for (size_t i = 0; i < output_words(call); i++)
        call->out.host[i] = POISON;
    transfer(call->in, words, FERRY_TO_DEVICE);
    transfer(call->out, output_words(call), FERRY_TO_DEVICE);
    /* In stream order, only a request tells whether the call failed. */
    bool blocks = !in_stream_order() && next_random(&random) % 2;
    return issue(call, OPTIONS(.request = blocks ? NULL : &call->request));
}

static uint32_t expected_word(const struct random_call *call, int block, size_t i) {
    int kind = call->kind, me = ferry_comm_rank(call->comm), ranks = ferry_comm_size(call->comm);
    size_t position = i + (sends_blocks(kind) ? call->count * (size_t)me : 0);
    if (kind == KIND_BARRIER || (kind_ends_at_root(kind) && me != call->root) ||
        (kind == UNEVEN_ALL_TO_ALL && i >= uneven_count(call, block, me)))
        return POISON;
    if (kind == RING || kind == OVERLAPPING_RING)
        return pattern(ring_source(call), call->salt, position);
    if (receives_blocks(kind) || kind_starts_at_root(kind))
        return pattern(receives_blocks(kind) ? block : call->root, call->salt, position);
    uint32_t sum = 0;
    for (int peer = 0; peer < ranks; peer++)
        sum += pattern(peer, call->salt, position);
    return sum;
}

ferry_result random_call_finish(struct random_call *call) {
    ferry_result result = call->request ? ferry_wait(call->request, FERRY_FOREVER) : FERRY_OK;
    ferry_request_free(call->request);
    TRY(result);
    size_t words = output_words(call) - 1;
    transfer(call->out, words + 1, FERRY_TO_HOST);
    finish_stream();
    for (size_t at = 0, block = 0; at < words; block++)
        for (size_t i = 0; i < call->count; i++, at++)
            CHECK_THAT(call->out.host[at] == expected_word(call, (int)block, i),
                       "rank %d, kind %d, word %zu of %zu", rank, call->kind, at, words);
    check_poison(call->out.host + words, 1);
    return FERRY_OK;
}
