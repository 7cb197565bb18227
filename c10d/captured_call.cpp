#include "captured_call.hpp"

#include "events.hpp"

#include <c10/core/StreamGuard.h>

namespace ferry {

// Without branches the stream's own end will do, which keeps a node for each call out of the graph.
void CallEnd::mark() {
    if (capture_.hasBranches())
        event_ = recordEvent(capture_.stream);
}

void CallEnd::precede(const c10::Stream &stream) const {
    if (!capture_.hasBranches() && stream != capture_.stream && capture_.isOpen())
        recordEvent(capture_.stream)->block(stream);
    else if (event_ && !(isJoined_ && stream == capture_.stream))
        event_->block(stream);
}

CapturedCall::CapturedCall(Capture capture, Accelerator &accelerator, Staging staging,
                           CallEnds earlier)
    : accelerator_(accelerator), end_(std::make_shared<CallEnd>(capture)),
      earlier_(std::move(earlier)), staging_(std::move(staging)) {}

// Nothing tells the shim when a capture ends. But PyTorch's allocator sets freed memory aside until
// then, if a stream outside the capture is said to use it.
CapturedCall::~CapturedCall() {
    reasonIfThrown([&] {
        if (!end_->isJoined() && end_->capture().isOpen())
            staging_.recordUseBy(accelerator_.copyStream());
    });
}

void CapturedCall::addToGraph(const CapturedCalls &calls, bool joins,
                              c10::function_ref<void()> issue) {
    c10::Stream stream = calls[0]->end_->capture().stream;
    c10::StreamGuard guard(stream);
    joins |= !calls[0]->end_->capture().hasBranches();
    for (const auto &call : calls)
        joins |= call->staging_.copyBackHasTemporaries();
    std::optional<Branch> branch;
    if (!joins)
        branch.emplace(stream);
    issue();
    for (const auto &call : calls) {
        for (const auto &earlier : call->earlier_)
            earlier->precede(stream);
        call->staging_.copyBack();
        call->end_->mark();
        if (joins) {
            call->end_->noteJoined();
            call->releaseTensors();
        }
    }
}

ferry_options CapturedCall::options() const {
    ferry_options options = accelerator_.optionsFor(end_->capture().stream);
    options.flags = FERRY_JOINS_STREAM;
    return options;
}

// The allocator reuses freed memory in the stream that it came from, so a join in another stream
// releases nothing.
void CapturedCall::join() {
    const Capture &capture = end_->capture();
    if (capture.isOpen()) {
        c10::Stream current = currentStreamOf(accelerator_.card());
        end_->precede(current);
        if (current != capture.stream)
            return;
    }
    end_->noteJoined();
    releaseTensors();
}

// The tensors are freed after the mutex is released, as freeing one can take the GIL.
void CapturedCall::releaseTensors() {
    Staging done(at::kCPU);
    std::lock_guard lock(mutex_);
    std::swap(done, staging_);
}

void MessageBatch::add(std::shared_ptr<CapturedCall> call, Post post) {
    std::lock_guard lock(mutex_);
    calls_.push_back(std::move(call));
    posts_.push_back(std::move(post));
}

void MessageBatch::flush() {
    std::unique_lock lock(mutex_);
    CapturedCalls calls = std::exchange(calls_, {});
    std::vector<Post> posts = std::exchange(posts_, {});
    lock.unlock();
    if (calls.empty())
        return;
    TORCH_CHECK_VALUE(capture_.isOpen(),
                      "Ferry: a graph's capture has ended inside a coalescing region, so the "
                      "region's sends and receives are not in the graph");
    CapturedCall::addToGraph(calls, false, [&] {
        communicator_->check(communicator_->use([&](ferry_comm *comm) {
            return issueGroup(calls.size(), nullptr, [&](size_t call) {
                ferry_options options = calls[call]->options();
                return posts[call](comm, options);
            });
        }));
    });
}

} // namespace ferry
