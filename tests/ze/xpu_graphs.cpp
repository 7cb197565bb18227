// The stand-in's graphs, for tests/xpu_stand_in.py. Up to torch 2.13 SYCL builds a graph, and from
// 2.14 the driver records it.
#include "xpu_graph_kinds.hpp"
#include "xpu_stand_in.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <map>

namespace stand_in {
namespace {

namespace graphs = sycl::ext::oneapi::experimental;

struct Graph {
    graphs::command_graph<graphs::graph_state::modifiable> recorded;
    c10::Stream streamBefore;
    std::optional<graphs::command_graph<graphs::graph_state::executable>> executable;
};

// It is never destroyed, as SYCL may be gone by then.
auto &allGraphs = *new std::map<int, Graph>;
std::atomic<int> latestGraph = 0;

template <typename Action> const char *reasonIfThrown(const Action &action) {
    thread_local std::string reason;
    try {
        action(c10::impl::VirtualGuardImpl(at::kXPU));
        return nullptr;
    } catch (const std::exception &error) {
        return (reason = error.what()).c_str();
    }
}

} // namespace

bool isRecording(const sycl::queue &queue) {
    return queue.ext_oneapi_get_state() == graphs::queue_state::recording;
}

int graphRecordedBy(const sycl::queue &queue) {
    return isRecording(queue) ? latestGraph.load() : 0;
}

// Each of these gives why it failed, or null.
extern "C" {

// As torch.xpu.graph does, it waits for the card and then makes a stream of its own current.
const char *xpu_capture_begin(bool isNative, int *number) {
    return reasonIfThrown([&](const auto &guard) {
        c10::Device card = guard.getDevice();
        guard.synchronizeDevice(card.index());
        sycl::queue &queue = queueOf(captureStream(card));
        Graph graph{{queue.get_context(), queue.get_device(), propertiesOfGraph(isNative)},
                    guard.getStream(card),
                    std::nullopt};
        graph.recorded.begin_recording(queue);
        guard.exchangeStream(captureStream(card));
        allGraphs.emplace(*number = ++latestGraph, std::move(graph));
    });
}

const char *xpu_capture_end(int number) {
    return reasonIfThrown([&](const auto &guard) {
        Graph &graph = allGraphs.at(number);
        guard.exchangeStream(graph.streamBefore);
        graph.recorded.end_recording();
        graph.executable = graph.recorded.finalize();
    });
}

const char *xpu_graph_replay(int number) {
    return reasonIfThrown([&](const auto & /*guard*/) {
        Graph &graph = allGraphs.at(number);
        TORCH_CHECK(graph.executable, "the graph's capture has not ended well");
        currentQueue(graph.streamBefore.device()).ext_oneapi_graph(*graph.executable);
    });
}

const char *xpu_graph_reset(int number) {
    return reasonIfThrown([&](const auto &guard) {
        guard.synchronizeDevice(allGraphs.at(number).streamBefore.device_index());
        allGraphs.erase(number);
        releaseMemoryOfGraph(number);
    });
}
}

} // namespace stand_in
