#include "net/event_loop.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "net/socket.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

static struct event_loop {
    pthread_mutex_t lock;
    atomic_int lock_waiters;
    int epoll_fd, wake_fd;
    atomic_bool is_asleep;
    unsigned removals;
} loop = {PTHREAD_MUTEX_INITIALIZER, .epoll_fd = -1, .wake_fd = -1};

void net_lock(void) {
    atomic_fetch_add(&loop.lock_waiters, 1);
    pthread_mutex_lock(&loop.lock);
    atomic_fetch_sub(&loop.lock_waiters, 1);
}

void net_unlock(void) {
    pthread_mutex_unlock(&loop.lock);
}

/* A mutex is not fair, so a thread that took it again at once would starve the others. */
void net_share_lock(void) {
    if (!atomic_load(&loop.lock_waiters))
        return;
    net_unlock();
    for (int64_t end = clock_now() + MILLISECOND;
         atomic_load(&loop.lock_waiters) && clock_now() < end;)
        sched_yield();
    net_lock();
}

void event_loop_wake(void) {
    if (atomic_load(&loop.is_asleep) && atomic_exchange(&loop.is_asleep, false))
        eventfd_write(loop.wake_fd, 1);
}

static void close_descriptors(void) {
    socket_close(&loop.epoll_fd);
    socket_close(&loop.wake_fd);
}

ferry_result event_loop_open(void) {
    if (loop.epoll_fd >= 0)
        return FERRY_OK;
    loop.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    loop.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    ferry_result result = loop.epoll_fd < 0 || loop.wake_fd < 0
                              ? fail_system("cannot wait for other hosts")
                              : event_loop_add(loop.wake_fd, &loop);
    if (result != FERRY_OK)
        close_descriptors();
    return result;
}

ferry_result event_loop_add(int fd, void *owner) {
    if (epoll_ctl(loop.epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {owner}}) != 0)
        return fail_system("cannot wait for other hosts");
    return FERRY_OK;
}

void event_loop_remove(int fd) {
    epoll_ctl(loop.epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    loop.removals++;
}

void event_loop_set_asleep(bool is_asleep) {
    atomic_store(&loop.is_asleep, is_asleep);
}

/* After a removal an event's owner may be gone. The others' events come again. */
int event_loop_wait(int milliseconds, void *owners[EVENTS_AT_ONCE]) {
    struct epoll_event events[EVENTS_AT_ONCE];
    unsigned removals = loop.removals;
    if (milliseconds)
        net_unlock();
    int count = epoll_wait(loop.epoll_fd, events, EVENTS_AT_ONCE, milliseconds), owned = 0;
    event_loop_set_asleep(false);
    if (milliseconds)
        net_lock();
    for (int i = 0; i < count && removals == loop.removals; i++)
        if (events[i].data.ptr == &loop)
            eventfd_read(loop.wake_fd, &(eventfd_t){0});
        else if (events[i].data.ptr)
            owners[owned++] = events[i].data.ptr;
    return owned;
}

void event_loop_forget_after_fork(void) {
    close_descriptors();
    loop = (struct event_loop){PTHREAD_MUTEX_INITIALIZER, .epoll_fd = -1, .wake_fd = -1};
}
