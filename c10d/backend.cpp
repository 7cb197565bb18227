// The back end's state, its end, and its coalescing regions.
#include "backend.hpp"

#include "completions.hpp"

#include <c10/util/ScopeExit.h>

namespace ferry {
namespace {

// How long a destroy waits for collectives that are still in a backlog.
constexpr int64_t kTimeToIssueMs = 3000;

thread_local const Backend *latestNamed = nullptr;

} // namespace

Backend::Backend(Setup setup, CommunicatorPtr main, CommunicatorPtr gpu)
    : c10d::Backend(main->info().rank, main->info().size),
      setup_(std::move(setup)), mainLane_{std::move(main), {}, {}},
      alwaysBlocks_(settingIs("FERRY_BLOCKING", "1")),
      avoidsRaces_(!settingIs("FERRY_BLOCKING", "0")), timeouts_(communicator()->info().timeout) {
    if (gpu)
        ownGpuLane_ = {std::move(gpu), {}, {}};
    watchForFailure();
    init();
}

Backend *Backend::takeLatestNamed() {
    return const_cast<Backend *>(std::exchange(latestNamed, nullptr));
}

const std::string Backend::getBackendName() const {
    latestNamed = this;
    return setup_.name;
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
    auto options = c10::make_intrusive<Options>(setup_.name, timeouts_.base());
    const std::vector<int> &ranks = communicator()->info().globalRanks;
    options->group_name = getGroupUid();
    options->global_ranks_in_group.assign(ranks.begin(), ranks.end());
    return options;
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
    timeouts_.set(timeout);
    mainLane_.communicator->setStartUpTimeout(timeout);
    gpuLane().communicator->setStartUpTimeout(timeout);
}

void Backend::addEphemeralTimeout(const std::chrono::milliseconds &timeout) {
    timeouts_.extend(timeout);
}

c10d::ErrorType Backend::getError() {
    ferry_result result = mainLane_.communicator->error();
    if (ferry_result onGpu = gpuLane().communicator->error();
        onGpu != FERRY_OK && (result == FERRY_OK || result == FERRY_ABORTED))
        result = onGpu;
    return result == FERRY_OK          ? c10d::ErrorType::SUCCESS
           : result == FERRY_TIMEOUT   ? c10d::ErrorType::TIMEOUT
           : result == FERRY_PEER_LOST ? c10d::ErrorType::REMOTE_ERROR
                                       : c10d::ErrorType::COMM_ERROR;
}

void Backend::abort() {
    mainLane_.communicator->abort();
    if (ownGpuLane_)
        ownGpuLane_->communicator->abort();
    Completions::instance().makeDueCopyBacks();
}

void Backend::shutdown() {
    auto atEnd = c10::make_scope_exit([] { Completions::instance().makeDueCopyBacks(); });
    for (const Lane *lane : {&mainLane_, &gpuLane()})
        if (std::shared_ptr<Operation> latest = latestOfThisThread(*lane))
            reasonIfThrown([&] { latest->startsWithin(kTimeToIssueMs); });
    try {
        gpuLane().communicator->destroy();
    } catch (...) {
        reasonIfThrown([&] { mainLane_.communicator->destroy(); });
        throw;
    }
    mainLane_.communicator->destroy();
}

// A coalescing region only collects its calls' works, and each call starts at once. A libferry
// group has one request for all its calls, while copy-backs and overlapping receives need one for
// each. Only captured messages are held back until the region ends.
void Backend::startCoalescing() {
    takeRegion();
    std::lock_guard lock(mutex_);
    regions_.try_emplace(std::this_thread::get_id());
}

WorkPtr Backend::endCoalescing() {
    std::optional<Region> region = takeRegion();
    TORCH_CHECK(region, "Ferry: endCoalescing without startCoalescing");
    if (!region->captured.empty())
        return endCapturedRegion(*region);
    CallInfo info = {Work::nextWorkId(), sequence_, rank_, timeouts_.currentMs(), false};
    Operations operations;
    Tensors outputs;
    for (const auto &work : region->works) {
        info.hasMessage |= work->info().hasMessage;
        operations.insert(operations.end(), work->operations().begin(), work->operations().end());
        for (at::Tensor &output : work->result())
            outputs.push_back(std::move(output));
    }
    Label label = {c10d::OpType::COALESCED, "coalesced", {}};
    // The hook and the flight recorder hear of the calls themselves.
    std::shared_ptr<Report> report;
    if (isTimed_) {
        report = std::make_shared<Report>(info.workId, label.type, info.sequence,
                                          Report::Listeners{nullptr, std::nullopt, true});
        if (auto start = region->works.empty() ? std::nullopt : region->works[0]->start())
            report->noteStart(*start);
    }
    auto whole = c10::make_intrusive<Work>(info, setup_.name, label, operations, outputs, report);
    Completions::instance().add(whole, 0, operations, false);
    whole->noteIssued(true);
    return whole;
}

Backend::Region *Backend::currentRegion() {
    std::lock_guard lock(mutex_);
    auto found = regions_.find(std::this_thread::get_id());
    return found == regions_.end() ? nullptr : &found->second;
}

std::optional<Backend::Region> Backend::takeRegion() {
    std::lock_guard lock(mutex_);
    auto node = regions_.extract(std::this_thread::get_id());
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

} // namespace ferry
