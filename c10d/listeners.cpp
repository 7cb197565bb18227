// Who hears of the back end's calls: its hooks, its timing and the flight recorder.
#include "backend.hpp"

#include "completions.hpp"

namespace ferry {

void Backend::registerOnCompletionHook(std::function<void(CompletionHook::Info)> &&hook) {
    TORCH_CHECK_VALUE(!hasHook_, "Ferry: the group has a completion hook already");
    hook_ = std::make_shared<CompletionHook>(std::move(hook));
    onCompletionHook_ = [](const CompletionHook::Info &) {}; // PyTorch only tests it for null
    isTimed_ = true;
    hasHook_ = true;
}

void Backend::waitForPendingWorks() {
    uint64_t latest = Work::nextWorkId();
    for (const auto &work : Completions::instance().works())
        for (const auto &operation : work->operations())
            if (const Communicator *its = &operation->communicator();
                its == mainLane_.communicator.get() || its == gpuLane().communicator.get()) {
                work->finishWithin(FERRY_FOREVER);
                break;
            }
    if (hasHook_)
        hook_->waitForCallsUpTo(latest, timeouts_.base());
}

void Backend::registerAbortHook(int64_t id, std::function<void()> hook) {
    abortHooks_->add(id, std::move(hook));
}

void Backend::watchForFailure() {
    auto action = [hooks = abortHooks_, globalRank = communicator()->globalRank(rank_)] {
        hooks->run();
        if (auto *dump = FlightRecorder::dumpAfterFailure.load())
            dump(globalRank);
    };
    mainLane_.communicator->onFailure(action);
    gpuLane().communicator->onFailure(action);
}

std::optional<uint64_t> Backend::record(const Launch &launch, int64_t timeoutMs) {
    if (!setup_.records || !FlightRecorder::instance().isOn())
        return std::nullopt;
    // PyTorch names a back end only after it has been made.
    std::call_once(recordedGroupIsMade_, [&] {
        FlightRecorder::Group group = {setup_.name, getGroupUid(), getGroupDesc(), {}};
        for (int rank = 0; rank < size_; rank++)
            group.globalRanks.push_back(communicator()->globalRank(rank));
        recordedGroup_ = std::make_shared<FlightRecorder::Group>(std::move(group));
    });
    return FlightRecorder::instance().add(
        {recordedGroup_, launch.label, launch.outputs, rank_, timeoutMs});
}

std::shared_ptr<Report> Backend::reportFor(const Launch &launch, const CallInfo &info) {
    std::shared_ptr<CompletionHook> hook = hasHook_ ? hook_ : nullptr;
    Report::Listeners listeners = {std::move(hook), record(launch, info.timeoutMs), isTimed_};
    if (!listeners.record && !listeners.isTimed)
        return nullptr;
    return std::make_shared<Report>(info.workId, launch.label.type, info.sequence,
                                    std::move(listeners));
}

} // namespace ferry
