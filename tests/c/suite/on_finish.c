/* `on_finish` runs once for every call that was accepted, and before anyone gets the call's result.
 */
#include "suite.h"

struct callback {
    atomic_int entries, returns;
    pthread_mutex_t *lock; /* that it needs, or NULL */
};

/* Lasts long enough for another thread to see it running. */
static void run_callback(void *context) {
    struct callback *callback = context;
    atomic_fetch_add(&callback->entries, 1);
    if (callback->lock) {
        pthread_mutex_lock(callback->lock);
        pthread_mutex_unlock(callback->lock);
    }
    sleep_for(5 * MILLISECOND);
    atomic_fetch_add(&callback->returns, 1);
}

#define CALLING(callback) .on_finish = run_callback, .on_finish_context = (callback)

static void expect_one_call(struct callback *callback) {
    CHECK_THAT(callback->entries == 1 && callback->returns == 1, "rank %d: %d entries, %d returns",
               rank, callback->entries, callback->returns);
}

static ferry_request *start_sum(struct buffer buffer, ferry_comm *on, struct callback *callback) {
    ferry_request *request;
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, on,
                        OPTIONS(.request = &request, CALLING(callback))));
    return request;
}

/* Waits only once the progress thread is inside the callback, and frees the request. */
static ferry_result wait_during(ferry_request *request, struct callback *callback) {
    await_finishes(&callback->entries, 1);
    ferry_result result = ferry_wait(request, FERRY_FOREVER);
    expect_one_call(callback);
    ferry_request_free(request);
    return result;
}

CASE(on_finish_runs_once_before_a_wait_returns, ANYWHERE) {
    struct callback of_sum = {0}, of_send = {0}, of_recv = {0}, of_refused = {0};
    struct buffer sum = buffer_with_pattern(2 * chunk_words(), 0);
    struct buffer out = buffer_with_pattern(99, 1), in = buffer_poisoned(99);
    int previous = (rank + size - 1) % size;
    ferry_request *send, *recv;
    FAILS(ferry_send(out.at, 99, U32, size, comm, OPTIONS(CALLING(&of_refused))),
          FERRY_INVALID_ARGUMENT, "peer");
    OK(wait_during(start_sum(sum, comm, &of_sum), &of_sum));
    OK(ferry_send(out.at, 99, U32, (rank + 1) % size, comm,
                  OPTIONS(.request = &send, CALLING(&of_send))));
    OK(wait_during(send, &of_send));
    OK(ferry_recv(in.at, 99, U32, previous, comm, OPTIONS(.request = &recv, CALLING(&of_recv))));
    OK(wait_during(recv, &of_recv));
    expect_sum(sum, 0);
    expect_pattern(in, previous, 1);
    buffer_free(out);

    OK(ferry_comm_destroy(comm));
    comm = NULL;
    expect_one_call(&of_sum);
    expect_one_call(&of_send);
    expect_one_call(&of_recv);
    CHECK(of_refused.entries == 0);
}

static void *wait_for_request(void *request) {
    OK(ferry_wait(request, FERRY_FOREVER));
    return NULL;
}

/* A second thread waits on the communicator, so that either thread may run the callback. */
CASE(on_finish_runs_before_a_blocking_call_returns, HOST_ONLY) {
    ferry_request *request;
    pthread_t poller;
    OK(ferry_recv(NULL, 0, U32, rank, comm, OPTIONS(.request = &request)));
    CHECK(pthread_create(&poller, NULL, wait_for_request, request) == 0);
    for (int salt = 0; salt < 12; salt++) {
        struct callback callback = {0};
        struct buffer buffer = buffer_with_pattern(salt % 2 ? 3 : 20000, salt);
        sleep_for(salt % size == rank ? 2 * MILLISECOND : 0);
        OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, U32, FERRY_SUM, comm,
                            OPTIONS(CALLING(&callback))));
        expect_one_call(&callback);
        expect_sum(buffer, salt);
    }
    OK(ferry_send(NULL, 0, U32, rank, comm, NULL));
    pthread_join(poller, NULL);
    ferry_request_free(request);
}

/* Ferry waits a second for a running callback, and a busy machine can stop one for longer. */
CASE(a_thread_that_on_finish_wakes_gets_the_result, ANYWHERE) {
    for (int salt = 0; salt < 5; salt++) {
        struct callback callback = {0};
        struct buffer buffer = buffer_with_pattern(100, salt);
        ferry_request *request = start_sum(buffer, comm, &callback);
        await_finishes(&callback.entries, 1);
        int64_t woken_at = clock_now();
        OK(ferry_wait(request, 0));
        CHECK(callback.returns == 1 || clock_now() - woken_at >= SECOND);
        OK(wait_during(request, &callback));
        expect_sum(buffer, salt);
    }
}

