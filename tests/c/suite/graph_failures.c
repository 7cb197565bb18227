/* Whatever goes wrong in a replay ends its waits, and is named as it is for an eager call. */
#include "comm/comm.h"
#include "devices.h"
#include "graphs.h"
#include "sim/device.h"

#include <signal.h>

#define FAULT (NEEDS_KERNELS | NEEDS_PEERS | ENDS_IN_ERROR)
#define PASSING_FAULT (NEEDS_KERNELS | NEEDS_PEERS | MEETS_AN_ERROR)

/* Returns the failure that a replay must meet. The handler has run before the stream goes on. */
static ferry_result failed_replay(struct graph *graph) {
    graph_launch(graph, stream);
    finish_stream();
    CHECK_THAT(atomic_load(&errors_reported) == 1, "rank %d's handler has run %d times", rank,
               atomic_load(&errors_reported));
    return ferry_comm_error(comm);
}

static void expect_poison(struct buffer buffer) {
    buffer_pull(buffer);
    for (size_t at = 0; is_on_ze_kernels() && at < buffer.count; at++)
        if (buffer.host[at] == UINT32_MAX) /* as an aborted replay leaves it there */
            buffer.host[at] = POISON;
    check_poison(buffer.host, buffer.count);
    buffer_free(buffer);
}

/* ---- Mismatches ---- */

static const char *const collective_differences[] = {
    "called all_reduce",
    "float32, sum",
    "uint32, max",
    "uint32, root 1",
    "called broadcast",
    "sends 8 bytes to rank ",
    "a collective was refused on rank ",
};

static ferry_result disagree(size_t how, uint32_t *in, uint32_t *out, size_t count) {
    size_t to[FERRY_MAX_RANKS], from[FERRY_MAX_RANKS];
    void *sends[FERRY_MAX_RANKS], *recvs[FERRY_MAX_RANKS];
    for (int peer = 0; peer < size; peer++) {
        sends[peer] = in;
        recvs[peer] = out + 2 * (size_t)peer;
        to[peer] = 2;
        from[peer] = peer == rank ? 2 : 1;
    }
    switch (how) {
    case 0:
        return ferry_all_reduce(in, out, IS_LAST ? 3 : count, U32, FERRY_SUM, comm, BLOCKING);
    case 1:
        return ferry_all_reduce(in, out, count, IS_LAST ? FERRY_FLOAT32 : U32, FERRY_SUM, comm,
                                BLOCKING);
    case 2:
        return ferry_all_reduce(in, out, count, U32, IS_LAST ? FERRY_MAX : FERRY_SUM, comm,
                                BLOCKING);
    case 3:
        return ferry_broadcast(in, out, count, U32, IS_LAST, comm, BLOCKING);
    case 4:
        return call_even(IS_LAST ? KIND_BROADCAST : KIND_ALL_REDUCE, in, out, count, 0, comm,
                         BLOCKING);
    case 5:
        return ferry_all_to_all_v((const void *const *)sends, to, recvs, from, U32, comm, BLOCKING);
    default:
        if (IS_LAST)
            FAILS(ferry_all_reduce(NULL, out, count, U32, FERRY_SUM, comm, BLOCKING),
                  FERRY_INVALID_ARGUMENT, "send is NULL");
        return ferry_all_reduce(in, out, count, U32, FERRY_SUM, comm, BLOCKING);
    }
}

/* No rank replays until all have captured, or a capture would meet the failure. */
CASE(a_mismatch_in_a_replay_is_named_and_writes_no_output, PASSING_FAULT) {
    ferry_comm *parent = comm;
    for (size_t i = 0; i < 2 * COUNT_OF(collective_differences); i++) {
        OK(ferry_comm_split(parent, 0, rank, &comm, NULL));
        struct buffer in = buffer_with_pattern(i % 2 ? 100000 : 16, 0);
        struct buffer out = buffer_poisoned(in.count);
        atomic_store(&errors_reported, 0);
        capture_begin(stream);
        OK(disagree(i / 2, in.at, out.at, in.count));
        struct graph *graph = capture_end(stream);
        OK(ferry_barrier(parent, NULL));
        FAILS(failed_replay(graph), FERRY_MISMATCH, collective_differences[i / 2]);
        CHECK(failed_replay(graph) == FERRY_MISMATCH);
        expect_poison(out);
        expect_pattern(in, rank, 0);
        OK(ferry_barrier(parent, NULL));
        CHECK(ferry_comm_destroy(comm) == FERRY_MISMATCH);
        graph_destroy(graph);
    }
    comm = parent;
}

