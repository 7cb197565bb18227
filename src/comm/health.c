#include "comm/health.h"

#include "base/thread.h"
#include "comm/kernel_teardown.h"
#include "device/device.h"

#define INTERVAL (200 * MILLISECOND)

static atomic_bool has_started;

static void check(ferry_comm *comm) {
    struct sched *sched = &comm->sched;
    if (!atomic_load(&sched->exec.kernels.is_proof_over) || arena_has_failed(&comm->arena) ||
        !(sched_is_busy(sched) || kernel_watch_is_replaying(&sched->kernel_watch)))
        return;
    ferry_device *device = sched->exec.kernels.proved->device;
    if (device_result("a kernel", device->kernels->check_health(device->kernel_context))) {
        arena_fail_here(&comm->arena, FERRY_DEVICE_ERROR);
        atomic_store(&sched->exec.device_is_broken, true);
    }
}

static void run_thread(void) {
    for (;; sleep_for(INTERVAL))
        teardown_visit(check);
}

ferry_result health_start(void) {
    if (atomic_exchange(&has_started, true))
        return FERRY_OK;
    ferry_result result = thread_start("ferry-health", run_thread);
    atomic_store(&has_started, result == FERRY_OK);
    return result;
}

void health_forget_after_fork(void) {
    atomic_store(&has_started, false);
}
