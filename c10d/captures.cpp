#include "captures.hpp"

#include "accelerator.hpp"
#include "cuda_streams.hpp"

namespace ferry {
namespace {

constexpr int kCaptureActive = 1;        // CU_STREAM_CAPTURE_STATUS_ACTIVE
constexpr int kCaptureInvalidated = 2;   // CU_STREAM_CAPTURE_STATUS_INVALIDATED
constexpr unsigned kSetDependencies = 1; // CU_STREAM_SET_CAPTURE_DEPENDENCIES

struct CaptureInfo {
    int status = 0;
    uint64_t id = 0;
    void *const *nodes = nullptr; // what the stream's next work would follow
    size_t count = 0;
};

// The default stream, whose handle is null, cannot be captured.
CaptureInfo captureInfoOf(void *stream, bool withNodes = false) {
    static auto *const query =
        findLoaded<int(void *, int *, uint64_t *, void **, void *const **, size_t *)>(
            "libcuda.so.1", "cuStreamGetCaptureInfo_v2");
    CaptureInfo info;
    if (!stream || !query ||
        query(stream, &info.status, &info.id, nullptr, withNodes ? &info.nodes : nullptr,
              withNodes ? &info.count : nullptr) != 0)
        return {};
    return info;
}

auto *dependencySetter() {
    static auto *const setter = findLoaded<int(void *, void **, size_t, unsigned)>(
        "libcuda.so.1", "cuStreamUpdateCaptureDependencies");
    return setter;
}

} // namespace

bool Capture::isOpen() const {
    if (stream.device().is_xpu())
        return isCapturing(stream);
    CaptureInfo info = captureInfoOf(cudaStreamOf(stream));
    return info.status == kCaptureActive && info.id == id;
}

std::optional<Capture> captureOn(c10::Device device) {
    if (!device.is_xpu() && !(device.is_cuda() && hasCudaStreams()))
        return std::nullopt;
    c10::Stream stream = currentStreamOf(device);
    if (device.is_xpu())
        return isCapturing(stream) ? std::optional(Capture{0, stream}) : std::nullopt;
    CaptureInfo info = captureInfoOf(cudaStreamOf(stream));
    // libferry would take the driver's error for a broken card, and fail the group.
    TORCH_CHECK_VALUE(info.status != kCaptureInvalidated,
                      "Ferry: an earlier error has broken the capture that this call is in");
    return info.status == kCaptureActive ? std::optional(Capture{info.id, stream}) : std::nullopt;
}

Branch::Branch(const c10::Stream &stream) : stream_(cudaStreamOf(stream)) {
    CaptureInfo info = captureInfoOf(stream_, true);
    TORCH_CHECK(info.status == kCaptureActive && dependencySetter(),
                "Ferry cannot add a branch to the graph that ", stream, " is capturing");
    fork_.assign(info.nodes, info.nodes + info.count);
}

// This fails only if the capture is broken, which its end reports.
Branch::~Branch() {
    dependencySetter()(stream_, fork_.data(), fork_.size(), kSetDependencies);
}

} // namespace ferry
