// The capture of a CUDA or XPU graph, as the driver shows it.
#pragma once

#include <c10/core/Stream.h>

#include <optional>
#include <vector>

namespace ferry {

// A capture, and one of the streams that take part in it.
struct Capture {
    uint64_t id; // the same for all XPU graphs, which have no numbers
    c10::Stream stream;

    bool isOpen() const;
    // In an XPU graph every call stays in its stream, as the card runs one kernel at a time.
    bool hasBranches() const { return stream.device().is_cuda(); }
    bool operator==(const Capture &) const = default;
};

// Returns the capture that the device's current stream is in. Only CUDA's and XPU's count.
std::optional<Capture> captureOn(c10::Device device);

// Puts what a stream captures during a scope on a branch of the graph, which the stream's later
// work does not wait for. Unlike a second stream, a branch need not be joined before the capture
// ends. PyTorch's allocator does not know of branches, so no tensor may be freed in the scope.
// The capture must have branches.
class Branch {
public:
    explicit Branch(const c10::Stream &stream);
    ~Branch();
    Branch(const Branch &) = delete;
    Branch &operator=(const Branch &) = delete;

private:
    void *const stream_;
    std::vector<void *> fork_; // the nodes that the branch starts from
};

} // namespace ferry
