#include "comm/proved.h"

#include "comm/health.h"
#include "comm/kernel_teardown.h"
#include "device/device.h"

#include <stdlib.h>

ferry_result proved_create(const ferry_comm *comm, ferry_device *device,
                           struct proved_kernels **created) {
    if (!device->kernels)
        return fail(FERRY_UNSUPPORTED, "%s",
                    device->route == ROUTE_CALLER ? "the card is on the caller route"
                                                  : "the framework cannot launch kernels");
    struct proved_kernels *kernels = *created = calloc(1, sizeof *kernels);
    if (!kernels)
        return fail_system("cannot allocate the kernels' state");
    kernels->device = device_retain(device);
    kernels->owner = kernel_mix(comm->id + (uint64_t)clock_now());
    TRY(device_result("loading the kernels", device->kernels->load(device->kernel_context)));
    TRY(health_start());
    return KERNEL_CALL(device, state_take, &kernels->state);
}

void proved_free(struct proved_kernels *kernels) {
    if (!kernels)
        return;
    ferry_device *device = kernels->device;
    device->kernels->state_give_back(device->kernel_context, kernels->state);
    device->kernels->mailboxes_close(device->kernel_context, &kernels->mailboxes);
    ferry_device_release(device);
    free(kernels);
}

void proved_adopt(ferry_comm *comm, struct proved_kernels *kernels, bool serves_eager_calls) {
    pthread_mutex_lock(&comm->submitter.lock);
    sched_move_mailboxes(&comm->sched, kernels->mailboxes.base);
    comm->sched.limits.steps_large_ops = true;
    comm->sched.exec.kernels.proved = kernels;
    comm->submitter.path.takes_proved_kernels = serves_eager_calls;
    pthread_mutex_unlock(&comm->submitter.lock);
}

void proved_close(ferry_comm *comm) {
    struct proved_kernels *kernels = comm->sched.exec.kernels.proved;
    if (!kernels)
        return;
    teardown_forget(comm);
    sched_move_mailboxes(&comm->sched, kernels->mailboxes.in_arena);
    comm->sched.exec.kernels.proved = NULL;
    proved_free(kernels);
}
