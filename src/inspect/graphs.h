/* One driver's way of capturing and replaying, as inspect.h describes those. */
#pragma once

#include "inspect/inspect.h"

struct graph_ops {
    ferry_result (*capture)(ferry_device *device, void *stream, graph_work *queue_work,
                            void *context, void **graph);
    ferry_result (*replay)(ferry_device *device, void *stream, void *graph);
    void (*destroy)(ferry_device *device, void *graph);
};

extern const struct graph_ops cuda_graph_ops, ze_graph_ops;
