/* Sends and receives in graphs. */
#include "graphs.h"
#include "suite.h"

enum { REPLAYS = 3 };
/* A message of this many words does not fit the ring of its channel. */
enum { LONG_WORDS = 300001 };

static void send_to(int peer, struct buffer buffer) {
    OK(ferry_send(buffer.at, buffer.count, U32, peer, comm, BLOCKING));
}

static void receive_from(int peer, struct buffer buffer) {
    OK(ferry_recv(buffer.at, buffer.count, U32, peer, comm, BLOCKING));
}

/* Each replay gets new data in `out`, and must leave the sender's in `in`. Destroys the graph. */
static void check_replays(struct graph *graph, struct buffer out, struct buffer in, int sender) {
    for (int salt = 0; salt < REPLAYS; salt++) {
        buffer_refill(out, salt);
        graph_launch(graph, stream);
        pull_pattern(in, sender, salt);
    }
    graph_destroy(graph);
}

/* Each rank passes on what it has received, so the graph's order shows in the data. */
CASE(replayed_messages_pass_along_a_chain, NEEDS_KERNELS | NEEDS_PEERS) {
    static const size_t counts[] = {0, 1, 17, 4096, 40001};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        struct buffer buffer = i % 2 ? buffer_aligned(counts[i]) : buffer_poisoned(counts[i]);
        capture_begin(stream);
        if (rank > 0)
            receive_from(rank - 1, buffer);
        if (rank < size - 1)
            send_to(rank + 1, buffer);
        check_replays(capture_end(stream), buffer, buffer, 0);
        buffer_free(buffer);
    }
}

CASE(replayed_long_messages_go_head_to_head, NEEDS_KERNELS) {
    struct buffer out = buffer_aligned(LONG_WORDS), in = buffer_aligned(LONG_WORDS);
    capture_begin(stream);
    pass_around_ring(out.at, in.at, LONG_WORDS);
    check_replays(capture_end(stream), out, in, PREVIOUS);
    buffer_free(out);
    buffer_free(in);
}

/* Each message is a launch of its own, so the two must be branches that run at once. */
CASE(replayed_requests_go_head_to_head, NEEDS_KERNELS | NEEDS_BRANCHES) {
    struct buffer out = buffer_poisoned(LONG_WORDS), in = buffer_poisoned(LONG_WORDS);
    ferry_request *sent, *received;
    capture_begin(stream);
    OK(ferry_send(out.at, out.count, U32, NEXT, comm, OPTIONS(.request = &sent, .tag = 7)));
    OK(ferry_recv(in.at, in.count, U32, PREVIOUS, comm, OPTIONS(.request = &received, .tag = 7)));
    CHECK(ferry_request_is_stream_ordered(sent) && ferry_request_is_stream_ordered(received));
    join(sent);
    join(received);
    check_replays(capture_end(stream), out, in, PREVIOUS);
    buffer_free(out);
    buffer_free(in);
}

enum { EACH_WAY = 23, ROOM = 1500 };

static size_t batched_count(int sender, int receiver, int message) {
    return message % 5 ? pattern(sender, receiver, (size_t)message) % ROOM : 0;
}

static size_t batched_offset(int peer, int message) {
    return (size_t)(peer * EACH_WAY + message) * ROOM;
}

/* All sends come first, and to every rank, this one too. That makes more than one launch holds, and
 * more on each channel than it has slots. */
CASE(a_replayed_batch_has_any_number_of_messages, NEEDS_KERNELS) {
    struct buffer out = buffer_poisoned(batched_offset(size, 0)), in = buffer_poisoned(out.count);
    capture_begin(stream);
    OK(ferry_group_start());
    for (int i = 0; i < size * EACH_WAY; i++) {
        int peer = i / EACH_WAY, message = i % EACH_WAY;
        OK(ferry_send(out.at + batched_offset(peer, message), batched_count(rank, peer, message),
                      U32, peer, comm, BLOCKING));
    }
    for (int i = 0; i < size * EACH_WAY; i++) {
        int peer = i / EACH_WAY, message = i % EACH_WAY;
        OK(ferry_recv(in.at + batched_offset(peer, message), batched_count(peer, rank, message),
                      U32, peer, comm, BLOCKING));
    }
    OK(ferry_group_end(NULL));
    struct graph *graph = capture_end(stream);
    for (int salt = 0; salt < REPLAYS; salt++) {
        buffer_refill(out, salt);
        graph_launch(graph, stream);
        buffer_pull(in);
        for (int i = 0; i < size * EACH_WAY; i++) {
            int peer = i / EACH_WAY, message = i % EACH_WAY;
            size_t count = batched_count(peer, rank, message);
            const uint32_t *words = in.host + batched_offset(peer, message);
            for (size_t at = 0; at < count; at++)
                CHECK(words[at] == pattern(peer, salt, batched_offset(rank, message) + at));
            check_poison(words + count, ROOM - count);
        }
    }
    graph_destroy(graph);
    buffer_free(out);
    buffer_free(in);
}

