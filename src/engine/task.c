#include "engine/task.h"

#include "engine/endpoint.h"

#include <stdlib.h>

void task_init_on_stack(struct endpoint *endpoint, struct task *task) {
    *task = (struct task){.endpoint = endpoint_retain(endpoint),
                          .result = FERRY_PENDING,
                          .timeout = endpoint->timeout,
                          .ready = 1};
}

ferry_result task_allocate(struct endpoint *endpoint, size_t size, struct task **task) {
    *task = malloc(size);
    if (!*task)
        return fail_system("cannot allocate a call");
    task_init_on_stack(endpoint, *task);
    atomic_init(&(*task)->references, 1);
    return FERRY_OK;
}

void task_retain(struct task *task) {
    if (!task_is_on_stack(task))
        atomic_fetch_add(&task->references, 1);
}

void task_release(struct task *task) {
    if (task_is_on_stack(task)) {
        endpoint_release(task->endpoint);
    } else if (atomic_fetch_sub(&task->references, 1) == 1) {
        endpoint_release(task->endpoint);
        free(task);
    }
}
