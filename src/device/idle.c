#include "device/idle.h"

#include "base/numbers.h"
#include "base/thread.h"

#include <stdlib.h>

/* The driver needs about 2 ms, but this is the shortest pause that was reported to be enough. */
#define PAUSE (100 * MILLISECOND)
#define LONGEST_WAIT_AT_EXIT SECOND

/* These two times are 0 until the first work. */
static _Atomic int64_t last_work, pause_start;

void idle_note_work(void) {
    atomic_store(&last_work, clock_now());
}

static bool has_worked_since_pause(void) {
    return atomic_load(&last_work) > atomic_load(&pause_start);
}

/* The pause counts from now, so that it also covers what the program itself has just finished. */
void idle_pause(void) {
    if (has_worked_since_pause())
        atomic_store(&pause_start, clock_now());
    int64_t start = atomic_load(&pause_start);
    for (int64_t left; start && (left = start + PAUSE - clock_now()) > 0;)
        sleep_for(left);
}

void idle_wait_before_exit(void) {
    int64_t start = clock_now();
    do
        idle_pause();
    while (has_worked_since_pause() && clock_now() - start < LONGEST_WAIT_AT_EXIT);
}

static void forget_after_fork(void) {
    atomic_store(&last_work, 0);
    atomic_store(&pause_start, 0);
}

static void register_handlers(void) {
    atexit(idle_wait_before_exit);
    pthread_atfork(NULL, NULL, forget_after_fork);
}

void idle_register_exit_handler(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handlers);
}
