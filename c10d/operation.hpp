// One request of libferry's, with the tensors that it must keep alive.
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

// What must be in place before an operation counts as finished.
struct Predecessors {
    Operations receives; // its own output is copied back after theirs
    Events copyBacks;    // of stream-ordered collectives
};

class Operation {
public:
    Operation(uint64_t workId, std::shared_ptr<Communicator> communicator, Staging staging,
              Predecessors earlier);

    // Options for libferry that name the device, the current stream and where the source goes.
    ferry_options options();
    // Without a request, the operation has finished already.
    void start(ferry_request *request);

    // Whether it has finished, after waiting that long. It is then settled: its outputs are in
    // place, or it has a failure.
    bool finishWithin(int64_t timeoutMs);
    // Makes the current stream see the result. Gives whether the tensors have been let go.
    bool join();

    uint64_t workId() const { return workId_; }
    bool isFinished() const { return isFinished_; }
    // In stream order: the event that follows its copy-back, if it has one.
    const std::shared_ptr<c10::Event> &copiedBack() const { return copiedBack_; }
    bool copiesBackOnProgramThread() const { return copiesBackOnProgramThread_; }
    bool isStreamOrdered() const { return streamOrdered_; }
    Accelerator *accelerator() const { return accelerator_; }
    int source() const { return source_; }
    std::exception_ptr failure() const;
    // Throws the failure, if it has settled with one.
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
    Accelerator *accelerator_ = nullptr;
    std::optional<c10::Stream> stream_;
    std::shared_ptr<c10::Event> copiedBack_;
    bool copiesBackOnProgramThread_;
    std::atomic<bool> hasStarted_ = false, streamOrdered_ = false, isFinished_ = false;
    int source_ = -1;

    mutable std::mutex mutex_;
    Staging staging_;
    Predecessors earlier_;
    std::shared_ptr<ferry_request> request_; // until it is settled
    std::exception_ptr failure_;
};

} // namespace ferry
