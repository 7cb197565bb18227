/* NCCL's sends and receives, which are Ferry's under FERRY_STREAM_MESSAGE. */
#include "devices.h"
#include "graphs.h"
#include "nccl.h"

#define IN_STREAM_ORDER (NCCL_CASE | NEEDS_KERNELS | NEEDS_PEERS)

/* No channel can hold a message this long. */
static size_t long_message(void) {
    return MAX(9 * chunk_words() / 4, 300001U) % 4000000;
}

static void pass_on(ncclComm_t nccl, struct buffer sent, struct buffer got) {
    NCCL(ncclGroupStart());
    NCCL(ncclSend(sent.at, sent.count, ncclUint32, NEXT, nccl, stream));
    NCCL(ncclRecv(got.at, got.count, ncclUint32, PREVIOUS, nccl, stream));
    NCCL(ncclGroupEnd());
}

CASE(nccl_all_pairs_exchange_in_a_group, NCCL_CASE) {
    enum { TURNS = 4, COUNT = 9001 };
    ncclComm_t nccl = nccl_open();
    struct buffer in = buffer_poisoned((size_t)COUNT * TURNS * size),
                  out = buffer_poisoned(in.count);
    for (int block = 0; block < TURNS * size; block++)
        fill_pattern(in.host + (size_t)block * COUNT, COUNT, rank, block);
    buffer_push(in);
    NCCL(ncclGroupStart());
    for (int block = 0; block < TURNS * size; block++) {
        NCCL(ncclRecv(out.at + (size_t)block * COUNT, COUNT, ncclUint32, block % size, nccl,
                      stream));
        NCCL(
            ncclSend(in.at + (size_t)block * COUNT, COUNT, ncclUint32, block % size, nccl, stream));
    }
    NCCL(ncclGroupEnd());
    buffer_pull(out);
    for (int block = 0; block < TURNS * size; block++)
        check_pattern(out.host + (size_t)block * COUNT, COUNT, block % size,
                      block - block % size + rank);
    buffer_free(in);
    buffer_free(out);
    nccl_close(nccl);
}

/* A pipeline's stage groups a send with a receive whose sender first needs all of that send. */
CASE(nccl_a_groups_messages_do_not_wait_for_each_other, NCCL_CASE | NEEDS_PEERS) {
    ncclComm_t nccl = nccl_open();
    struct buffer sent = buffer_with_pattern(long_message(), 0), got = buffer_poisoned(sent.count);
    if (rank == 0) {
        pass_on(nccl, sent, got);
    } else {
        NCCL(ncclRecv(got.at, got.count, ncclUint32, PREVIOUS, nccl, stream));
        NCCL(ncclSend(got.at, got.count, ncclUint32, NEXT, nccl, stream));
    }
    expect_pattern(got, 0, 0);
    buffer_free(sent);
    nccl_close(nccl);
}

CASE(nccl_a_groups_messages_follow_its_collectives, NCCL_CASE | NEEDS_PEERS) {
    ncclComm_t nccl = nccl_open();
    struct buffer sum = buffer_with_pattern(50, 1),
                  message = buffer_with_pattern(long_message(), 0);
    if (rank == 0) {
        NCCL(ncclGroupStart());
        NCCL(ncclSend(message.at, message.count, ncclUint32, 1, nccl, stream));
    }
    NCCL(ncclAllReduce(sum.at, sum.at, sum.count, ncclUint32, ncclSum, nccl, stream));
    if (rank == 0)
        NCCL(ncclGroupEnd());
    if (rank == 1)
        NCCL(ncclRecv(message.at, message.count, ncclUint32, 0, nccl, stream));
    expect_sum(sum, 1);
    expect_pattern(message, rank == 1 ? 0 : rank, 0);
    nccl_close(nccl);
}

