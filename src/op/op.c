#include "op/op.h"

#include "base/thread.h"

enum { YIELDS_BEFORE_NAPS = 100 };

void op_complete(struct op *op, ferry_result result) {
    void (*on_finish)(void *context) = op->on_finish;
    if (op->source && result == FERRY_OK)
        *op->source = op->plan.peer;
    atomic_store_explicit(&op->is_in_callback, on_finish != NULL, memory_order_relaxed);
    atomic_store_explicit(&op->result, result, memory_order_release);
    if (!on_finish)
        return;
    on_finish(op->on_finish_context);
    atomic_store_explicit(&op->is_in_callback, false, memory_order_release);
}

ferry_result op_result(const struct op *op, int64_t patience) {
    ferry_result result = atomic_load(&op->result);
    if (result == FERRY_PENDING)
        return result;
    for (int yields = 0; atomic_load(&op->is_in_callback) && yields < YIELDS_BEFORE_NAPS; yields++)
        sched_yield();
    for (int64_t waited = 0; atomic_load(&op->is_in_callback) && waited < patience;)
        waited += nap_and_count(waited);
    return result;
}
