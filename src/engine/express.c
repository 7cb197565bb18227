#include "engine/express.h"

#include "base/cores.h"
#include "base/thread.h"
#include "engine/progress.h"
#include "engine/steps.h"

/* A few microseconds. */
enum { MOST_LOOKS = 64 };

/* Takes the line back from the ranks that last read it, so that the next call need not wait for
 * that. */
static void prefetch_to_write(const void *line) {
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
}

static bool run_opening(struct endpoint *endpoint, struct collective *call, enum stage stage,
                        int looks) {
    struct stage_state *state = &endpoint->stages.at[stage];
    state->call = call;
    plan_opening(&call->plan, stage, &state->steps);
    /* Only the first step can wait, so an opening runs whole or not at all. */
    bool runs;
    while (!(runs = step_run(endpoint, state, state->steps.at)) && --looks)
        cpu_relax();
    for (int i = 1; runs && i < state->steps.count; i++)
        step_run(endpoint, state, &state->steps.at[i]);
    state->call = NULL;
    return runs;
}

static bool run_alone(struct endpoint *endpoint, struct collective *call) {
    if (endpoint->stages.calls.first || atomic_load(&endpoint->inbox) ||
        !run_opening(endpoint, call, STAGE_UP, 1))
        return false;
    /* While the headers travel. */
    progress_begin(&call->task);
    prefetch_to_write(arena_header(&endpoint->arena, call->plan.rank, call->plan.sequence + 1));
    if (run_opening(endpoint, call, STAGE_SUM, cores_per_rank() ? MOST_LOOKS : 1) &&
        !arena_has_failed(&endpoint->arena)) {
        stages_note_finished(endpoint, call);
        progress_conclude(&call->task, FERRY_OK);
    } else {
        atomic_fetch_add(&endpoint->outstanding, 1);
        stages_add(endpoint, call);
    }
    return true;
}

bool express_submit(struct collective *call) {
    struct endpoint *endpoint = call->task.endpoint;
    if (!task_is_on_stack(&call->task) || endpoint->net || call->plan.descriptor.open_ended ||
        call->plan.shape != SHAPE_INLINE || !progress_enter_pass(endpoint, 0))
        return false;
    bool taken = run_alone(endpoint, call);
    progress_leave_pass(endpoint);
    return taken;
}