CASE(nccl_a_group_spans_communicators_and_streams, NCCL_CASE | NEEDS_PEERS) {
    ncclComm_t first = nccl_open(), second = nccl_open();
    void *other = stream_create();
    for (int turn = 0; turn < 2; turn++) {
        struct buffer sent = buffer_with_pattern(long_message(), turn),
                      got = buffer_poisoned(sent.count);
        finish_stream();
        NCCL(ncclGroupStart());
        NCCL(ncclSend(sent.at, sent.count, ncclUint32, NEXT, first, turn ? other : stream));
        NCCL(ncclRecv(got.at, got.count, ncclUint32, PREVIOUS, first, stream));
        NCCL(ncclGroupEnd());
        pull_pattern(got, PREVIOUS, turn);
        OK(device_drain(owner, other, 100 * SECOND));
        buffer_free(sent);
        buffer_free(got);
    }
    /* A first use may wait for another thread's kernel, so thread ranks get theirs over with. */
    if (frees_must_wait()) {
        struct buffer word = buffer_poisoned(2);
        NCCL(ncclGroupStart());
        NCCL(ncclSend(word.at, 1, ncclUint32, rank, second, stream));
        NCCL(ncclRecv(word.at + 1, 1, ncclUint32, rank, second, stream));
        NCCL(ncclGroupEnd());
        buffer_free(word);
        meet_all_ranks();
    }
    /* Each rank's first communicator has its send, so neither may wait for the other. */
    if (rank < 2 && !has_one_ring()) {
        struct buffer sent = buffer_with_pattern(long_message(), 3),
                      got = buffer_poisoned(sent.count);
        NCCL(ncclGroupStart());
        NCCL(ncclSend(sent.at, sent.count, ncclUint32, !rank, rank ? second : first, stream));
        NCCL(ncclRecv(got.at, got.count, ncclUint32, !rank, rank ? first : second, stream));
        NCCL(ncclGroupEnd());
        expect_pattern(got, !rank, 3);
        buffer_free(sent);
    }
    nccl_close(first);
    nccl_close(second);
    DEVICE_OP(owner, queue_destroy, other);
}

/* Each rank posts its receive before its sender has made any call. */
CASE(nccl_a_receive_does_not_block_the_host, IN_STREAM_ORDER) {
    if (!in_stream_order())
        return;
    ncclComm_t nccl = nccl_open();
    struct buffer buffer = rank == 0 ? buffer_with_pattern(5000, 0) : buffer_poisoned(5000);
    for (int turn = size - 1; turn >= 0; turn--) {
        if (turn == rank && rank > 0)
            NCCL(ncclRecv(buffer.at, buffer.count, ncclUint32, PREVIOUS, nccl, stream));
        if (turn == rank && !IS_LAST)
            NCCL(ncclSend(buffer.at, buffer.count, ncclUint32, NEXT, nccl, stream));
        meet_all_ranks();
    }
    expect_pattern(buffer, 0, 0);
    nccl_close(nccl);
}

CASE(nccl_eager_and_captured_messages_mix, IN_STREAM_ORDER) {
    ncclComm_t nccl = nccl_open();
    struct buffer sent = buffer_poisoned(20001), got = buffer_poisoned(sent.count);
    struct graph *graph = NULL;
    for (int turn = 0; turn < 6; turn++) {
        buffer_refill(sent, turn);
        if ((turn + (in_stream_order() ? rank : 0)) % 2)
            CALL_OR_REPLAY(&graph, true, pass_on(nccl, sent, got));
        else
            pass_on(nccl, sent, got);
        pull_pattern(got, PREVIOUS, turn);
    }
    graph_destroy(graph);
    buffer_free(sent);
    buffer_free(got);
    nccl_close(nccl);
}

CASE(nccl_overlapping_receives_land_in_order, NCCL_CASE | NEEDS_PEERS) {
    if (has_one_ring())
        return;
    ncclComm_t nccl = nccl_open();
    struct buffer sent[] = {buffer_with_pattern(long_message(), 0),
                            buffer_with_pattern(long_message(), 1)};
    struct buffer got = buffer_poisoned(long_message());
    NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        pass_on(nccl, sent[i], got);
    NCCL(ncclGroupEnd());
    expect_pattern(got, PREVIOUS, 1);
    buffer_free(sent[0]);
    buffer_free(sent[1]);
    nccl_close(nccl);
}

/* Both ends of a message must take the same path, and the first call chooses it. */
CASE(a_rank_without_kernels_follows_or_names_the_path_of_messages,
     IN_STREAM_ORDER | SIM_ONLY | MEETS_AN_ERROR) {
    if (!in_stream_order())
        return;
    struct buffer buffer = buffer_with_pattern(16, 0);
    const ferry_options *options = OPTIONS(.flags = FERRY_STREAM_MESSAGE);
    if (rank == 1)
        device->capabilities &= ~CAPABILITY_KERNELS;
    for (int sender = 1; sender >= 0; sender--) {
        ferry_comm *own = duplicate_comm();
        if (rank == sender)
            OK(ferry_send(buffer.at, buffer.count, U32, !rank, own, options));
        finish_stream();
        meet_all_ranks();
        if (rank == !sender)
            FAILS(ferry_recv(buffer.at, buffer.count, U32, sender, own, options),
                  sender ? FERRY_OK : FERRY_DEVICE_ERROR, sender ? "" : "set FERRY_PATH=copy");
        pull_pattern(buffer, rank ? rank : 1, 0);
        meet_all_ranks();
        CHECK((ferry_comm_destroy(own) == FERRY_OK) == sender);
    }
    buffer_free(buffer);
}