/* Each rank sends `messages` to each of itself and its two neighbours, and each is too long for its
 * ring. So a launch that holds a send back from its receive never ends. */
static void exchange_long_messages(int messages, bool overlap) {
    enum { PEERS = 3, WORDS = 140000 };
    const int targets[PEERS] = {NEXT, rank, PREVIOUS}, sources[PEERS] = {PREVIOUS, rank, NEXT};
    int count = PEERS * messages, places = overlap ? 1 : count;
    struct buffer out = buffer_aligned(WORDS), in = buffer_aligned((size_t)places * WORDS);
    capture_begin(stream);
    OK(ferry_group_start());
    for (int i = 0; i < count; i++)
        send_to(targets[i % PEERS], out);
    for (int i = 0; i < count; i++)
        OK(ferry_recv(in.at + (size_t)(i % places) * WORDS, WORDS, U32, sources[i % PEERS], comm,
                      BLOCKING));
    OK(ferry_group_end(NULL));
    struct graph *graph = capture_end(stream);
    buffer_refill(out, 0);
    graph_launch(graph, stream);
    buffer_pull(in);
    for (int i = count - places; i < count; i++)
        check_pattern(in.host + (size_t)(i % places) * WORDS, WORDS, sources[i % PEERS], 0);
    graph_destroy(graph);
    buffer_free(out);
    buffer_free(in);
}

CASE(a_replayed_batch_of_many_long_messages_ends, NEEDS_KERNELS) {
    exchange_long_messages(7, false);
}

CASE(a_replayed_batch_of_long_messages_into_one_buffer_ends, NEEDS_KERNELS | NEEDS_BRANCHES) {
    exchange_long_messages(2, true);
}

/* Rank 0 receives from all ranks into one buffer, each message shorter than the one before. The
 * first sender is the latest. */
static void receive_overlapping(bool in_a_group) {
    enum { STEP = 1000 };
    struct buffer out = buffer_poisoned((size_t)(size - rank) * STEP);
    struct buffer in = buffer_poisoned((size_t)size * STEP);
    ferry_request *requests[FERRY_MAX_RANKS] = {0};
    capture_begin(stream);
    if (in_a_group)
        OK(ferry_group_start());
    for (int peer = 1; rank == 0 && peer < size; peer++)
        OK(ferry_recv(in.at, (size_t)(size - peer) * STEP, U32, peer, comm,
                      OPTIONS(.request = in_a_group ? NULL : &requests[peer])));
    if (rank)
        send_to(0, out);
    if (in_a_group)
        OK(ferry_group_end(NULL));
    for (int peer = 1; requests[peer]; peer++)
        join(requests[peer]);
    struct graph *graph = capture_end(stream);
    for (int salt = 0; salt < REPLAYS; salt++) {
        buffer_refill(out, salt);
        OK(ferry_barrier(comm, NULL));
        sleep_for(rank == 1 ? 20 * MILLISECOND : 0);
        graph_launch(graph, stream);
        buffer_pull(in);
        for (size_t at = 0; rank == 0 && at < in.count - STEP; at++)
            CHECK(in.host[at] == pattern(size - 1 - (int)(at / STEP), salt, at));
    }
    graph_destroy(graph);
    buffer_free(out);
    buffer_free(in);
}

CASE(replayed_receives_that_overlap_land_in_posting_order,
     NEEDS_KERNELS | NEEDS_BRANCHES | THREE_OR_MORE) {
    receive_overlapping(true);
    receive_overlapping(false);
}

/* Rank 0 replays many times before its peer does at all. The rounds cross their wrap. */
CASE(replayed_sends_run_ahead_of_their_receives, NEEDS_KERNELS | NEEDS_PEERS) {
    enum { TIMES = 30, WORDS = 100 };
    struct buffer all = buffer_with_pattern((size_t)TIMES * WORDS, 0), one = buffer_poisoned(WORDS);
    capture_begin(stream);
    if (rank == 0)
        send_to(1, one);
    if (rank == 1)
        receive_from(0, one);
    struct graph *graph = capture_end(stream);
    sleep_for(rank == 1 ? 50 * MILLISECOND : 0);
    for (uint32_t *part = all.at; rank < 2 && part < all.at + all.count; part += WORDS) {
        OK(DEVICE_CALL(owner, copy, stream, one.at, part, WORDS * sizeof *part, FERRY_ON_DEVICE));
        graph_launch(graph, stream);
        OK(DEVICE_CALL(owner, copy, stream, part, one.at, WORDS * sizeof *part, FERRY_ON_DEVICE));
    }
    expect_pattern(all, rank == 1 ? 0 : rank, 0);
    graph_destroy(graph);
    buffer_free(one);
}
