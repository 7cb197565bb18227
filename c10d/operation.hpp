// An Operation is one libferry request, with the tensors that it must keep alive.
#pragma once

#include "accelerator.hpp"
#include "communicator.hpp"
#include "staging.hpp"

#include <c10/core/Event.h>

#include <memory>

namespace ferry {

class Operation;
using Operations = std::vector<std::shared_ptr<Operation>>;

using Events = std::vector<std::shared_ptr<c10::Event>>;

// The earlier work that must be done before an operation counts as finished.
struct Predecessors {
    Operations receives; // overlapping receives, whose outputs are written first
    Events copyBacks;    // the copy-backs of earlier stream-ordered collectives
};

class Operation {
public:
    // `accelerator` is null for CPU tensors.
    Operation(uint64_t workId, std::shared_ptr<Communicator> communicator, Accelerator *accelerator,
              Staging staging, Predecessors earlier);

    // Returns libferry options with the device, the stream and the place for the sender's rank.
    ferry_options options();
    // Takes over the request of the issued call. Null means that the call has finished already.
    void start(ferry_request *request);

    // Waits up to `timeoutMs`, and returns whether the operation has finished. If so, its outputs
    // are in place or it has a failure.
    bool finishWithin(int64_t timeoutMs);
    // Makes the current stream see the result. Returns whether the tensors have been released.
    bool join();

    uint64_t workId() const { return workId_; }
    bool isFinished() const { return isFinished_; }
    // The event that follows the copy-back. It is null unless there is one in stream order.
    const std::shared_ptr<c10::Event> &copiedBack() const { return copiedBack_; }
    bool copiesBackOnProgramThread() const { return copiesBackOnProgramThread_; }
    bool isStreamOrdered() const { return streamOrdered_; }
    Accelerator *accelerator() const { return accelerator_; }
    int source() const { return source_; }
    std::exception_ptr failure() const;
    // Throws the operation's failure, if it has finished with one.
    void raiseFailure() const;

private:
    std::shared_ptr<ferry_request> currentRequest() const;
    Events earlierCopyBacks() const;
    std::shared_ptr<Operation> unfinishedPredecessor();
    bool finishOwnPartWithin(int64_t timeoutMs);
    void applyResult(ferry_result result);
    void releaseTensors();

    const uint64_t workId_;
    const std::shared_ptr<Communicator> communicator_;
    Accelerator *const accelerator_;
    std::optional<c10::Stream> stream_;
    std::shared_ptr<c10::Event> copiedBack_;
    bool copiesBackOnProgramThread_;
    std::atomic<bool> hasStarted_ = false, streamOrdered_ = false, isFinished_ = false;
    int source_ = -1;

    mutable std::mutex mutex_;
    Staging staging_;
    Predecessors earlier_;
    std::shared_ptr<ferry_request> request_; // null once its result has been applied
    std::exception_ptr failure_;
};

} // namespace ferry
