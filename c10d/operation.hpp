// An Operation is one libferry request, with the tensors that it must keep alive.
#pragma once

#include "accelerator.hpp"
#include "backlog.hpp"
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
    // A receive follows those that it overlaps, and a barrier the group's other communicator.
    Operations calls;
    Events copyBacks; // those of earlier stream-ordered collectives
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
    // Takes the place of start() for a call that could not be issued.
    void fail(std::exception_ptr failure);
    // Says that the call will be issued from that place in a backlog.
    void deferTo(Place place, int64_t timeoutMs);
    // Whether the call was made earlier, but is deferred until the calling thread's callback ends.
    bool followsCallback() const;
    // Waits up to `limitMs`, and returns whether the call has been issued.
    bool startsWithin(int64_t limitMs);

    // Waits up to `timeoutMs`, and returns whether the operation has finished. If so, its outputs
    // are in place or it has a failure.
    bool finishWithin(int64_t timeoutMs);
    // Lets a message time out although no thread waits for it in libferry.
    void expect();
    // Makes the current stream see the result. Returns whether the tensors have been released.
    bool join();

    uint64_t workId() const { return workId_; }
    Communicator &communicator() const { return *communicator_; }
    bool isFinished() const { return isFinished_; }
    // The event that follows the copy-back. It is null unless there is one in stream order.
    const std::shared_ptr<c10::Event> &copiedBack() const { return copiedBack_; }
    bool copiesBackOnProgramThread() const { return copiesBackOnProgramThread_; }
    bool isStreamOrdered() const { return streamOrdered_; }
    Accelerator *accelerator() const { return accelerator_; }
    int source() const { return source_; }
    std::exception_ptr failure() const;
    bool hasTimedOut() const { return result_ == FERRY_TIMEOUT; }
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
    std::atomic<ferry_result> result_ = FERRY_OK;
    int source_ = -1;

    mutable std::mutex mutex_;
    Staging staging_;
    Predecessors earlier_;
    std::shared_ptr<ferry_request> request_; // null once its result has been applied
    std::exception_ptr failure_;
    std::optional<Place> place_;
    int64_t timeoutMs_ = 0; // for the wait for that place
};

} // namespace ferry
