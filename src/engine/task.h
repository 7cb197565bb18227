/* A call in flight: what collectives and point-to-point transfers have in common. */
#pragma once

#include "shm/layout.h"

struct endpoint;

struct task {
    struct endpoint *endpoint;
    struct task *next; /* in the inbox, then in one of the engine's lists */
    struct task *next_in_request;
    /* 0 for a task on the stack of the thread that waits for it. */
    atomic_int references;
    _Atomic ferry_result result; /* FERRY_PENDING until it has finished */
    int64_t timeout;
    void (*on_finish)(void *context);
    void *on_finish_context;
    bool is_transfer;
    struct op_record record;
    uint64_t record_number;
    uint64_t bytes_sent, bytes_received;

    ferry_device *device; /* NULL for host memory */
    void *stream;         /* the caller's */
    char *read_back;      /* under FERRY_VERIFY */
    bool stream_ordered;
    void *done_event;      /* in stream order */
    atomic_bool abandoned; /* its last posts were never queued */
    counter ready;         /* 1 once the caller's earlier work in `stream` has finished */
    atomic_int jobs;       /* that the proxy has not finished */
};

/* The size is that of the struct that starts with the task. */
ferry_result task_allocate(struct endpoint *endpoint, size_t size, struct task **task);
void task_init_on_stack(struct endpoint *endpoint, struct task *task);
/* Only its maker releases a task on the stack, once. */
void task_retain(struct task *task);
void task_release(struct task *task);

static inline bool task_is_on_stack(const struct task *task) {
    return !atomic_load_explicit(&task->references, memory_order_relaxed);
}

static inline bool task_has_finished(const struct task *task) {
    return atomic_load(&task->result) != FERRY_PENDING;
}

/* First in, first out. */
struct task_list {
    struct task *first, *last;
};

static inline void task_list_add(struct task_list *list, struct task *task) {
    task->next = NULL;
    *(list->first ? &list->last->next : &list->first) = task;
    list->last = task;
}

/* NULL if the list is empty. */
static inline struct task *task_list_take(struct task_list *list) {
    struct task *task = list->first;
    if (task)
        list->first = task->next;
    return task;
}

/* Empties the list and gives what it held, so that a loop can put some of it back. */
static inline struct task_list task_list_take_all(struct task_list *list) {
    struct task_list all = *list;
    list->first = NULL;
    return all;
}

static inline void task_list_move(struct task_list *to, struct task_list *from) {
    for (struct task *task; (task = task_list_take(from));)
        task_list_add(to, task);
}
