/* Ranks end by _exit as soon as their last call returns. The test slows rank 0's outgoing link,
 * so that its peers learn of its exit before its data has arrived. */
#include "suite.h"

enum { WORDS = 64 * 1024, SMALL_WORDS = 2000 };

static void send_to_last(int tag) {
    struct buffer buffer = rank ? buffer_poisoned(WORDS) : buffer_with_pattern(WORDS, 0);
    if (rank == 0)
        OK(ferry_send(buffer.at, WORDS, U32, size - 1, comm, OPTIONS(.tag = tag)));
    if (rank != size - 1)
        return;
    OK(ferry_recv(buffer.at, WORDS, U32, 0, comm, OPTIONS(.tag = tag)));
    expect_pattern(buffer, 0, 0);
}

static void broadcast(void) {
    struct buffer buffer = rank ? buffer_poisoned(WORDS) : buffer_with_pattern(WORDS, 0);
    OK(ferry_broadcast(buffer.at, buffer.at, WORDS, U32, 0, comm, NULL));
    expect_pattern(buffer, 0, 0);
}

static void all_reduce(size_t words) {
    struct buffer buffer = buffer_with_pattern(words, 0);
    OK(ferry_all_reduce(buffer.at, buffer.at, words, U32, FERRY_SUM, comm, NULL));
    expect_sum(buffer, 0);
}

static void gather_at_last(void) {
    struct buffer own = buffer_with_pattern(WORDS, 0), all = buffer_poisoned((size_t)size * WORDS);
    OK(ferry_gather(own.at, all.at, WORDS, U32, size - 1, comm, NULL));
    for (int of = 0; of < size && rank == size - 1; of++)
        check_pattern(all.at + (size_t)of * WORDS, WORDS, of, 0);
}

CASE(a_finished_call_survives_a_hard_exit, HOST_ONLY | BY_NAME) {
    const char *call = getenv("LAST_CALL");
    CHECK(call);
    if (strcmp(call, "send") == 0 || strcmp(call, "tagged") == 0)
        send_to_last(strcmp(call, "tagged") == 0);
    else if (strcmp(call, "broadcast") == 0)
        broadcast();
    else if (strcmp(call, "gather") == 0)
        gather_at_last();
    else
        all_reduce(strcmp(call, "small") == 0 ? SMALL_WORDS : 2 * WORDS);
    _exit(EXIT_SUCCESS);
}
