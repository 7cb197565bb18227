/* When the ranks prove their kernels on Level Zero, and what a failed proof leaves them. */
#include "comm/comm.h"
#include "devices.h"
#include "graphs.h"

#include <signal.h>

#define UNPROVED (ARC_ONLY | BEFORE_PROOF | NEEDS_PEERS | OWN_PROCESS)

static const struct kernel_context *kernels(void) {
    return &comm->sched.exec.kernels;
}

static void sum_eagerly(size_t count, int salt, bool takes_request) {
    struct buffer buffer = buffer_with_pattern(count, salt);
    ferry_request *request;
    OK(ferry_all_reduce(buffer.at, buffer.at, count, U32, FERRY_SUM, comm,
                        OPTIONS(.request = takes_request ? &request : NULL)));
    if (takes_request)
        join(request);
    expect_sum(buffer, salt);
}

CASE(the_proof_waits_for_a_collective_that_all_ranks_wait_for, UNPROVED) {
    sum_eagerly(100, 0, true);
    sum_eagerly(100, 1, IS_LAST);
    sum_eagerly(100, 2, !IS_LAST);
    CHECK(!atomic_load(&kernels()->is_proof_over));
    sum_eagerly(100000, 3, false);
    CHECK(kernels()->proved && kernels()->proved->figures.way == MAILBOX_DMA_BUF);
    CHECK(kernels()->proved->figures.rounds > 64 && submit_count(&comm->submitter) == 4);
}

CASE(a_captured_message_cannot_run_the_proof, UNPROVED) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    capture_begin(stream);
    FAILS(ferry_send(buffer.at, 100, U32, NEXT, comm, BLOCKING), FERRY_UNSUPPORTED,
          "have not proved");
    OK(ferry_all_reduce(buffer.at, buffer.at, 100, U32, FERRY_SUM, comm, BLOCKING));
    struct graph *graph = capture_end(stream);
    graph_launch(graph, stream);
    expect_sum(buffer, 0);
    graph_destroy(graph);
}

CASE(ranks_that_share_a_card_prove_only_for_a_graph, UNPROVED | AUTO_PATH) {
    device->card_id = 1;
    sum_eagerly(100, 0, false);
    CHECK(!atomic_load(&kernels()->is_proof_over));
    struct buffer buffer = buffer_with_pattern(100, 1);
    struct graph *graph = graph_of_sum(buffer, comm);
    graph_launch(graph, stream);
    expect_sum(buffer, 1);
    sum_eagerly(100, 2, false);
    CHECK(kernels()->eager_rounds == 0);
    graph_destroy(graph);
}

static ferry_result capture_alone(void) {
    struct buffer buffer = buffer_poisoned(4);
    capture_begin(stream);
    ferry_result result = ferry_all_reduce(buffer.at, buffer.at, 4, U32, FERRY_SUM, comm, BLOCKING);
    graph_destroy(capture_end(stream));
    buffer_free(buffer);
    return result;
}

CASE(a_rank_that_dies_before_the_proof_is_named, UNPROVED | ENDS_IN_ERROR | KILLS_A_RANK) {
    if (IS_LAST)
        raise(SIGKILL);
    FAILS(capture_alone(), FERRY_PEER_LOST, "as the ranks proved their kernels");
    SAYS_FORMATTED("rank %d (pid ", size - 1);
}

CASE(a_rank_that_does_not_capture_is_named, UNPROVED | ENDS_IN_ERROR) {
    comm->timeout = SECOND;
    if (!IS_LAST)
        CHECK(capture_alone() == FERRY_TIMEOUT);
    await_failure(comm);
    SAYS_FORMATTED("rank %d", size - 1);
    SAYS("all ranks must capture a call, or none");
}

/* ---- Faults ---- */

static void expect_right_replays(void) {
    static const size_t counts[] = {3, 700, 40000};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        struct buffer buffer = buffer_aligned(counts[i]);
        struct graph *graph = graph_of_sum(buffer, comm);
        for (int salt = 0; salt < 8; salt++) {
            buffer_refill(buffer, salt);
            graph_launch(graph, stream);
            pull_sum(buffer, salt);
            sum_eagerly(counts[i], salt, salt % 2);
        }
        graph_destroy(graph);
        buffer_free(buffer);
    }
}

static void expect_refusal(const char *reason) {
    CHECK(atomic_load(&kernels()->is_proof_over));
    FAILS(capture_alone(), FERRY_UNSUPPORTED, reason);
    SAYS("--enforce-eager");
    sum_eagerly(100, 1, false);
    CHECK(kernels()->eager_rounds == 0);
}

static void prove_with(const char *faults, int of_rank) {
    if (rank == of_rank)
        ze_inject(faults);
    sum_eagerly(100, 0, false);
}

static void expect_memmap(const char *faults, int of_rank) {
    prove_with(faults, of_rank);
    CHECK(kernels()->proved && kernels()->proved->figures.way == MAILBOX_MEMMAP);
    expect_right_replays();
}

CASE(a_refused_export_leaves_the_other_mailboxes, UNPROVED) {
    expect_memmap("no-dma-buf", 0);
}

CASE(a_refused_import_leaves_the_other_mailboxes, UNPROVED) {
    expect_memmap("no-dma-buf", size - 1);
}

CASE(an_import_that_shares_nothing_leaves_the_other_mailboxes, UNPROVED) {
    expect_memmap("private-mailbox", size - 1);
}

CASE(one_rank_without_mailboxes_keeps_all_to_copies, UNPROVED) {
    prove_with("no-dma-buf,no-memmap", size - 1);
    expect_refusal("with dma-buf mailboxes, on rank ");
    FAILS(capture_alone(), FERRY_UNSUPPORTED, "with memmap mailboxes, on rank ");
}

CASE(one_rank_without_a_compiler_keeps_all_to_copies, UNPROVED) {
    prove_with("no-module", size - 1);
    expect_refusal("ZE_RESULT_ERROR_MODULE_BUILD_FAILURE");
}

CASE(stale_loads_fail_the_proof, UNPROVED) {
    prove_with("stale-loads", size - 1);
    expect_refusal("the CPU's store");
}

CASE(stores_that_land_out_of_order_do_no_harm, UNPROVED) {
    prove_with("reordered-stores", size - 1);
    expect_right_replays();
}

/* The proof sees these only by chance. */
static void expect_right_or_refused(const char *faults, const char *reason) {
    prove_with(faults, size - 1);
    if (kernels()->proved)
        expect_right_replays();
    else
        expect_refusal(reason);
}

CASE(torn_stores_do_no_harm, UNPROVED) {
    expect_right_or_refused("torn-stores,torn-words", "landed in parts");
}

CASE(late_loads_do_no_harm, UNPROVED) {
    expect_right_or_refused("late-loads", "differs from the CPU's");
}

CASE(words_that_tear_after_the_proof_do_no_harm, ARC_ONLY | OWN_PROCESS) {
    ze_inject("torn-stores,torn-words");
    expect_right_replays();
}
