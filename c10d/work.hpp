// A Work is PyTorch's handle on one or more operations.
#pragma once

#include "operation.hpp"

#include <torch/csrc/distributed/c10d/Work.hpp>

namespace ferry {

// The name and inputs under which the profiler shows a call.
struct Label {
    c10d::OpType type;
    const char *name;
    at::TensorList inputs;
};

class Work final : public c10d::Work {
public:
    Work(uint64_t workId, int rank, const std::string &backendName, const Label &label,
         uint64_t sequence, Operations operations, std::vector<at::Tensor> outputs);

    // Work ids start at 1, and rise across all groups of the process.
    static uint64_t nextWorkId();
    uint64_t workId() const { return workId_; }
    // Call this once the operations have started. The profiler's range ends here in stream order.
    void noteIssued(bool isTracked);
    const Operations &operations() const { return operations_; }

    bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
    void synchronize() override { wait(); }
    void blockCurrentStream() override { wait(); }
    bool isCompleted() override;
    bool isSuccess() const override { return !exception(); }
    std::exception_ptr exception() const override;
    int sourceRank() const override;
    std::vector<at::Tensor> result() override { return outputs_; }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
    uint64_t getSequencenumber() const override { return sequence_; }

    // Returns whether the work has ended. If so, completes its future, whose callbacks run here.
    bool poll();
    // Whether this thread is running a future's callbacks, at a moment that differs between ranks.
    static bool inCallback();

private:
    bool finishWithin(int64_t timeoutMs);
    bool isStreamOrdered() const;
    std::optional<c10::Device> streamOrderedCard() const;
    void completeFuture(c10::ivalue::Future &future);
    void endProfiling();
    c10::intrusive_ptr<Work> self();

    const uint64_t workId_, sequence_;
    const Operations operations_;
    const std::vector<at::Tensor> outputs_;
    bool isTracked_ = false; // whether Completions was given the work
    c10::intrusive_ptr<c10::ivalue::Future> future_;
    bool futureIsPending_ = false;
};

} // namespace ferry
