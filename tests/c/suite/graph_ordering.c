/* Replays among other work: eager calls, other graphs, streams and communicators, and destroy. */
#include "devices.h"
#include "graphs.h"

static void sum(struct buffer buffer, ferry_comm *on, const ferry_options *options) {
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, on, options));
}

static void copy_buffer(void *in_stream, struct buffer to, struct buffer from) {
    OK(DEVICE_CALL(owner, copy, in_stream, to.at, from.at, from.count * sizeof *from.at,
                   FERRY_ON_DEVICE));
}

static void follow(void *later, void *earlier) {
    void *event;
    OK(DEVICE_CALL(owner, event_record, earlier, &event));
    OK(DEVICE_CALL(owner, wait_event, later, event));
    DEVICE_OP(owner, event_release, event);
}

/* Capturing runs nothing and needs no peer, so the ranks can do it one after another. */
CASE(a_communicators_first_call_may_be_captured, NEEDS_KERNELS) {
    struct buffer buffer = buffer_with_pattern(1000, 0);
    if (rank > 0)
        OK(ferry_recv(NULL, 0, U32, rank - 1, comm, NULL));
    struct graph *graph = graph_of_sum(buffer, comm);
    pull_pattern(buffer, rank, 0);
    if (rank < size - 1)
        OK(ferry_send(NULL, 0, U32, rank + 1, comm, NULL));
    graph_launch(graph, stream);
    expect_sum(buffer, 0);
    graph_destroy(graph);
}

/* The replay reduces the output of a call that nothing has joined. A reduce-scatter takes a kernel
 * where it can, and an all-to-all takes copies. The first call comes even before the capture. */
CASE(a_replay_follows_an_earlier_eager_collective, NEEDS_KERNELS) {
    enum { SHARD = 5001 };
    struct buffer in = buffer_poisoned((size_t)size * SHARD), out = buffer_poisoned(in.count);
    struct graph *graph = NULL;
    for (int salt = 0; salt < 8; salt++) {
        ferry_request *request;
        buffer_refill(in, salt);
        sleep_for(rank == salt % size ? 20 * MILLISECOND : 0);
        bool is_in_group = salt >= 4;
        if (is_in_group)
            OK(ferry_group_start());
        OK(call_even(salt % 2 ? KIND_ALL_TO_ALL : KIND_REDUCE_SCATTER, in.at, out.at, SHARD, 0,
                     comm, OPTIONS(.request = is_in_group ? NULL : &request)));
        if (is_in_group)
            OK(ferry_group_end(&request));
        if (!graph)
            graph = graph_of_sum(out, comm);
        graph_launch(graph, stream);
        buffer_pull(out);
        for (size_t at = 0; at < SHARD; at++) {
            uint32_t expected = 0;
            for (int sender = 0; sender < (salt % 2 ? 1 : size); sender++)
                for (size_t block = 0; block < (size_t)size; block++)
                    expected += pattern(sender, salt, block * SHARD + at);
            CHECK_THAT(out.host[at] == expected, "salt %d, word %zu", salt, at);
        }
        OK(ferry_wait(request, FERRY_FOREVER));
        ferry_request_free(request);
    }
    graph_destroy(graph);
    buffer_free(in);
    buffer_free(out);
}

/* A call reads what the one before has written, with no join between them. */
CASE(captured_requests_may_be_joined_later_or_never, NEEDS_KERNELS) {
    enum { SHARD = 3001 };
    struct buffer whole = buffer_poisoned((size_t)size * SHARD), shard = buffer_poisoned(SHARD);
    struct buffer result = buffer_poisoned(whole.count), unjoined = buffer_poisoned(50000);
    ferry_request *requests[3];
    capture_begin(stream);
    OK(ferry_reduce_scatter(whole.at, shard.at, SHARD, U32, FERRY_SUM, comm,
                            OPTIONS(.request = &requests[0])));
    OK(ferry_all_gather(shard.at, whole.at, SHARD, U32, comm, OPTIONS(.request = &requests[1])));
    sum(unjoined, comm, OPTIONS(.request = &requests[2]));
    ferry_request_free(requests[0]);
    join(requests[1]);
    copy_buffer(stream, result, whole);
    struct graph *graph = capture_end(stream);
    /* A join that comes only in a later capture has nothing to wait for. */
    capture_begin(stream);
    join(requests[2]);
    graph_destroy(capture_end(stream));
    for (int salt = 0; salt < 3; salt++) {
        buffer_refill(whole, salt);
        buffer_refill(unjoined, salt + 10);
        graph_launch(graph, stream);
        pull_sum(unjoined, salt + 10);
        pull_sum(result, salt);
    }
    graph_destroy(graph);
    buffer_free(whole);
    buffer_free(shard);
    buffer_free(result);
    buffer_free(unjoined);
}