CASE(a_mismatch_of_replayed_messages_is_named_and_writes_no_output, PASSING_FAULT) {
    static const struct {
        size_t count;
        ferry_dtype dtype;
        int tag;
        const char *words;
    } sends[] = {
        {3, U32, 0, "rank 0 sent 12 bytes to rank 1, whose recv takes 20000"},
        {300000, U32, 0, "rank 0 sent 1200000 bytes to rank 1, whose recv takes 20000"},
        {5000, FERRY_FLOAT32, 0, "rank 0 sent float32 to rank 1, whose recv takes uint32"},
        {5000, U32, 4, "rank 0 sent tag 4 to rank 1, whose recv takes tag 0"},
    };
    ferry_comm *parent = comm;
    for (size_t i = 0; i < COUNT_OF(sends); i++) {
        OK(ferry_comm_split(parent, 0, rank, &comm, NULL));
        if (is_on_ze_kernels())
            prove_kernels(comm);
        struct buffer out = buffer_with_pattern(sends[i].count, 0), in = buffer_poisoned(5000);
        atomic_store(&errors_reported, 0);
        capture_begin(stream);
        if (rank == 0)
            OK(ferry_send(out.at, out.count, sends[i].dtype, 1, comm,
                          OPTIONS(.tag = sends[i].tag)));
        if (rank == 1)
            OK(ferry_recv(in.at, in.count, U32, 0, comm, BLOCKING));
        struct graph *graph = capture_end(stream);
        OK(ferry_barrier(parent, NULL));
        if (rank == 0)
            graph_launch(graph, stream);
        if (rank == 1)
            CHECK(failed_replay(graph) == FERRY_MISMATCH);
        await_failure(comm);
        expect_poison(in);
        OK(ferry_barrier(parent, NULL));
        FAILS(ferry_comm_destroy(comm), FERRY_MISMATCH, sends[i].words);
        graph_destroy(graph);
        buffer_free(out);
    }
    comm = parent;
}

/* ---- Ranks that do not come ---- */

struct replayed_sum {
    struct buffer buffer;
    struct graph *graph;
};

/* Returns a graph that all ranks have replayed once. */
static struct replayed_sum replay_once(int64_t timeout_ms) {
    struct buffer buffer = buffer_with_pattern(30000, 0);
    capture_begin(stream);
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                        OPTIONS(.timeout_ms = timeout_ms)));
    struct graph *graph = capture_end(stream);
    OK(ferry_barrier(comm, NULL));
    graph_launch(graph, stream);
    pull_sum(buffer, 0);
    meet_all_ranks();
    return (struct replayed_sum){buffer, graph};
}

static void free_sum(struct replayed_sum sum) {
    graph_destroy(sum.graph);
    buffer_free(sum.buffer);
}

CASE(a_rank_that_is_killed_between_replays_is_named, FAULT | KILLS_A_RANK) {
    struct replayed_sum sum = replay_once(0);
    if (IS_LAST)
        raise(SIGKILL);
    FAILS(failed_replay(sum.graph), FERRY_PEER_LOST, ") ended during all_reduce #2 in a graph");
    SAYS_FORMATTED("rank %d (pid ", size - 1);
    free_sum(sum);
}

/* The dead rank has posted its first step, so rank 0's kernel waits only for the late one. */
CASE(a_death_in_a_replay_is_seen_while_another_rank_is_late, FAULT | KILLS_A_RANK | THREE_OR_MORE) {
    struct replayed_sum sum = replay_once(0);
    if (IS_LAST) {
        graph_launch(sum.graph, stream);
        sleep_for(100 * MILLISECOND);
        raise(SIGKILL);
    }
    if (rank == 0)
        CHECK(failed_replay(sum.graph) == FERRY_PEER_LOST);
    await_failure(comm);
    SAYS_FORMATTED("rank %d (pid ", size - 1);
    free_sum(sum);
}

CASE(replayed_messages_see_their_peer_die, FAULT | KILLS_A_RANK) {
    struct buffer buffer = buffer_poisoned(300000);
    capture_begin(stream);
    OK(rank % 2 ? ferry_send(buffer.at, buffer.count, U32, size - 1, comm, BLOCKING)
                : ferry_recv(buffer.at, buffer.count, U32, size - 1, comm, BLOCKING));
    struct graph *graph = capture_end(stream);
    meet_all_ranks();
    if (IS_LAST)
        raise(SIGKILL);
    CHECK(failed_replay(graph) == FERRY_PEER_LOST);
    SAYS_FORMATTED("rank %d (pid ", size - 1);
    SAYS_FORMATTED(" rank %d in a graph", size - 1);
    graph_destroy(graph);
    expect_poison(buffer);
}

CASE(a_rank_that_is_late_for_a_replay_is_named, FAULT) {
    struct replayed_sum sum = replay_once(1500);
    CHECK(IS_LAST || failed_replay(sum.graph) == FERRY_TIMEOUT);
    await_failure(comm);
    SAYS("timed out after 1.5 s in all_reduce #2 in a graph");
    SAYS_FORMATTED("waiting for rank %d, which last finished ", size - 1);
    free_sum(sum);
}

/* For a test that looks at the job meanwhile. It is told rank 0's pid. */
CASE(a_replay_is_held_up_until_stdin_ends, BY_NAME) {
    struct replayed_sum sum = replay_once(0);
    CHECK(rank || dprintf(STDOUT_FILENO, "%d\n", getpid()) > 0);
    while (IS_LAST && getchar() != EOF)
        continue;
    buffer_refill(sum.buffer, 1);
    graph_launch(sum.graph, stream);
    pull_sum(sum.buffer, 1);
    free_sum(sum);
}

