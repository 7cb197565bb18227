#include "engines.h"

#include "events.h"
#include "faults.h"
#include "launches.h"
#include "softze.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define HANG_CHECK_PERIOD (SECOND / 2)
#define LATENESS (SECOND / 20)
#define WORD_POLL_PERIOD (100 * MICROSECOND)
#define IDLE_BEFORE_EXIT (SECOND / 10)

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct ring *started_rings;
static int running_copies, running_kernels;
static bool held;
static pid_t engines_process; /* a forked child has no engine threads */
static uint64_t last_finish;

void announce_change(void) {
    pthread_cond_broadcast(&changed);
}

static struct timespec from_now(uint64_t nanoseconds) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t fraction = (uint64_t)now.tv_nsec + nanoseconds % SECOND;
    return (struct timespec){now.tv_sec + (time_t)(nanoseconds / SECOND + fraction / SECOND),
                             (long)(fraction % SECOND)};
}

static uint64_t nanoseconds_now(void) {
    struct timespec now = from_now(0);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static bool times_out(pthread_cond_t *condition, struct timespec deadline) {
    return pthread_cond_clockwait(condition, &driver_lock, CLOCK_MONOTONIC, &deadline) != 0;
}

ze_result_t wait_until(bool (*is_ready)(const void *), const void *subject, uint64_t nanoseconds) {
    struct timespec deadline = from_now(nanoseconds);
    for (bool expired = nanoseconds == 0;; expired = times_out(&changed, deadline)) {
        TRY(card_status());
        if (is_ready(subject))
            return ZE_RESULT_SUCCESS;
        /* The real driver looks for a hang only once a wait has lasted this long. */
        if (has_fired(HUNG) && nanoseconds >= HANG_CHECK_PERIOD)
            return ZE_RESULT_ERROR_DEVICE_LOST;
        if (expired)
            return ZE_RESULT_NOT_READY;
    }
}

bool has_passed(struct ticket ticket) {
    return !ticket.ring || ticket.ring->finished >= ticket.number;
}

struct ticket running_on(const struct ring *ring) {
    return (struct ticket){ring, ring->finished + 1};
}

static bool can_run(const struct command *command) {
    if (held || card_was_reset() || has_fired(STALL) || !has_passed(command->awaited_ticket))
        return false;
    if (command->awaited_event && !command->awaited_event->signalled)
        return false;
    if (command->awaited_word && atomic_load(command->awaited_word) != command->awaited_value)
        return false;
    return !fires(STALL) && !fires(HUNG);
}

static void dawdle(unsigned *seed) {
    if (rand_r(seed) % 16)
        return;
    pthread_mutex_unlock(&driver_lock);
    usleep((unsigned)rand_r(seed) % 300);
    pthread_mutex_lock(&driver_lock);
}

static void run_kernel(const struct launch *launch, unsigned *seed) {
    running_kernels++;
    bool has_ended = perform_launch(launch, (uint64_t)rand_r(seed));
    running_kernels--;
    announce_change();
    /* A launch that a reset has cut short never completes. */
    while (!has_ended) // NOLINT(bugprone-infinite-loop)
        pthread_cond_wait(&changed, &driver_lock);
}

static void execute(struct ring *ring, const struct command *command, unsigned *seed) {
    if (command->copy.bytes) {
        deliver_late_bytes(&ring->late);
        running_copies++;
        perform_copy(&command->copy, &ring->late);
        running_copies--;
    }
    if (command->launch)
        run_kernel(command->launch, seed);
    if (command->host_function) {
        pthread_mutex_unlock(&driver_lock);
        command->host_function(command->host_argument);
        pthread_mutex_lock(&driver_lock);
    }
    if (command->event_to_reset)
        command->event_to_reset->signalled = false;
    if (command->event_to_signal)
        command->event_to_signal->signalled = true;
}

static void wait_for_work(struct ring *ring) {
    while (!ring->first)
        if (!ring->late.bytes)
            pthread_cond_wait(&ring->has_work, &driver_lock);
        else if (times_out(&ring->has_work, from_now(LATENESS)))
            deliver_late_bytes(&ring->late);
}

static void *run_engine(void *argument) {
    struct ring *ring = argument;
    pthread_setname_np(pthread_self(), "softze-engine");
    LOCK_UNTIL_RETURN();
    static unsigned engines;
    unsigned seed = (unsigned)number_from_environment("SOFTZE_SEED", 1) * 64 + engines++;
    for (;;) {
        wait_for_work(ring);
        dawdle(&seed);
        struct command *command = ring->first;
        while (!can_run(command))
            if (command->awaited_word)
                times_out(&changed, from_now(WORD_POLL_PERIOD));
            else
                pthread_cond_wait(&changed, &driver_lock);
        execute(ring, command, &seed);
        ring->first = command->next;
        ring->finished++;
        last_finish = nanoseconds_now();
        free(command->launch);
        free(command);
        announce_change();
    }
    return NULL;
}

static void start_engine(struct ring *ring) {
    pthread_cond_init(&ring->has_work, NULL);
    ring->next = started_rings;
    started_rings = ring;
    engines_process = getpid();
    /* Block all signals in the engine's thread, as hardware never receives the program's
     * signals. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, run_engine, ring) == 0, "cannot start an engine");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

struct ticket submit(struct ring *ring, struct command command) {
    if (ring->submitted == 0)
        start_engine(ring);
    struct command *queued = duplicate(&command, sizeof command);
    queued->launch = duplicate(command.launch, sizeof *command.launch);
    *(ring->first ? &ring->last->next : &ring->first) = queued;
    ring->last = queued;
    pthread_cond_signal(&ring->has_work);
    return (struct ticket){ring, ++ring->submitted};
}

static const struct command *work_of(const struct ring *ring) {
    return has_fired(LOST) ? NULL : ring->first;
}

bool queued_work_touches(const void *address, size_t bytes) {
    for (const struct ring *ring = started_rings; ring; ring = ring->next)
        for (const struct command *command = work_of(ring); command; command = command->next)
            if (copy_touches(&command->copy, address, bytes))
                return true;
    return false;
}

bool is_launch_queued(const struct object *kernel) {
    for (const struct ring *ring = started_rings; ring; ring = ring->next)
        for (const struct command *command = work_of(ring); command; command = command->next)
            if (command->launch && (!kernel || command->launch->kernel == kernel))
                return true;
    return false;
}

unsigned queued_uses_of(const struct event *event) {
    unsigned uses = 0;
    for (const struct ring *ring = started_rings; ring; ring = ring->next)
        for (const struct command *command = work_of(ring); command; command = command->next)
            uses |= (command->awaited_event == event ? TO_BE_AWAITED : 0) |
                    (command->event_to_reset == event ? TO_BE_RESET : 0) |
                    (command->event_to_signal == event ? TO_BE_SIGNALLED : 0);
    return uses;
}

void deliver_all_late_bytes(void) {
    for (struct ring *ring = started_rings; ring; ring = ring->next)
        deliver_late_bytes(&ring->late);
}

void finish_running_work(void) {
    while (running_copies || running_kernels)
        pthread_cond_wait(&changed, &driver_lock);
}

void softze_hold(bool hold) {
    LOCK_UNTIL_RETURN();
    held = hold;
    announce_change();
    while (held && running_copies)
        pthread_cond_wait(&changed, &driver_lock);
}

__attribute__((destructor)) void softze_check_exit(void) {
    if (getpid() != engines_process || !number_from_environment("SOFTZE_CHECK_EXIT", 0))
        return;
    LOCK_UNTIL_RETURN();
    for (const struct ring *ring = started_rings; ring; ring = ring->next)
        REQUIRE(!work_of(ring), "exit with work queued");
    uint64_t idle = nanoseconds_now() - last_finish;
    REQUIRE(idle >= IDLE_BEFORE_EXIT, "exit %.1f ms after an engine's work", (double)idle / 1e6);
    dprintf(STDERR_FILENO, "softze: idle at exit\n");
}
