/* Captures and replays CUDA graphs, as a framework does. */
#include "inspect/graphs.h"

#include "device/cuda_card.h"
#include "device/device.h"

static cu_result instantiate(cu_graph captured, cu_stream stream, void **graph) {
    cu_replay replay;
    cu_result result = cu.replay_create(&replay, captured, 0);
    if (result != CU_SUCCESS)
        return result;
    /* Left to the first replay, the upload could wait for another rank's spinning kernel. */
    result = cu.replay_upload(replay, stream);
    if (result == CU_SUCCESS)
        *graph = replay;
    else
        cu.replay_destroy(replay);
    return result;
}

static ferry_result capture(ferry_device *device, void *stream, graph_work *queue_work,
                            void *context, void **graph) {
    struct cuda_entry entry = cuda_enter(device->context);
    TRY(device_result("cuStreamBeginCapture",
                      cuda_leave(entry, cu.capture_begin(stream, CU_CAPTURE_RELAXED))));
    ferry_result queued = queue_work(context, stream);

    entry = cuda_enter(device->context);
    cu_graph captured = NULL;
    cu_result result = cu.capture_end(stream, &captured);
    if (result == CU_SUCCESS && queued == FERRY_OK)
        result = instantiate(captured, stream, graph);
    if (captured)
        cu.graph_destroy(captured);
    const char *reason = cuda_leave(entry, result);
    return queued == FERRY_OK ? device_result("making a graph", reason) : queued;
}

static ferry_result replay_graph(ferry_device *device, void *stream, void *graph) {
    struct cuda_entry entry = cuda_enter(device->context);
    return device_result("cuGraphLaunch", cuda_leave(entry, cu.replay_launch(graph, stream)));
}

static void destroy(ferry_device *device, void *graph) {
    struct cuda_entry entry = cuda_enter(device->context);
    cuda_leave(entry, cu.replay_destroy(graph));
}

const struct graph_ops cuda_graph_ops = {capture, replay_graph, destroy};
