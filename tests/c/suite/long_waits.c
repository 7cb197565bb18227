/* Which waits time out, which get a line on stderr, and which a destroy gives up. */
#include "comm/comm.h"
#include "suite.h"

#define A_DAY_MS (24L * 3600 * 1000)

/* Keeps the progress thread off a communicator that has no ops yet, so that its time can be faked.
 */
static void stop_clock(ferry_comm *of) {
    atomic_fetch_add(&of->progress.pollers, 1);
}

static void pass_time(ferry_comm *of, int64_t duration) {
    for (int64_t now = clock_now(), end = now + duration; now < end; now += SECOND / 4)
        sched_poll(&of->sched, now);
    of->sched.watchdog.next_tick = 0;
}

static void start_clock(ferry_comm *of) {
    atomic_fetch_sub(&of->progress.pollers, 1);
    progress_thread_enlist(&of->progress);
}

struct posting {
    bool sends;
    int peer, tag;
};

static ferry_request *post(ferry_comm *on, struct posting what, struct buffer buffer,
                           int64_t timeout_ms) {
    ferry_request *request;
    const ferry_options *options =
        OPTIONS(.request = &request, .tag = what.tag, .timeout_ms = timeout_ms);
    OK(what.sends ? ferry_send(buffer.at, buffer.count, U32, what.peer, on, options)
                  : ferry_recv(buffer.at, buffer.count, U32, what.peer, on, options));
    return request;
}

/* The last is awaited, and nothing that it needs is among the others. */
CASE(messages_that_nobody_waits_for_do_not_time_out, HOST_ONLY | NEEDS_PEERS) {
    static const struct posting postings[] = {{true, 1, 0},  {true, 1, 5},
                                              {false, 1, 0}, {false, FERRY_ANY_RANK, 0},
                                              {false, 1, 6}, {false, FERRY_ANY_RANK, 7},
                                              {false, 1, 8}};
    enum { COUNT = COUNT_OF(postings) };
    struct buffer buffers[COUNT] = {0};
    ferry_request *requests[COUNT] = {0};
    stop_clock(comm);
    for (int i = 0; i < COUNT && rank < 2; i++)
        buffers[i] = postings[i].sends == (rank == 0) ? buffer_with_pattern(20 * chunk_words(), i)
                                                      : buffer_poisoned(20 * chunk_words());
    for (int i = 0; i < COUNT && rank == 0; i++)
        requests[i] = post(comm, postings[i], buffers[i], i == COUNT - 1 ? A_DAY_MS : 30000);
    if (rank == 0) {
        ferry_expect(requests[COUNT - 1]);
        pass_time(comm, 50 * SECOND);
    }
    start_clock(comm);
    OK(ferry_barrier(comm, NULL));
    for (int i = 0; i < COUNT && rank == 1; i++)
        requests[i] =
            post(comm, (struct posting){!postings[i].sends, 0, postings[i].tag}, buffers[i], 0);
    for (int i = 0; i < COUNT && rank < 2; i++) {
        join(requests[i]);
        expect_pattern(buffers[i], !postings[i].sends, i);
    }
    OK(ferry_barrier(comm, NULL));
}

/* The second message of each pair is the one that is awaited, and the first holds it back. */
CASE(a_message_that_holds_up_an_awaited_one_times_out, HOST_ONLY | NEEDS_PEERS | MEETS_AN_ERROR) {
    static const struct {
        struct posting first, second;
        bool overlap;
    } pairs[] = {
        {{true, 1, 0}, {true, 1, 0}, false},
        {{true, 1, 5}, {true, 1, 6}, false},
        {{false, 1, 0}, {false, 1, 0}, false},
        {{false, FERRY_ANY_RANK, 0}, {false, 1, 0}, false},
        {{false, 1, 0}, {false, FERRY_ANY_RANK, 0}, false},
        {{false, 1, 5}, {false, 1, 0}, true},
    };
    struct buffer one = buffer_poisoned(20 * chunk_words()), other = buffer_poisoned(one.count);
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        ferry_comm *own = duplicate_comm();
        if (rank == 0) {
            stop_clock(own);
            ferry_request *first = post(own, pairs[i].first, one, 5000);
            ferry_request *second =
                post(own, pairs[i].second, pairs[i].overlap ? one : other, A_DAY_MS);
            pass_time(own, 10 * SECOND);
            ferry_expect(second);
            pass_time(own, 4 * SECOND);
            OK(ferry_comm_error(own));
            pass_time(own, 2 * SECOND);
            FAILS(ferry_comm_error(own), FERRY_TIMEOUT, "rank 0 timed out after 5 s in ");
            start_clock(own);
            ferry_request_free(first);
            ferry_request_free(second);
        }
        await_failure(own);
        CHECK(ferry_comm_destroy(own) == FERRY_TIMEOUT);
    }
    buffer_free(one);
    buffer_free(other);
}

