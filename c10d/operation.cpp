#include "operation.hpp"

#include <c10/core/StreamGuard.h>

namespace ferry {

Operation::Operation(std::shared_ptr<Communicator> communicator, Staging staging,
                     Operations earlier)
    : communicator_(std::move(communicator)), staging_(std::move(staging)),
      earlier_(std::move(earlier)) {
    if (staging_.device().is_cpu())
        return;
    try {
        accelerator_ = &Accelerator::of(staging_.device());
    } catch (const c10::DistBackendError &) {
        communicator_->abort(); // the other ranks would wait for this call
        throw;
    }
    stream_ = accelerator_->currentStream();
}

ferry_options Operation::options() {
    ferry_options options = {};
    options.size = sizeof options;
    options.source = &source_;
    if (stream_) {
        options.device = accelerator_->device();
        options.stream = accelerator_->handleOf(*stream_);
    }
    return options;
}

void Operation::start(ferry_request *request) {
    if (!request) {
        conclude(FERRY_OK);
        return;
    }
    request_.reset(request, ferry_request_free);
    streamOrdered_ = ferry_request_is_stream_ordered(request);
    // Nobody may ever wait for it, so the copies are queued now, at the price of overlap.
    if (streamOrdered_ && staging_.needsCopyBack()) {
        communicator_->check(ferry_join(request, options().stream));
        staging_.copyBack();
        // The request no longer covers the result, and other streams may wait for it.
        copiedBack_.emplace(staging_.device().type());
        copiedBack_->record(accelerator_->currentStream());
    }
}

std::shared_ptr<ferry_request> Operation::currentRequest() const {
    std::lock_guard lock(mutex_);
    return request_;
}

void Operation::conclude(ferry_result result) {
    try {
        check(result);
        if (accelerator_ && staging_.needsCopyBack()) {
            c10::StreamGuard guard(accelerator_->sideStream());
            staging_.copyBack();
            accelerator_->sideStream().synchronize();
        }
        staging_.copyBack();
    } catch (...) {
        failure_ = std::current_exception();
    }
}

bool Operation::settle(int64_t timeoutMs) {
    std::unique_lock looking(mutex_);
    Operations earlier = earlier_;
    looking.unlock();
    for (const auto &operation : earlier)
        if (!operation->settle(timeoutMs))
            return false;
    if (std::shared_ptr<ferry_request> request = currentRequest()) {
        ferry_result result = ferry_wait(request.get(), timeoutMs);
        if (result == FERRY_PENDING)
            return false;
        std::lock_guard lock(mutex_);
        if (request_)
            conclude(result);
        request_.reset();
    }
    if (copiedBack_ && timeoutMs != 0)
        copiedBack_->synchronize();
    if (copiedBack_ && !copiedBack_->query())
        return false;
    letGo();
    return true;
}

// Freeing a tensor can take the GIL, whose holder may be waiting for the mutex.
void Operation::letGo() {
    Staging done(at::kCPU);
    Operations passed;
    std::lock_guard lock(mutex_);
    std::swap(done, staging_);
    std::swap(passed, earlier_);
}

bool Operation::join() {
    if (!streamOrdered_)
        return settle(FERRY_FOREVER);
    c10::Stream current = accelerator_->currentStream();
    if (std::shared_ptr<ferry_request> request = currentRequest())
        communicator_->check(ferry_join(request.get(), accelerator_->handleOf(current)));
    if (copiedBack_)
        copiedBack_->block(current);
    // The allocator hands freed memory to later work in the stream that it came from.
    if (current == stream_)
        letGo();
    return current == stream_;
}

std::exception_ptr Operation::failure() const {
    std::lock_guard lock(mutex_);
    return failure_;
}

void Operation::raiseFailure() const {
    if (std::exception_ptr error = failure()) {
        communicator_->noteFailureWasRaised();
        std::rethrow_exception(error);
    }
}

} // namespace ferry