/* The graph's two branches have a collective each, which still run in the order of their capture.
 */
CASE(a_capture_may_fork_into_another_stream, NEEDS_KERNELS | NEEDS_BRANCHES) {
    struct buffer first = buffer_poisoned(20000), second = buffer_poisoned(7);
    struct buffer result = buffer_poisoned(first.count);
    ferry_request *request;
    void *side;
    OK(DEVICE_CALL(owner, queue_create, &side));
    capture_begin(stream);
    follow(side, stream);
    sum(first, comm, FERRY_OPTIONS(.device = device, .stream = side, .request = &request));
    sum(second, comm, BLOCKING);
    join(request);
    follow(stream, side);
    copy_buffer(stream, result, first);
    struct graph *graph = capture_end(stream);
    for (int salt = 0; salt < 5; salt++) {
        buffer_refill(first, salt);
        buffer_refill(second, salt + 10);
        graph_launch(graph, stream);
        pull_sum(result, salt);
        pull_sum(second, salt + 10);
    }
    graph_destroy(graph);
    DEVICE_OP(owner, queue_destroy, side);
    buffer_free(first);
    buffer_free(second);
    buffer_free(result);
}

/* ---- Everything at once ---- */

/* Each channel has more than the 20 rounds that take it across the wrap. */
enum { STREAMS = 2, COMMS = 2, GRAPHS = 4, CALLS = 60, BURSTS = 4 };

/* On the automatic path an all-to-all is copied, so the eager calls take both paths. */
struct mixed_call {
    enum { REPLAY, EAGER_SUM, REQUESTED_SUM, EAGER_EXCHANGE } how;
    struct buffer buffer;
    ferry_request *request;
};

struct mixture {
    void *streams[STREAMS];
    ferry_comm *comms[COMMS];
    struct graph *graphs[GRAPHS];
    struct buffer graph_buffers[GRAPHS];
    struct mixed_call calls[CALLS];
};

static size_t mixed_count(int call) {
    static const size_t counts[GRAPHS] = {3, 700, 4100, 1};
    return counts[call % GRAPHS] * (size_t)size;
}

/* A graph keeps to one stream, as its buffer does. The other calls take any. */
static void start_mixed(struct mixture *all, int number, uint64_t random) {
    struct mixed_call *call = &all->calls[number];
    int graph = number % GRAPHS;
    call->how = random % 2 ? REPLAY : EAGER_SUM + random / 2 % 3;
    /* On one ring, a replay could get ahead of a launch that the proxy has yet to make. */
    if (call->how == REQUESTED_SUM && !in_stream_order())
        call->how = EAGER_SUM;
    void *in_stream = all->streams[(call->how == REPLAY ? (uint64_t)graph : random / 8) % STREAMS];
    ferry_comm *on = all->comms[random / 16 % COMMS];
    const ferry_options *options =
        FERRY_OPTIONS(.device = device, .stream = in_stream,
                      .request = call->how == REQUESTED_SUM ? &call->request : NULL);
    if (call->how == REPLAY) {
        copy_buffer(in_stream, all->graph_buffers[graph], call->buffer);
        graph_launch(all->graphs[graph], in_stream);
        copy_buffer(in_stream, call->buffer, all->graph_buffers[graph]);
    } else if (call->how == EAGER_EXCHANGE) {
        OK(ferry_all_to_all(call->buffer.at, call->buffer.at, call->buffer.count / (size_t)size,
                            U32, on, options));
    } else {
        sum(call->buffer, on, options);
    }
}

static void check_mixed(struct mixed_call *call, int salt) {
    if (call->how == REQUESTED_SUM)
        join(call->request);
    if (call->how != EAGER_EXCHANGE) {
        pull_sum(call->buffer, salt);
        return;
    }
    size_t block = call->buffer.count / (size_t)size;
    buffer_pull(call->buffer);
    for (size_t at = 0; at < call->buffer.count; at++)
        CHECK(call->buffer.host[at] ==
              pattern((int)(at / block), salt, (size_t)rank * block + at % block));
}

