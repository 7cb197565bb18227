#include "op/op.h"

#include "base/numbers.h"

#include <sched.h>

/* The wait is bounded because the callback may need a lock that the asking thread holds. */
#define CALLBACK_WAIT (100 * MILLISECOND)

void op_complete(struct op *op, ferry_result result) {
    if (op->source && result == FERRY_OK)
        *op->source = op->plan.peer;
    if (op->on_finish) {
        atomic_store(&op->is_completing, true);
        op->on_finish(op->on_finish_context);
    }
    atomic_store_explicit(&op->result, result, memory_order_release);
}

ferry_result op_result(const struct op *op) {
    if (!op_has_completed(op) && atomic_load(&op->is_completing))
        for (int64_t until = clock_now() + CALLBACK_WAIT;
             !op_has_completed(op) && clock_now() < until;)
            sched_yield();
    return atomic_load(&op->result);
}
