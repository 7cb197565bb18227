#include "net/net_thread.h"

#include "base/cores.h"
#include "base/thread.h"
#include "net/dispatch.h"
#include "net/event_loop.h"
#include "net/link_watch.h"
#include "net/remote.h"

#define CHECK_INTERVAL (100 * MILLISECOND)
/* How often the control channels are read while data keeps the thread busy. */
#define CONTROL_POLL_INTERVAL MILLISECOND
#define SPIN (200 * MICROSECOND)

static bool has_started;

static bool move_data(void) {
    bool moved = false;
    struct interface *interface;
    struct link *link;
    TAILQ_FOREACH (interface, &interfaces, listed)
        moved |= dispatch_completions(interface);
    remotes_take_signals();
    TAILQ_FOREACH (interface, &interfaces, listed)
        TAILQ_FOREACH (link, &interface->links, listed) {
            moved |= data_conn_progress(&link->data);
            moved |= remotes_send_frames(link);
        }
    return moved;
}

static void poll_control_channels(int milliseconds) {
    void *links[EVENTS_AT_ONCE];
    for (int count = event_loop_wait(milliseconds, links); count--;)
        dispatch_control_messages(links[count]);
}

static void check_links(int64_t now) {
    struct interface *interface;
    struct link *link;
    TAILQ_FOREACH (interface, &interfaces, listed) {
        dispatch_events(interface);
        TAILQ_FOREACH (link, &interface->links, listed)
            link_watch(link, now);
    }
}

/* Returns how many milliseconds the thread may sleep, or -1 for ever. */
static int longest_sleep(int64_t until_check) {
    int milliseconds = TAILQ_EMPTY(&interfaces) ? -1 : (int)(until_check / MILLISECOND) + 1;
    struct interface *interface;
    const struct link *link;
    TAILQ_FOREACH (interface, &interfaces, listed) {
        if (!fabric_may_sleep(&interface->fabric))
            return 0;
        TAILQ_FOREACH (link, &interface->links, listed)
            milliseconds = link->data.is_stalled ? 1 : milliseconds;
    }
    return milliseconds;
}

static void sleep_until_needed(int64_t until_check) {
    event_loop_set_asleep(true);
    int milliseconds = move_data() ? 0 : longest_sleep(until_check);
    if (milliseconds)
        poll_control_channels(milliseconds);
    else
        event_loop_set_asleep(false);
}

static void run_thread(void) {
    net_lock();
    for (int64_t last_moved = 0, next_check = 0, next_control_poll = 0;; net_share_lock()) {
        bool moved = move_data();
        int64_t now = clock_now();
        if (now >= next_control_poll) {
            poll_control_channels(0);
            next_control_poll = now + CONTROL_POLL_INTERVAL;
        }
        if (now >= next_check) {
            check_links(now);
            next_check = now + CHECK_INTERVAL;
        }
        if (moved)
            last_moved = now;
        else if (now - last_moved >= (cores_per_rank() >= 2 ? SPIN : 0))
            sleep_until_needed(next_check - now);
    }
}

ferry_result net_thread_start(void) {
    if (!has_started)
        TRY(thread_start("ferry-net", run_thread));
    has_started = true;
    event_loop_wake();
    return FERRY_OK;
}

void net_thread_forget_after_fork(void) {
    has_started = false;
}
