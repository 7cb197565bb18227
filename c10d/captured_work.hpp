// PyTorch's handle on calls in a graph. It never blocks the host. During the capture, waiting
// orders the graph, and afterwards there is nothing to wait for: the calls end with each replay.
#pragma once

#include "captured_call.hpp"

#include <torch/csrc/distributed/c10d/Work.hpp>

namespace ferry {

class CapturedWork final : public c10d::Work {
public:
    // `batch` may still hold some of the calls back, or be null.
    CapturedWork(int rank, c10d::OpType type, uint64_t sequence, CapturedCalls calls,
                 std::vector<at::Tensor> outputs, std::shared_ptr<MessageBatch> batch = nullptr)
        : c10d::Work(rank, type), sequence_(sequence), calls_(std::move(calls)),
          outputs_(std::move(outputs)), batch_(std::move(batch)) {}

    const CapturedCalls &calls() const { return calls_; }
    void setSource(int source) { source_ = source; }

    bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
    void synchronize() override { wait(); }
    void blockCurrentStream() override { wait(); }
    // A program that polls goes on to use the result, so this waits.
    bool isCompleted() override { return wait(); }
    int sourceRank() const override;
    std::vector<at::Tensor> result() override { return outputs_; }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
    float getDuration() const override;
    void abort() override;
    uint64_t getSequencenumber() const override { return sequence_; }

private:
    const uint64_t sequence_;
    const CapturedCalls calls_;
    const std::vector<at::Tensor> outputs_;
    const std::shared_ptr<MessageBatch> batch_;
    int source_ = -1;
};

} // namespace ferry