CASE(a_wait_of_a_minute_gets_one_line, HOST_ONLY | THREE_OR_MORE | OWN_PROCESS | ONE_HOST) {
    const char *said = "";
    for (int number = 1; number <= 2; number++) {
        ferry_request *request;
        stop_clock(comm);
        if (IS_LAST)
            meet_all_ranks();
        for (int turn = 0; turn < size - 1 && IS_LAST; turn++)
            meet_all_ranks();
        OK(ferry_barrier(comm, OPTIONS(.request = &request, .timeout_ms = A_DAY_MS)));
        pass_time(comm, SECOND);
        if (!IS_LAST)
            meet_all_ranks();
        for (int turn = 0; turn < size - 1 && !IS_LAST; turn++) {
            if (turn == rank) {
                log_capture();
                pass_time(comm, 55 * SECOND);
                CHECK_THAT(!*(said = log_release()), "%s", said);
                log_capture();
                pass_time(comm, 200 * SECOND);
                said = log_release();
            }
            meet_all_ranks();
        }
        char line[200];
        snprintf(line, sizeof line,
                 "ferry: rank 0 has spent a minute in barrier #%d waiting for rank %d, which %s\n",
                 number, size - 1,
                 number == 1 ? "has finished no call" : "last finished barrier #1");
        CHECK_THAT(strcmp(said, rank ? "" : line) == 0, "%s", said);
        start_clock(comm);
        join(request);
    }
}

/* Rank 0's call has stood still for 10 s when it destroys the communicator. */
static void destroy_in_a_call(struct buffer buffer, bool sends, bool joins) {
    ferry_request *request;
    stop_clock(comm);
    if (sends)
        request = post(comm, (struct posting){true, 1, 3}, buffer, A_DAY_MS);
    else
        OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                            OPTIONS(.request = &request, .timeout_ms = A_DAY_MS)));
    ferry_expect(request);
    if (joins)
        OK(ferry_join(request, stream));
    pass_time(comm, 10 * SECOND);
    start_clock(comm);
    meet_all_ranks();
    ferry_result result = ferry_comm_destroy(comm);
    CHECK_THAT(result == (joins ? FERRY_OK : FERRY_PEER_LOST), "%s", ferry_last_error());
    comm = NULL;
    ferry_request_free(request);
    CHECK(atomic_load(&errors_reported) == 0);
}

static void give_up(bool sends, const char *call) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    if (rank == 0) {
        destroy_in_a_call(buffer, sends, false);
    } else {
        meet_all_ranks();
        await_failure(comm);
    }
    SAYS_FORMATTED("rank 0 destroyed the communicator while it was in %s", call);
    buffer_free(buffer);
}

CASE(destroy_gives_up_a_send_that_is_not_received, HOST_ONLY | NEEDS_PEERS | ENDS_IN_ERROR) {
    give_up(true, "send to rank 1");
}

CASE(destroy_gives_up_a_collective_that_nobody_joins, COPY_PATH | NEEDS_PEERS | ENDS_IN_ERROR) {
    give_up(false, "all_reduce #1 waiting for rank");
}

CASE(destroy_waits_for_a_call_that_a_stream_waits_for,
     SIM_ONLY | COPY_PATH | NEEDS_PEERS | OWN_QUEUES) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    if (rank == 0 && in_stream_order()) {
        destroy_in_a_call(buffer, false, true);
    } else {
        meet_all_ranks();
        sleep_for(300 * MILLISECOND);
        OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm, BLOCKING));
    }
    expect_sum(buffer, 0);
}

/* The send moves for longer than a destroy waits for a call that stands still. */
CASE(destroy_finishes_a_slow_send_beside_an_idle_receive, HOST_ONLY | NEEDS_PEERS) {
    enum { MESSAGES = 9 };
    struct buffer buffer = rank ? buffer_poisoned(100) : buffer_with_pattern(100, 0);
    struct buffer idle = buffer_poisoned(1);
    for (int i = 0; i < MESSAGES && rank == 0; i++)
        ferry_request_free(post(comm, (struct posting){true, 1, 1}, buffer, 0));
    if (rank == 0)
        ferry_request_free(post(comm, (struct posting){false, 1, 0}, idle, 0));
    for (int i = 0; i < MESSAGES && rank == 1; i++) {
        sleep_for(400 * MILLISECOND);
        join(post(comm, (struct posting){false, 0, 1}, buffer, 0));
        pull_pattern(buffer, 0, 0);
    }
    OK(ferry_comm_destroy(comm));
    comm = NULL;
    buffer_free(buffer);
    expect_unwritten(idle);
}