static void leave_between_replays(bool by_exit) {
    struct replayed_sum sum = replay_once(0);
    if (IS_LAST && by_exit) {
        devices_stay_open();
        exit(EXIT_SUCCESS);
    }
    if (!IS_LAST) {
        FAILS(failed_replay(sum.graph), FERRY_PEER_LOST, " during all_reduce #2 in a graph");
        SAYS_FORMATTED("rank %d (pid ", size - 1);
        SAYS(") left during");
    }
    CHECK((ferry_comm_destroy(comm) == FERRY_OK) == IS_LAST);
    comm = NULL;
    free_sum(sum);
}

CASE(a_rank_that_has_left_is_named_in_a_replay, PASSING_FAULT) {
    leave_between_replays(false);
}

CASE(a_rank_that_has_exited_is_named_in_a_replay, PASSING_FAULT | OWN_PROCESS) {
    leave_between_replays(true);
}

/* Rank 0 never replays. The last rank aborts its own replay, which its handler does not hear of. */
CASE(an_abort_ends_the_replays_of_every_rank, FAULT) {
    struct replayed_sum sum = replay_once(0);
    if (IS_LAST) {
        graph_launch(sum.graph, stream);
        graph_launch(sum.graph, stream);
        sleep_for(50 * MILLISECOND);
        OK(ferry_comm_abort(comm));
        finish_stream();
        CHECK(atomic_load(&errors_reported) == 0);
    } else if (rank > 0) {
        CHECK(failed_replay(sum.graph) == FERRY_ABORTED);
    }
    await_failure(comm);
    SAYS_FORMATTED("rank %d aborted", size - 1);
    free_sum(sum);
}

/* No rank may go on as if such a replay had worked, even though all of them make it. */
CASE(a_replay_after_a_failure_fails_too, FAULT) {
    ferry_comm *side = duplicate_comm();
    struct replayed_sum sum = replay_once(0);
    if (IS_LAST)
        OK(ferry_comm_abort(comm));
    /* Until a watchdog has seen the failure, a replay may still end, with the right data. */
    while (!kernel_load(&kernel_own_report(&comm->arena, KERNEL_REPLAYS)->has_failed[0].word))
        sleep_for(MILLISECOND);
    OK(ferry_barrier(side, NULL));
    if (IS_LAST)
        graph_launch(sum.graph, stream);
    else
        CHECK(failed_replay(sum.graph) == FERRY_ABORTED);
    free_sum(sum);
    OK(ferry_barrier(side, NULL));
    OK(ferry_comm_destroy(side));
}

/* ---- Corruption ---- */

static void count_error(void *count, ferry_result result, const char *message) {
    (void)result, (void)message;
    atomic_fetch_add((atomic_int *)count, 1);
}

/* FERRY_VERIFY gives tags even to a call that would have a fence. */
CASE(a_flip_in_a_replay_is_caught, PASSING_FAULT | SIM_ONLY | NO_COMM) {
    ferry_config config = {sizeof config, .on_error = count_error, .context = &errors_reported};
    setenv("FERRY_VERIFY", "1", true);
    for (int is_message = 0; is_message < 2; is_message++) {
        OK(ferry_comm_create_from_env(&comm, &config));
        struct buffer buffer = buffer_with_pattern(100000, 0);
        atomic_store(&errors_reported, 0);
        capture_begin(stream);
        if (!is_message)
            OK(ferry_broadcast(buffer.at, buffer.at, buffer.count, U32, 1, comm, BLOCKING));
        else if (rank < 2)
            OK(rank ? ferry_send(buffer.at, buffer.count, U32, 0, comm, BLOCKING)
                    : ferry_recv(buffer.at, buffer.count, U32, 1, comm, BLOCKING));
        struct graph *graph = capture_end(stream);
        sim_device_flip_in_kernel(rank == 1 ? 100 : 0);
        if (rank == 0)
            CHECK(failed_replay(graph) == FERRY_CORRUPTED);
        else
            graph_launch(graph, stream);
        await_failure(comm);
        FAILS(ferry_comm_destroy(comm), FERRY_CORRUPTED,
              " in a graph, between rank 1's kernel and");
        graph_destroy(graph);
        buffer_free(buffer);
    }
    comm = NULL;
}

CASE(a_flip_in_an_eager_kernel_is_caught, PASSING_FAULT | SIM_ONLY | NO_COMM) {
    setenv("FERRY_PATH", "checked", true);
    OK(ferry_comm_create_from_env(&comm, NULL));
    struct buffer buffer = buffer_with_pattern(1000, 0);
    sim_device_flip_in_kernel(IS_LAST ? 100 : 0);
    ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm, BLOCKING);
    await_failure(comm);
    FAILS(ferry_comm_destroy(comm), FERRY_CORRUPTED, "data was corrupted in all_reduce #1, ");
    SAYS_FORMATTED("between rank %d's kernel and", size - 1);
    comm = NULL;
    buffer_free(buffer);
}
