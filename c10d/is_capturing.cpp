// Finds out whether a stream is being captured into a graph. PyTorch itself can tell from 2.12 on.
#include "accelerator.hpp"
#include "cuda_streams.hpp"
#include "xpu_queues.hpp"

#include <torch/csrc/api/include/torch/version.h>

namespace ferry {
namespace {

constexpr bool kTorchHasXpuGraphs = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11;

[[noreturn]] void refuseToGuess(const c10::Stream &stream, const char *missing) {
    C10_THROW_ERROR(NotImplementedError, c10::str("Ferry cannot tell whether ", stream.device(),
                                                  " is capturing a graph, as it did not find ",
                                                  missing, ". Use torch 2.12 or later"));
}

bool isCudaCapturing(const c10::Stream &stream) {
    static auto *const query =
        findLoaded<int(void *, int *)>("libcuda.so.1", "cuStreamIsCapturing");
    if (!query)
        refuseToGuess(stream, "cuStreamIsCapturing in libcuda.so.1");
    int status = 0;
    query(cudaStreamOf(stream), &status);
    return status != 0;
}

bool isXpuCapturing(const c10::Stream &stream) {
    if (std::optional<bool> isRecording = isSyclRecording(stream))
        return *isRecording;
    if (kTorchHasXpuGraphs)
        refuseToGuess(stream, "the stream's SYCL queue through libc10_xpu.so");
    return false;
}

template <typename Stream> bool askWhetherCapturing(const Stream &stream) {
    if constexpr (requires { stream.is_capturing(); })
        return stream.is_capturing();
    if (stream.device_type() == at::kXPU)
        return isXpuCapturing(stream);
    return stream.device_type() == at::kCUDA && hasCudaStreams() && isCudaCapturing(stream);
}

} // namespace

bool isCapturing(const c10::Stream &stream) {
    return askWhetherCapturing(stream);
}

void refuseIfCapturing(const c10::Stream &stream) {
    TORCH_CHECK_NOT_IMPLEMENTED(!isCapturing(stream),
                                "Ferry: graph capture is not supported, as Ferry has kernels only "
                                "for CUDA and Intel cards; "
                                "make the call outside the graph (in vLLM, use --enforce-eager)");
}

} // namespace ferry