static void run_burst(struct mixture *all, int first_salt) {
    for (int i = 0; i < CALLS; i++)
        buffer_refill(all->calls[i].buffer, first_salt + i);
    finish_stream();
    for (int i = 0; i < CALLS; i++) {
        sleep_for(pattern(rank, first_salt, (size_t)i) % 16 ? 0 : MILLISECOND);
        start_mixed(all, i, scramble((uint64_t)first_salt + (uint64_t)i));
    }
    follow(stream, all->streams[1]);
    for (int i = 0; i < CALLS; i++)
        check_mixed(&all->calls[i], first_salt + i);
}

CASE(replays_mix_with_eager_calls_on_several_streams_and_communicators,
     NEEDS_KERNELS | NEEDS_BRANCHES) {
    struct mixture all = {.streams = {stream}, .comms = {comm, duplicate_comm()}};
    OK(DEVICE_CALL(owner, queue_create, &all.streams[1]));
    for (int i = 0; i < GRAPHS; i++) {
        all.graph_buffers[i] = buffer_aligned(mixed_count(i));
        all.graphs[i] = graph_of_sum(all.graph_buffers[i], all.comms[i / STREAMS]);
    }
    for (int i = 0; i < CALLS; i++)
        all.calls[i].buffer = buffer_poisoned(mixed_count(i));
    OK(ferry_barrier(comm, NULL));
    for (int burst = 0; burst < BURSTS; burst++)
        run_burst(&all, burst * CALLS);
    OK(ferry_barrier(comm, NULL));
    for (int i = 0; i < CALLS; i++)
        buffer_free(all.calls[i].buffer);
    for (int i = 0; i < GRAPHS; i++) {
        graph_destroy(all.graphs[i]);
        buffer_free(all.graph_buffers[i]);
    }
    DEVICE_OP(owner, queue_destroy, all.streams[1]);
    OK(ferry_comm_destroy(all.comms[1]));
}

/* ---- Leaving ---- */

/* The last rank leaves with two replays in flight, before the others have launched theirs. */
static void leave_during_replays(bool by_exit) {
    struct buffer first = buffer_with_pattern(20000, 0), second = buffer_with_pattern(5, 1);
    struct graph *graphs[] = {graph_of_sum(first, comm), graph_of_sum(second, comm)};
    OK(ferry_barrier(comm, NULL));
    sleep_for(IS_LAST ? 0 : 100 * MILLISECOND);
    graph_launch(graphs[0], stream);
    graph_launch(graphs[1], stream);
    if (IS_LAST && by_exit) {
        devices_stay_open();
        exit(EXIT_SUCCESS);
    }
    OK(ferry_comm_destroy(comm));
    comm = NULL;
    expect_sum(first, 0);
    expect_sum(second, 1);
    graph_destroy(graphs[0]);
    graph_destroy(graphs[1]);
}

CASE(destroy_waits_for_replays_in_flight, NEEDS_KERNELS) {
    leave_during_replays(false);
}

CASE(exit_waits_for_replays_in_flight, NEEDS_KERNELS | NEEDS_PEERS | OWN_PROCESS) {
    leave_during_replays(true);
}

/* The ranks of libnccl share a card's device, and with it the driver's spare events. */
CASE(threads_that_share_a_device_capture_at_the_same_time,
     NEEDS_KERNELS | NEEDS_BRANCHES | NEEDS_PEERS) {
    static ferry_device *shared;
    if (!ranks_are_threads || !is_on_cuda())
        return;
    if (rank == 0)
        shared = device;
    struct buffer in = buffer_with_pattern(100, 0), out = buffer_poisoned(in.count);
    struct graph *graph = NULL;
    meet_all_ranks();
    for (int round = 0; round < 100; round++) {
        graph_destroy(graph);
        capture_begin(stream);
        for (int call = 0; call < 4; call++)
            OK(ferry_all_reduce(in.at, out.at, in.count, U32, FERRY_SUM, comm,
                                FERRY_OPTIONS(.device = shared, .stream = stream)));
        graph = capture_end(stream);
    }
    meet_all_ranks();
    graph_launch(graph, stream);
    expect_sum(out, 0);
    graph_destroy(graph);
    buffer_free(in);
}
