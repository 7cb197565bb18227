// A Work is PyTorch's handle on one or more operations.
#pragma once

#include "label.hpp"
#include "operation.hpp"
#include "report.hpp"

#include <torch/csrc/distributed/c10d/Work.hpp>

namespace ferry {

// What a call is, apart from its tensors.
struct CallInfo {
    uint64_t workId, sequence;
    int rank;
    int64_t timeoutMs;
    bool hasMessage;
};

class Work final : public c10d::Work {
public:
    // What Python must know about a future that it has been given.
    struct FutureInfo {
        uint64_t workId;
        bool isOfCollective; // whether it is the future of a collective's outputs
    };

    // A label without a name keeps the work out of the profiler. `report` may be null.
    Work(const CallInfo &info, const std::string &backendName, const Label &label,
         Operations operations, std::vector<at::Tensor> outputs, std::shared_ptr<Report> report);

    // Work ids start at 1, and rise across all groups of the process.
    static uint64_t nextWorkId();
    uint64_t workId() const { return info_.workId; }
    const CallInfo &info() const { return info_; }
    // Call this once the operations have started. The profiler's range ends here in stream order.
    void noteIssued(bool isTracked);
    const Operations &operations() const { return operations_; }
    // Makes the future's value that many lists of outputs, in place of one.
    void splitOutputs(size_t lists) { outputLists_ = lists; }
    // When the call started, if it is timed.
    std::optional<Report::Clock::time_point> start() const;
    // libferry has finished the work's calls.
    void noteEnd();

    bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
    void synchronize() override { wait(); }
    void blockCurrentStream() override { wait(); }
    bool isCompleted() override;
    bool isSuccess() const override { return !exception(); }
    std::exception_ptr exception() const override;
    int sourceRank() const override;
    std::vector<at::Tensor> result() override { return outputs_; }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
    float getDuration() const override;
    uint64_t getSequencenumber() const override { return info_.sequence; }
    void abort() override;
    // These override methods only in newer torch.
    // NOLINTBEGIN(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
    virtual bool hasFutureResult() const { return true; }
    virtual std::chrono::milliseconds getTimeout() const {
        return std::chrono::milliseconds(info_.timeoutMs);
    }
    // NOLINTEND(modernize-use-override,clang-diagnostic-inconsistent-missing-override)

    // Waits up to `timeoutMs`, and returns whether the work has ended.
    bool finishWithin(int64_t timeoutMs);
    // Returns whether the work has ended. If so, completes its future, whose callbacks run here.
    bool poll();
    // Whether this thread is running a future's callbacks, at a moment that differs between ranks.
    static bool inCallback();
    // Returns the latest future that this thread has asked for, and forgets it.
    static std::optional<FutureInfo> takeFutureInfo();

private:
    bool isStreamOrdered() const;
    std::optional<c10::Device> streamOrderedCard() const;
    void completeFuture(c10::ivalue::Future &future);
    void endProfiling();
    c10d::WorkResult outcome() const;
    std::shared_ptr<Report> report() const;
    void stopTracking();
    c10::intrusive_ptr<Work> self();

    const CallInfo info_;
    const Operations operations_;
    const std::vector<at::Tensor> outputs_;
    std::atomic<bool> isTracked_ = false; // whether Completions has the work
    const std::shared_ptr<Report> report_;
    std::shared_ptr<Report> lateReport_; // for a result's future, if there is no other report
    c10::intrusive_ptr<c10::ivalue::Future> future_;
    size_t outputLists_ = 1;
    bool futureIsPending_ = false;
};

} // namespace ferry
