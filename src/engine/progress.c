#include "engine/progress.h"

#include "base/cores.h"
#include "base/trace_file.h"
#include "engine/aside.h"
#include "engine/attachment.h"
#include "engine/copier.h"
#include "engine/engine.h"
#include "engine/stream.h"
#include "engine/trace.h"
#include "shm/doorbell.h"

/* A few times what it costs to sleep and be woken. */
#define SPIN (200 * MICROSECOND)
/* Longer than the gaps between a device's chunks, since a nap there would stall the link. */
#define DEVICE_SPIN (2 * MILLISECOND)
/* How often a waiting thread asks the driver whether the device is still well. */
#define DEVICE_CHECK_INTERVAL (100 * MILLISECOND)

static atomic_int host_ordered_device_tasks;
static _Thread_local volatile bool making_pass;

static bool is_host_ordered_on_device(const struct task *task) {
    return task->device && !task->stream_ordered;
}

bool progress_has_host_ordered_work(void) {
    return atomic_load(&host_ordered_device_tasks) > 0;
}

bool progress_is_interrupted(void) {
    return making_pass;
}

void progress_forget_after_fork(void) {
    atomic_store(&host_ordered_device_tasks, 0);
}

ferry_result progress_watch_stream(struct task *task) {
    return is_host_ordered_on_device(task) ? proxy_watch_stream(task) : FERRY_OK;
}

void progress_submit(struct task *task) {
    struct endpoint *endpoint = task->endpoint;
    bool on_heap = !task_is_on_stack(task);
    task_retain(task);
    if (is_host_ordered_on_device(task))
        atomic_fetch_add(&host_ordered_device_tasks, 1);
    atomic_fetch_add(&endpoint->outstanding, 1);
    task->next = atomic_load_explicit(&endpoint->inbox, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&endpoint->inbox, &task->next, task)) {
    }
    arena_ring(&endpoint->arena);
    if (on_heap)
        engine_enlist(endpoint);
}

void progress_begin(struct task *task) {
    task->record_number = recorder_begin(&task->endpoint->watch.recorder, &task->record);
    if (task->endpoint->trace)
        trace_call_begins(task);
}

void progress_conclude(struct task *task, ferry_result result) {
    struct endpoint *endpoint = task->endpoint;
    void (*on_finish)(void *) = task->on_finish;
    void *context = task->on_finish_context;
    recorder_end(&endpoint->watch.recorder, &task->record, task->record_number, result == FERRY_OK,
                 task->bytes_sent, task->bytes_received);
    if (endpoint->trace)
        trace_call_ends(task, result);
    atomic_store_explicit(&task->result, result, memory_order_release);
    if (on_finish)
        on_finish(context);
}

void progress_finish(struct task *task, ferry_result result) {
    struct endpoint *endpoint = task->endpoint;
    bool on_heap = !task_is_on_stack(task);
    if (is_host_ordered_on_device(task))
        atomic_fetch_sub(&host_ordered_device_tasks, 1);
    progress_conclude(task, result);
    atomic_fetch_sub(&endpoint->outstanding, 1);
    /* This also wakes peers that sleep on a counter that the GPU wrote. */
    arena_ring(&endpoint->arena);
    endpoint->watch.pass.moved = true;
    if (on_heap)
        task_release(task);
}

bool progress_task_is_ready(struct task *task, struct wait *wait) {
    struct endpoint *endpoint = task->endpoint;
    /* Asking wait_for about what is long over would restart the clock of the wait after it. */
    return atomic_load(&task->ready) ||
           wait_for(&endpoint->watch, wait, condition_at(&task->ready, endpoint->arena.rank, 1));
}

static void empty_inbox(struct endpoint *endpoint) {
    if (!atomic_load(&endpoint->inbox))
        return;
    struct task *oldest = NULL;
    for (struct task *task = atomic_exchange(&endpoint->inbox, NULL), *older; task; task = older) {
        older = task->next;
        task->next = oldest;
        oldest = task;
    }
    for (struct task *task = oldest, *newer; task; task = newer) {
        newer = task->next;
        progress_begin(task);
        if (task->is_transfer)
            transfers_add(endpoint, (struct transfer *)task);
        else
            stages_add(endpoint, (struct collective *)task);
    }
}

static void report_once(struct endpoint *endpoint) {
    if (endpoint->failure_reported || atomic_load(&endpoint->aborted_here))
        return;
    endpoint->failure_reported = true;
    ferry_result result = arena_failure(&endpoint->arena);
    if (endpoint->config.on_error)
        endpoint->config.on_error(endpoint->config.context, result, ferry_last_error());
    else
        log_line("%s", ferry_last_error());
}

