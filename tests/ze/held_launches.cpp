// Captures the shipped kernels through the product's launcher, on Intel's driver without hardware.
// Nothing runs there, so the graph's dump is the result. The argument is its kind: sycl or native.
#include "xpu_graph_kinds.hpp"

#include <ferry.h>
#include <sycl/sycl.hpp>

extern "C" {
#include "shipped_kernels.h"

const char *ferry_sycl_handles(sycl::queue *queue, void **context, void **device);
const char *ferry_sycl_launch(sycl::queue *queue, const ferry_launch *launch);
}

#include <cstdio>
#include <stdexcept>

namespace {
namespace experimental = sycl::ext::oneapi::experimental;

void check(ferry_result result) {
    if (result != FERRY_OK)
        throw std::runtime_error(ferry_last_error());
}

sycl::queue *asQueue(void *pointer) {
    return static_cast<sycl::queue *>(pointer);
}

// The part of a framework's table that the kernels use. Its context is the queue.
ferry_device_ops frameworkOps() {
    ferry_device_ops ops = {};
    ops.size = sizeof ops;
    ops.level_zero_handles = [](void *queue, void **context, void **device) {
        return ferry_sycl_handles(asQueue(queue), context, device);
    };
    ops.launch = [](void *, void *stream, const ferry_launch *launch) {
        return ferry_sycl_launch(asQueue(stream), launch);
    };
    ops.is_capturing = [](void *, void *stream, bool *capturing) -> const char * {
        *capturing =
            asQueue(stream)->ext_oneapi_get_state() == experimental::queue_state::recording;
        return nullptr;
    };
    return ops;
}

void run(const std::string &kind) {
    sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order()};
    ferry_device_ops ops = frameworkOps();
    ferry_device *device = nullptr;
    check(shipped_kernels_load(&ops, &queue, &device));
    shipped_kernels_try_mailboxes(device);

    experimental::command_graph graph(queue.get_context(), queue.get_device(),
                                      propertiesOfGraph(kind == "native"));
    graph.begin_recording(queue);
    check(shipped_kernels_capture(device, &queue));
    graph.end_recording();
    // For a native graph, SYCL has the driver write this.
    graph.print_graph("graph.dot");
    queue.ext_oneapi_graph(graph.finalize());
    queue.wait();
    std::puts("replayed");
}

} // namespace

int main(int argumentCount, char **arguments) {
    try {
        if (argumentCount != 2)
            throw std::runtime_error("usage: held_launches sycl|native");
        run(arguments[1]);
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s\n", error.what());
        return EXIT_FAILURE;
    }
}
