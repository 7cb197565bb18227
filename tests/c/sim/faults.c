#include "faults.h"

#include "base/thread.h"
#include "check.h"
#include "device.h"

#include <sys/prctl.h>

struct sim_faults sim;

/* Of Ferry's threads, only the proxy may call a driver: the others must never block in one. */
static bool may_call_driver(const char *thread) {
    return strncmp(thread, "ferry-", strlen("ferry-")) != 0 || strcmp(thread, "ferry-proxy") == 0;
}

const char *enter_driver(void) {
    char thread[16];
    prctl(PR_GET_NAME, thread);
    CHECK_THAT(may_call_driver(thread), "%s called the driver", thread);
    return atomic_load(&sim.broken) ? "the card fell off the bus" : NULL;
}

void sim_device_refuse_pins(bool refuses) {
    atomic_store(&sim.refuses_pins, refuses);
}

void sim_device_flip(ferry_direction direction, int copy_number) {
    atomic_store(&sim.copies_until_flip[direction], copy_number);
}

void sim_device_flip_in_kernel(int unit_number) {
    atomic_store(&sim.units_until_flip, unit_number);
}

void sim_device_let_copies_race(bool may_race) {
    atomic_store(&sim.copies_may_race, may_race);
}

/* Ferry frees a broken device's memory, so the kernels must have stopped before it learns of it. */
void sim_device_break(void) {
    atomic_store(&sim.broken, true);
    while (atomic_load(&sim.running_launches))
        sleep_for(100 * MICROSECOND);
}

int sim_device_handles(void) {
    return atomic_load(&sim.handles);
}
