#include "operation.hpp"

#include "captures.hpp"
#include "completions.hpp"
#include "cuda_streams.hpp"
#include "events.hpp"

#include <c10/core/StreamGuard.h>

namespace ferry {

Operation::Operation(uint64_t workId, std::shared_ptr<Communicator> communicator,
                     Accelerator *accelerator, Staging staging, Predecessors earlier)
    : workId_(workId), communicator_(std::move(communicator)), accelerator_(accelerator),
      copiesBackOnProgramThread_(staging.passesThroughHost() && staging.needsCopyBack()),
      staging_(std::move(staging)), earlier_(std::move(earlier)) {
    if (accelerator_ && !staging_.passesThroughHost())
        stream_ = currentStreamOf(accelerator_->card());
}

ferry_options Operation::options() {
    ferry_options options = stream_ ? accelerator_->optionsFor(*stream_) : ferry_options{};
    options.size = sizeof options;
    options.source = &source_;
    return options;
}

void Operation::start(ferry_request *request) {
    if (request)
        request_.reset(request, ferry_request_free);
    else
        applyResult(FERRY_OK);
    streamOrdered_ = ferry_request_is_stream_ordered(request);
    // The caller might never call wait(), so queue the copy-back now, although the stream then
    // waits for the collective.
    if (streamOrdered_ && staging_.needsCopyBack()) {
        communicator_->check(ferry_join(request, options().stream));
        staging_.copyBack();
        // The request does not cover the copy-back, so other streams wait for this event too.
        copiedBack_ = recordEvent(*stream_);
        earlier_.copyBacks.push_back(copiedBack_);
    }
    hasStarted_ = true;
}

void Operation::fail(std::exception_ptr failure) {
    std::lock_guard lock(mutex_);
    failure_ = std::move(failure);
    hasStarted_ = true;
}

void Operation::deferTo(Place place, int64_t timeoutMs) {
    std::lock_guard lock(mutex_);
    place_ = std::move(place);
    timeoutMs_ = timeoutMs;
}

bool Operation::followsCallback() const {
    std::lock_guard lock(mutex_);
    return !hasStarted_ && place_ && place_->followsCallback();
}

bool Operation::startsWithin(int64_t limitMs) {
    if (hasStarted_ || !limitMs)
        return hasStarted_;
    std::unique_lock lock(mutex_);
    std::optional<Place> place = place_;
    lock.unlock();
    return place && place->next().isReachedWithin(limitMs, timeoutMs_, *communicator_);
}

Events Operation::earlierCopyBacks() const {
    std::lock_guard lock(mutex_);
    return earlier_.copyBacks;
}

std::shared_ptr<Operation> Operation::unfinishedPredecessor() {
    std::lock_guard lock(mutex_);
    Operations &calls = earlier_.calls;
    while (!calls.empty() && calls.back()->isFinished())
        calls.pop_back();
    return calls.empty() ? nullptr : calls.back();
}

std::shared_ptr<ferry_request> Operation::currentRequest() const {
    std::lock_guard lock(mutex_);
    return request_;
}

void Operation::applyResult(ferry_result result) {
    result_ = result;
    try {
        check(result);
        if (accelerator_ && staging_.needsCopyBack()) {
            c10::StreamGuard guard(accelerator_->copyStream());
            staging_.copyBack();
            accelerator_->copyStream().synchronize();
        }
        staging_.copyBack();
    } catch (...) {
        failure_ = std::current_exception();
    }
}

// A chain of overlapping receives can be of any length, so this does not recurse.
bool Operation::finishWithin(int64_t timeoutMs) {
    Operations chain;
    while (!isFinished_) {
        Operation *next = chain.empty() ? this : chain.back().get();
        if (std::shared_ptr<Operation> earlier = next->unfinishedPredecessor())
            chain.push_back(std::move(earlier));
        else if (!next->finishOwnPartWithin(timeoutMs))
            return false;
        else if (!chain.empty())
            chain.pop_back();
    }
    return true;
}

bool Operation::finishOwnPartWithin(int64_t timeoutMs) {
    if (!startsWithin(timeoutMs) || (copiesBackOnProgramThread_ && !timeoutMs &&
                                     Completions::isOwnThread() && currentRequest()))
        return false;
    RelaxedCapture relaxed(accelerator_ ? accelerator_->card() : at::kCPU);
    if (std::shared_ptr<ferry_request> request = currentRequest()) {
        ferry_result result = ferry_wait(request.get(), timeoutMs);
        if (result == FERRY_PENDING)
            return false;
        std::unique_lock lock(mutex_);
        if (request_)
            applyResult(result);
        request_.reset();
        lock.unlock();
        communicator_->noteResult(result);
    }
    for (const auto &event : earlierCopyBacks()) {
        if (!isEventDone(*event, timeoutMs != 0))
            return false;
    }
    releaseTensors();
    std::lock_guard lock(mutex_);
    earlier_ = {};
    isFinished_ = true;
    return true;
}

// The tensors are freed after the mutex is released: freeing one can take the GIL, whose holder may
// be waiting for the mutex.
void Operation::releaseTensors() {
    Staging done(at::kCPU);
    std::lock_guard lock(mutex_);
    std::swap(done, staging_);
}

void Operation::expect() {
    if (std::shared_ptr<ferry_request> request = currentRequest())
        ferry_expect(request.get());
}

bool Operation::join() {
    // A graph cannot depend on work outside it, so during a capture it is the host that waits.
    if (!streamOrdered_ || captureOn(accelerator_->card()))
        return finishWithin(FERRY_FOREVER);
    c10::Stream current = currentStreamOf(accelerator_->card());
    if (std::shared_ptr<ferry_request> request = currentRequest())
        communicator_->check(ferry_join(request.get(), accelerator_->handleOf(current)));
    for (const auto &event : earlierCopyBacks())
        event->block(current);
    // The allocator reuses freed memory in the stream that it came from, so the tensors can be
    // released only once that stream waits for the call.
    if (current == stream_)
        releaseTensors();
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
