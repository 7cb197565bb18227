#include "captured_work.hpp"

#include "futures.hpp"

#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace ferry {
namespace {

[[noreturn]] void refuseForCapturedCall(const char *method) {
    throwError(FERRY_UNSUPPORTED, c10::str("a captured call's Work has no ", method,
                                           ", as the call runs again with each replay"));
}

} // namespace

bool CapturedWork::wait(std::chrono::milliseconds /*timeout*/) {
    if (batch_)
        batch_->flush();
    for (const auto &call : calls_)
        call->join();
    if (c10d::allow_inflight_collective_as_graph_input())
        c10d::unregister_work(c10::intrusive_ptr<c10d::Work>::unsafe_reclaim_from_nonowning(this));
    return true;
}

int CapturedWork::sourceRank() const {
    TORCH_CHECK(source_ >= 0, "Ferry: only a receive has a source rank");
    return source_;
}

// A future records an event where it is completed, and an event from a capture is of no use after
// it. So each request gets a new future.
c10::intrusive_ptr<c10::ivalue::Future> CapturedWork::getFuture() {
    if (batch_)
        batch_->flush();
    const Capture &capture = calls_[0]->end()->capture();
    auto future = c10::make_intrusive<c10::ivalue::Future>(
        c10::ListType::ofTensors(), std::vector<c10::Device>{capture.stream.device()});
    c10::OptionalStreamGuard guard;
    std::optional<Branch> branch;
    if (capture.isOpen()) {
        guard.reset_stream(capture.stream);
        if (capture.hasBranches())
            branch.emplace(capture.stream);
        for (const auto &call : calls_)
            call->end()->precede(capture.stream);
    }
    completeOn(*future, outputs_, capture.stream.device());
    return future;
}

c10::intrusive_ptr<c10::ivalue::Future> CapturedWork::getFutureResult() {
    refuseForCapturedCall("get_future_result()");
}

float CapturedWork::getDuration() const {
    refuseForCapturedCall("_get_duration()");
}

void CapturedWork::abort() {
    refuseForCapturedCall("abort()");
}

} // namespace ferry