static void fail_all(struct endpoint *endpoint) {
    if (!endpoint->failed_at)
        endpoint->failed_at = clock_now();
    note_about_failure(endpoint);
    stages_drop(&endpoint->stages, &endpoint->failing);
    transfers_drop(&endpoint->transfers, &endpoint->failing);
    bool give_up = atomic_load(&endpoint->device_is_broken) ||
                   clock_now() - endpoint->failed_at > DEVICE_GRACE;
    struct task_list tasks = task_list_take_all(&endpoint->failing);
    for (struct task *task; (task = task_list_take(&tasks));) {
        bool device_is_done = atomic_load(&task->jobs) == 0;
        if (task->stream_ordered) {
            report_once(endpoint);
            device_is_done = stream_release((struct collective *)task, give_up);
        }
        if (device_is_done || give_up)
            progress_finish(task, arena_failure(&endpoint->arena));
        else
            task_list_add(&endpoint->failing, task);
    }
    endpoint->watch.pass.must_poll = true;
}

static void end_probe(struct endpoint *endpoint) {
    watch_end_probe(&endpoint->watch,
                    atomic_load(&endpoint->waiters) || atomic_load(&endpoint->long_waiters));
    note_about_stall(endpoint);
    /* A job that is stuck is likely to be killed. */
    if (endpoint->trace)
        trace_file_flush();
}

bool progress_enter_pass(struct endpoint *endpoint, int64_t now) {
    making_pass = true;
    if (atomic_exchange_explicit(&endpoint->in_pass, true, memory_order_acquire)) {
        making_pass = false;
        return false;
    }
    watch_begin_pass(&endpoint->watch, now);
    return true;
}

void progress_leave_pass(struct endpoint *endpoint) {
    atomic_store_explicit(&endpoint->in_pass, false, memory_order_release);
    making_pass = false;
}

struct pass progress_pass(struct endpoint *endpoint, int64_t now) {
    if (!progress_enter_pass(endpoint, now))
        return (struct pass){.must_poll = true};
    empty_inbox(endpoint);
    if (!arena_has_failed(&endpoint->arena)) {
        stages_advance(endpoint);
        transfers_advance(endpoint);
        if (endpoint->watch.probing)
            end_probe(endpoint);
    }
    if (arena_has_failed(&endpoint->arena))
        fail_all(endpoint);
    struct pass pass = endpoint->watch.pass;
    progress_leave_pass(endpoint);
    return pass;
}

int64_t progress_spin(struct pass pass, int busy_threads) {
    if (pass.uses_device || pass.must_poll)
        return cores_per_rank() >= 2 ? DEVICE_SPIN : 0;
    return cores_per_rank() >= busy_threads ? SPIN : 0;
}

static bool is_over(struct endpoint *endpoint, const struct task *task) {
    return task ? task_has_finished(task) : atomic_load(&endpoint->outstanding) == 0;
}

/* Until the deadline or the next device check. The engine's thread stands back meanwhile, which
 * saves a hand-over at the end, and a core. */
static void drive(struct endpoint *endpoint, const struct task *task, struct rest *rest,
                  int64_t deadline) {
    atomic_fetch_add(&endpoint->waiters, 1);
    /* A call that finishes in its first pass never reads the clock. */
    for (int64_t now = 0; now < deadline;) {
        struct pass pass = progress_pass(endpoint, now);
        if (is_over(endpoint, task))
            break;
        if (!now)
            deadline = MIN(deadline, clock_now() + DEVICE_CHECK_INTERVAL);
        if (pass.moved) {
            *rest = (struct rest){0};
            now = clock_now();
        } else {
            int64_t spin = progress_spin(pass, endpoint->net ? 2 : 1);
            now = rest_after(rest, &endpoint->arena, pass, spin, deadline);
        }
    }
    if (atomic_fetch_sub(&endpoint->waiters, 1) == 1 && atomic_load(&endpoint->outstanding))
        engine_enlist(endpoint);
}

void progress_wait(struct endpoint *endpoint, const struct task *task, int64_t deadline) {
    /* It outlasts the device checks, so that a long wait does not spin anew after each. */
    struct rest rest = {0};
    if (!is_over(endpoint, task))
        drive(endpoint, task, &rest, deadline);
    if (is_over(endpoint, task))
        return;
    atomic_fetch_add(&endpoint->long_waiters, 1);
    while (!is_over(endpoint, task)) {
        attachments_check(endpoint);
        if (clock_now() >= deadline)
            break;
        drive(endpoint, task, &rest, deadline);
    }
    atomic_fetch_sub(&endpoint->long_waiters, 1);
}
