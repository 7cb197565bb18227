#include "launches.h"

#include "faults.h"
#include "kernel_memory.h"
#include "sim/faults.h"
#include "sim/lanes.h"

/* The lanes take their faults from here. The driver uses only `broken`, which a trap sets too. */
struct sim_faults sim;

struct running {
    const struct launch *launch;
    struct view *view;
};

static void enter(const void *parameters, struct kernel_scratch *scratch) {
    const struct running *running = parameters;
    view_enter(running->view);
    running->launch->program->entry(running->launch->argument, scratch);
}

bool perform_launch(const struct launch *launch, uint64_t seed) {
    struct running running = {launch, view_create(launch->card, launch->groups, seed)};
    pthread_mutex_unlock(&driver_lock);
    lanes_run(enter, &running, (int)launch->groups, seed);
    view_destroy(running.view);
    pthread_mutex_lock(&driver_lock);
    if (atomic_load(&sim.broken) && !card_was_reset())
        lose_card("a kernel trapped");
    return !card_was_reset();
}

void stop_kernels(void) {
    atomic_store(&sim.broken, true);
}
