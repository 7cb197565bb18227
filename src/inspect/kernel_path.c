/* The streams and graphs that the kernel path runs in, and what a communicator knows of it. */
#include "inspect/graphs.h"

#include "comm/comm.h"
#include "device/cuda_card.h"
#include "device/device.h"

#include <stdio.h>

static bool has_compute_lists(const ferry_device *device) {
    return device->kernels && device->needs_proof;
}

ferry_result inspect_compute_stream_create(ferry_device *device, void **stream) {
    return has_compute_lists(device) ? KERNEL_CALL(device, queue_create, stream)
                                     : inspect_stream_create(device, stream);
}

void inspect_compute_stream_destroy(ferry_device *device, void *stream) {
    if (has_compute_lists(device))
        device->kernels->queue_destroy(device->kernel_context, stream);
    else
        inspect_stream_destroy(device, stream);
}

ferry_result inspect_card_status(ferry_device *device) {
    return has_compute_lists(device)
               ? device_result("its status", device->kernels->check_health(device->kernel_context))
               : FERRY_OK;
}

static const struct graph_ops *graphs_of(const ferry_device *device) {
    return has_compute_lists(device) ? &ze_graph_ops : &cuda_graph_ops;
}

ferry_result inspect_graph_capture(ferry_device *device, void *stream, graph_work *queue_work,
                                   void *context, void **graph) {
    if (!has_compute_lists(device) && device->kernels != &cuda_kernel_ops)
        return fail(FERRY_UNSUPPORTED, "a graph needs an Intel card that can run kernels, or a "
                                       "CUDA card on the import route");
    return graphs_of(device)->capture(device, stream, queue_work, context, graph);
}

ferry_result inspect_graph_replay(ferry_device *device, void *stream, void *graph) {
    return graphs_of(device)->replay(device, stream, graph);
}

void inspect_graph_destroy(ferry_device *device, void *graph) {
    graphs_of(device)->destroy(device, graph);
}

void inspect_kernel_path(ferry_comm *comm, struct kernel_path *path) {
    const struct kernel_context *kernels = &comm->sched.exec.kernels;
    const struct path_choice *choice = &comm->submitter.path;
    pthread_mutex_lock(&comm->submitter.lock);
    *path = (struct kernel_path){.is_proved = kernels->proved != NULL};
    if (kernels->proved)
        path->figures = kernels->proved->figures;
    else if (atomic_load(&kernels->is_proof_over))
        snprintf(path->refusal, sizeof path->refusal, "%s", kernels->refusal);
    path->serves_eager_calls =
        atomic_load(&kernels->is_proof_over)
            ? choice->takes_proved_kernels
            : (choice->is_settled && choice->first_kernel != INT64_MAX) || kernels->eager_rounds;
    pthread_mutex_unlock(&comm->submitter.lock);
}