CASE(a_thread_that_holds_a_lock_of_on_finish_can_still_wait, ANYWHERE) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct callback callback = {.lock = &lock};
    struct buffer buffer = buffer_with_pattern(100, 0);
    pthread_mutex_lock(&lock);
    ferry_request *request = start_sum(buffer, comm, &callback);
    await_finishes(&callback.entries, 1);
    OK(ferry_wait(request, FERRY_FOREVER));
    CHECK(callback.returns == 0);
    pthread_mutex_unlock(&lock);
    OK(wait_during(request, &callback));
    expect_sum(buffer, 0);
}

static void take_lock(void *lock) {
    pthread_mutex_lock(lock);
    pthread_mutex_unlock(lock);
}

static void *make_barriers(void *of_comm) {
    while (ferry_barrier(of_comm, NULL) == FERRY_OK)
        continue;
    return NULL;
}

/* The other thread's blocking calls run the callbacks, and must not keep this one from submitting.
 */
CASE(a_thread_that_holds_a_lock_of_on_finish_can_still_submit, HOST_ONLY | MEETS_AN_ERROR) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    ferry_comm *alone;
    pthread_t other;
    OK(ferry_comm_split(comm, rank, 0, &alone, NULL));
    CHECK(pthread_create(&other, NULL, make_barriers, alone) == 0);
    for (int i = 0; i < 2000; i++) {
        ferry_request *request;
        pthread_mutex_lock(&lock);
        OK(ferry_barrier(alone, FERRY_OPTIONS(.request = &request, .on_finish = take_lock,
                                              .on_finish_context = &lock)));
        pthread_mutex_unlock(&lock);
        ferry_request_free(request);
    }
    OK(ferry_barrier(alone, NULL));
    OK(ferry_comm_abort(alone));
    pthread_join(other, NULL);
    CHECK(ferry_comm_destroy(alone) == FERRY_ABORTED);
}

CASE(on_finish_runs_once_after_a_failure, NEEDS_PEERS | MEETS_AN_ERROR) {
    ferry_comm *own = duplicate_comm();
    struct callback callback = {0}, of_later = {0};
    struct buffer buffer = buffer_with_pattern(rank ? 8 : 9, 0);
    CHECK(wait_during(start_sum(buffer, own, &callback), &callback) == FERRY_MISMATCH);
    CHECK(ferry_barrier(own, OPTIONS(CALLING(&of_later))) == FERRY_MISMATCH);
    CHECK(ferry_comm_destroy(own) == FERRY_MISMATCH);
    expect_one_call(&callback);
    CHECK(of_later.entries == 0);
    buffer_free(buffer);
}

CASE(on_finish_runs_once_after_an_abort, NEEDS_PEERS | MEETS_AN_ERROR) {
    ferry_comm *own = duplicate_comm();
    struct callback of_sum = {0}, of_recv = {0};
    struct buffer buffer = buffer_with_pattern(8, 0);
    if (rank == 0) {
        ferry_request *sum = start_sum(buffer, own, &of_sum), *recv;
        OK(ferry_recv(NULL, 0, U32, 1, own, FERRY_OPTIONS(.request = &recv, CALLING(&of_recv))));
        OK(ferry_comm_abort(own));
        FAILS(wait_during(recv, &of_recv), FERRY_ABORTED, "rank 0 aborted");
        FAILS(wait_during(sum, &of_sum), FERRY_ABORTED, "rank 0 aborted");
    }
    await_failure(own);
    CHECK(ferry_comm_destroy(own) == FERRY_ABORTED);
    CHECK(of_sum.entries == (rank == 0) && of_recv.entries == (rank == 0));
    buffer_free(buffer);
}

/* The receives are plain and tagged, and from a named rank and from any. */
CASE(on_finish_runs_once_for_a_cancelled_receive, ANYWHERE) {
    struct callback callbacks[4] = {0};
    ferry_request *requests[4];
    struct buffer in = buffer_poisoned(10);
    for (int i = 0; i < 4; i++)
        OK(ferry_recv(in.at, 10, U32, i < 2 || device ? rank : FERRY_ANY_RANK, comm,
                      OPTIONS(.request = &requests[i], .tag = i % 2, CALLING(&callbacks[i]))));
    OK(ferry_comm_destroy(comm));
    comm = NULL;
    for (int i = 0; i < 4; i++) {
        expect_one_call(&callbacks[i]);
        FAILS(wait_during(requests[i], &callbacks[i]), FERRY_ABORTED, "destroyed");
    }
    buffer_pull(in);
    check_poison(in.host, 10);
    buffer_free(in);
}
