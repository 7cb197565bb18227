#include "exec/context.h"

#include <stdlib.h>

ferry_result exec_context_init(struct exec_context *context, struct arena *arena, int size) {
    size_t ranks = (size_t)size;
    context->arena = arena;
    TAILQ_INIT(&context->kernels.unjoined_receives);
    pthread_mutex_init(&context->devices_lock, NULL);
    context->listed = malloc(ranks * sizeof *context->listed);
    context->inputs = malloc(ranks * sizeof *context->inputs);
    context->factors = malloc(ranks * sizeof *context->factors);
    context->roles = malloc(ranks * sizeof *context->roles);
    context->steps = malloc(max_collective_steps(size) * sizeof *context->steps);
    if (!context->listed || !context->inputs || !context->factors || !context->roles ||
        !context->steps)
        return fail_system("cannot allocate a communicator");
    return FERRY_OK;
}

void exec_context_free(struct exec_context *context) {
    free(context->listed);
    free(context->inputs);
    free(context->factors);
    free(context->roles);
    free(context->steps);
}
