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

class Operation {
public:
    // Its outputs are copied back only when those of `earlier` are in place.
    Operation(std::shared_ptr<Communicator> communicator, Staging staging, Operations earlier);

    // Options for libferry that name the device, the current stream and where the source goes.
    ferry_options options();
    // Without a request, the operation has finished already.
    void start(ferry_request *request);

    // Whether it has finished, after waiting that long. It is then settled: its outputs are in
    // place, or it has a failure.
    bool settle(int64_t timeoutMs);
    // Makes the current stream see the result. Gives whether the tensors have been let go.
    bool join();

    bool isInFlight() const { return copiedBack_ || currentRequest(); }
    bool isStreamOrdered() const { return streamOrdered_; }
    Accelerator *accelerator() const { return accelerator_; }
    int source() const { return source_; }
    std::exception_ptr failure() const;
    // Throws the failure, if it has settled with one.
    void raiseFailure() const;

private:
    std::shared_ptr<ferry_request> currentRequest() const;
    void conclude(ferry_result result);
    void letGo();

    const std::shared_ptr<Communicator> communicator_;
    Accelerator *accelerator_ = nullptr;
    std::optional<c10::Stream> stream_;
    bool streamOrdered_ = false;
    std::optional<c10::Event> copiedBack_; // in stream order
    int source_ = -1;

    mutable std::mutex mutex_;
    Staging staging_;
    Operations earlier_;
    std::shared_ptr<ferry_request> request_; // until it is settled
    std::exception_ptr failure_;
};

} // namespace ferry
