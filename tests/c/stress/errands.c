#include "errands.h"

#define U32 FERRY_UINT32
enum { UNEVEN_ALL_TO_ALL = COLLECTIVE_KINDS, RING, ERRAND_KINDS };
enum { SIZE_BITS = 14 };

struct errand errand_create(int most_ranks) {
    size_t words = ((size_t)most_ranks << SIZE_BITS) + 1;
    return (struct errand){buffer_poisoned(words), buffer_poisoned(words), .comm = NULL};
}

void errand_free(struct errand *errand) {
    buffer_free(errand->in);
    buffer_free(errand->out);
}

static void transfer(struct buffer buffer, size_t words, ferry_direction direction) {
    if (!device || !words)
        return;
    bool down = direction == FERRY_TO_DEVICE;
    OK(DEVICE_CALL(owner, copy, stream, down ? buffer.at : buffer.host,
                   down ? buffer.host : buffer.at, words * sizeof(uint32_t), direction));
}

static bool gives_blocks(int kind) {
    return kind == UNEVEN_ALL_TO_ALL || kind_splits(kind);
}

static bool gets_blocks(int kind) {
    return kind == KIND_ALL_GATHER || kind == KIND_GATHER || kind == KIND_ALL_TO_ALL ||
           kind == UNEVEN_ALL_TO_ALL;
}

/* With one word more, which must stay poisoned. */
static size_t output_words(const struct errand *errand) {
    return errand->count * (size_t)(gets_blocks(errand->kind) ? ferry_comm_size(errand->comm) : 1) +
           1;
}

static size_t uneven_count(const struct errand *errand, int from, int to) {
    return scramble((uint64_t)errand->salt << 16 | (uint64_t)from << 8 | (uint64_t)to) %
           (errand->count + 1);
}

static ferry_result exchange_unevenly(const struct errand *errand, const ferry_options *options) {
    const void *sent[FERRY_MAX_RANKS];
    void *received[FERRY_MAX_RANKS];
    size_t sent_counts[FERRY_MAX_RANKS], received_counts[FERRY_MAX_RANKS];
    for (int me = ferry_comm_rank(errand->comm), peer = 0; peer < ferry_comm_size(errand->comm);
         peer++) {
        sent[peer] = errand->in.at + errand->count * (size_t)peer;
        received[peer] = errand->out.at + errand->count * (size_t)peer;
        sent_counts[peer] = uneven_count(errand, me, peer);
        received_counts[peer] = uneven_count(errand, peer, me);
    }
    return ferry_all_to_all_v(sent, sent_counts, received, received_counts, U32, errand->comm,
                              options);
}

static ferry_result pass_round_ring(struct errand *errand) {
    int me = ferry_comm_rank(errand->comm), ranks = ferry_comm_size(errand->comm);
    const ferry_options *options = OPTIONS(.tag = errand->salt % 3);
    TRY(ferry_group_start());
    ferry_result result = ferry_recv(errand->out.at, errand->count, U32,
                                     (me + errand->root) % ranks, errand->comm, options);
    if (result == FERRY_OK)
        result = ferry_send(errand->in.at, errand->count, U32, (me + ranks - errand->root) % ranks,
                            errand->comm, options);
    ferry_group_end(result == FERRY_OK ? &errand->request : NULL);
    return result;
}

static ferry_result issue(struct errand *errand, const ferry_options *options) {
    if (errand->kind == RING)
        return pass_round_ring(errand);
    if (errand->kind == UNEVEN_ALL_TO_ALL)
        return exchange_unevenly(errand, options);
    return call_even(errand->kind, errand->in.at, errand->out.at, errand->count, errand->root,
                     errand->comm, options);
}

ferry_result errand_start(struct errand *errand, ferry_comm *on, uint64_t seed) {
    uint64_t random = seed << 8;
    size_t ranks = (size_t)ferry_comm_size(on);
    errand->comm = on;
    errand->request = NULL;
    errand->kind = (int)(next_random(&random) % ERRAND_KINDS);
    errand->root = (int)(next_random(&random) % ranks);
    errand->salt = (int)(next_random(&random) % 1000000);
    errand->count = next_random(&random) % (1U << (1 + next_random(&random) % SIZE_BITS));
    size_t words = errand->count * (gives_blocks(errand->kind) ? ranks : 1);
    fill_pattern(errand->in.host, words, ferry_comm_rank(on), errand->salt);
    for (size_t i = 0; i < output_words(errand); i++)
        errand->out.host[i] = POISON;
    transfer(errand->in, words, FERRY_TO_DEVICE);
    transfer(errand->out, output_words(errand), FERRY_TO_DEVICE);
    /* In stream order, only a request tells whether the call failed. */
    bool blocks = !in_stream_order() && next_random(&random) % 2;
    return issue(errand, OPTIONS(.request = blocks ? NULL : &errand->request));
}

static uint32_t expected_word(const struct errand *errand, int block, size_t i) {
    int kind = errand->kind, me = ferry_comm_rank(errand->comm),
        ranks = ferry_comm_size(errand->comm);
    size_t position = i + (gives_blocks(kind) ? errand->count * (size_t)me : 0);
    if (kind == KIND_BARRIER || (kind_ends_at_root(kind) && me != errand->root) ||
        (kind == UNEVEN_ALL_TO_ALL && i >= uneven_count(errand, block, me)))
        return POISON;
    if (kind == RING)
        return pattern((me + errand->root) % ranks, errand->salt, position);
    if (gets_blocks(kind) || kind_starts_at_root(kind))
        return pattern(gets_blocks(kind) ? block : errand->root, errand->salt, position);
    uint32_t sum = 0;
    for (int peer = 0; peer < ranks; peer++)
        sum += pattern(peer, errand->salt, position);
    return sum;
}

ferry_result errand_finish(struct errand *errand) {
    ferry_result result = errand->request ? ferry_wait(errand->request, FERRY_FOREVER) : FERRY_OK;
    ferry_request_free(errand->request);
    TRY(result);
    size_t words = output_words(errand) - 1;
    transfer(errand->out, words + 1, FERRY_TO_HOST);
    finish_stream();
    for (size_t at = 0, block = 0; at < words; block++)
        for (size_t i = 0; i < errand->count; i++, at++)
            CHECK_THAT(errand->out.host[at] == expected_word(errand, (int)block, i),
                       "rank %d, kind %d, word %zu of %zu", rank, errand->kind, at, words);
    check_poison(errand->out.host + words, 1);
    return FERRY_OK;
}
