#include "backend.hpp"

#include "completions.hpp"
#include "events.hpp"

#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace ferry {
namespace {

// True if the exception that is leaving this thread's collective arose after libferry got the call.
thread_local bool thrownAfterIssue = false;
thread_local std::string lastThrown;

} // namespace

Backend::Backend(std::string name, c10d::Store &store, int rank, int size,
                 std::chrono::milliseconds timeout, const GroupInfo &groupInfo)
    : c10d::Backend(rank, size), name_(std::move(name)),
      communicator_(std::make_shared<Communicator>(store, rank, size, timeout, groupInfo)),
      alwaysBlocks_(settingIs("FERRY_BLOCKING", "1")),
      avoidsRaces_(!settingIs("FERRY_BLOCKING", "0")), timeoutMs_(timeout.count()) {
    init();
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
    return c10::make_intrusive<Options>(name_, std::chrono::milliseconds(timeoutMs_));
}

c10d::ErrorType Backend::getError() {
    ferry_result result = communicator_->error();
    return result == FERRY_OK          ? c10d::ErrorType::SUCCESS
           : result == FERRY_TIMEOUT   ? c10d::ErrorType::TIMEOUT
           : result == FERRY_PEER_LOST ? c10d::ErrorType::REMOTE_ERROR
                                       : c10d::ErrorType::COMM_ERROR;
}

void Backend::abort() {
    communicator_->abort();
    Completions::instance().makeDueCopyBacks();
}

void Backend::shutdown() {
    auto atEnd = c10::make_scope_exit([] { Completions::instance().makeDueCopyBacks(); });
    communicator_->destroy();
}

// Only the new group's members need to take part in a split.
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store> &store,
                                                 const std::vector<int> &ranks,
                                                 const c10::intrusive_ptr<Options> &opts) {
    auto place = std::find(ranks.begin(), ranks.end(), rank_);
    if (place == ranks.end())
        return nullptr;
    c10::intrusive_ptr<c10d::Backend> child = lastSplit_.lock();
    if (child && store == lastSplitStore_)
        return child;
    // PyTorch may give all parts of one split the same store, so each part adds its own prefix.
    c10d::PrefixStore ownKeys(c10::Join(",", ranks), store);
    GroupInfo groupInfo = {opts ? opts->group_name : "", {}, communicator_};
    for (int rank : ranks)
        groupInfo.globalRanks.push_back(communicator_->globalRank(rank));
    child = c10::make_intrusive<Backend>(name_, ownKeys, place - ranks.begin(), ranks.size(),
                                         opts ? opts->timeout : getBackendOptions()->timeout,
                                         groupInfo);
    lastSplitStore_ = store;
    lastSplit_ = c10::weak_intrusive_ptr<c10d::Backend>(child);
    return child;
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
    Operations operations;
    Tensors outputs;
    for (const auto &work : region->works) {
        operations.insert(operations.end(), work->operations().begin(), work->operations().end());
        for (at::Tensor &output : work->result())
            outputs.push_back(std::move(output));
    }
    auto whole = c10::make_intrusive<Work>(Work::nextWorkId(), rank_, name_,
                                           Label{c10d::OpType::COALESCED, "coalesced", {}},
                                           sequence_, operations, outputs);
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

void Backend::refuse() {
    lastThrown = reasonIfThrown([] { throw; });
    if (!std::exchange(thrownAfterIssue, false))
        communicator_->refuse(lastThrown.c_str());
    throw;
}

// Only the start of the text is compared, as PyTorch may append to it on its way to Python.
bool Backend::takeOwnError(std::string_view text) {
    std::string start = std::exchange(lastThrown, {}).substr(0, 32);
    return !start.empty() && text.starts_with(start);
}

Staging Backend::stageCollective(const at::Tensor &first) {
    if (std::optional<Capture> capture = captureOn(first.device()))
        return stageCapturedCollective(first, *capture);
    return Staging(first, [this](const Footprint &footprint, bool usesCopy) {
        for (const auto &writer : collectives_.writersOf(footprint, usesCopy))
            writer->join();
        return false;
    });
}

// A collective's end implies that of all earlier ones, so it must wait for their copy-backs too.
Events Backend::unfinishedCopyBacks() {
    Events events;
    std::lock_guard lock(mutex_);
    std::erase_if(queuedCopyBacks_, [](const auto &entry) { return isEventDone(*entry.second); });
    for (const auto &[stream, event] : queuedCopyBacks_)
        events.push_back(event);
    return events;
}

// Keeps a stream-ordered collective behind the copy-backs of earlier ones, in either ordering.
void Backend::orderCopyBacks(const std::shared_ptr<Operation> &operation) {
    std::unique_lock lock(mutex_);
    if (!operation->isStreamOrdered()) {
        lastHostCopyBack_ = operation;
        return;
    }
    if (operation->copiedBack())
        queuedCopyBacks_[currentStreamOf(operation->accelerator()->card())] =
            operation->copiedBack();
    std::shared_ptr<Operation> earlier = lastHostCopyBack_.lock();
    lock.unlock();
    // libferry gives stream order only after all host-ordered calls, but may not have reported
    // their end yet. Collectives end in order, so all of them are due after the last one.
    if (earlier) {
        earlier->finishWithin(FERRY_FOREVER);
        Completions::instance().makeDueCopyBacks();
    }
}

ferry_request *Backend::issueAll(size_t calls, ferry_options options, bool blocking, Issue issue) {
    ferry_request *request = nullptr;
    communicator_->check(communicator_->use([&](ferry_comm *comm) {
        if (calls == 1) {
            options.request = blocking ? nullptr : &request;
            return issue(0, comm, options);
        }
        ferry_result result =
            issueGroup(calls, &request, [&](size_t call) { return issue(call, comm, options); });
        // The calls that did start are using tensors that the caller is about to release.
        if (result != FERRY_OK && request) {
            if (ferry_result waited = ferry_wait(request, FERRY_FOREVER); waited != FERRY_OK)
                result = waited;
            ferry_request_free(request);
        }
        return result;
    }));
    return request;
}

Accelerator &Backend::useCard(c10::Device card) {
    Accelerator *accelerator = lastAccelerator_;
    if (accelerator && accelerator->card() == card)
        return *accelerator;
    try {
        accelerator = &Accelerator::of(card);
    } catch (const c10::DistBackendError &) {
        communicator_->abort(); // the other ranks would wait for this call
        throw;
    }
    lastAccelerator_ = accelerator;
    return *accelerator;
}

int64_t Backend::timeoutOf(const Launch &launch) const {
    return launch.timeout.count() > 0 ? launch.timeout.count() : timeoutMs_.load();
}

WorkPtr Backend::launch(Launch launch, Staging staging, Issue issue) {
    bool collective = !c10d::isP2POp(launch.label.type);
    if (collective && Work::inCallback()) {
        // Abort, because on a rank whose future was already done, the callback ran at once and
        // issued its collective.
        abort();
        TORCH_CHECK(false, "Ferry: a future's callback started a collective (", launch.label.name,
                    "), and ranks would not agree on its place among the others. "
                    "Set FERRY_BLOCKING=1 to run such hooks");
    }
    // Restore the current card afterwards: PyTorch's copies may run on this thread and change it.
    c10::OptionalDeviceGuard guard;
    if (!staging.device().is_cpu())
        guard.reset_device(staging.device());
    bool isIssued = false;
    auto issueAndNote = [&](size_t call, ferry_comm *comm, ferry_options &given) {
        isIssued = true;
        return issue(call, comm, given);
    };
    try {
        if (std::optional<Capture> capture = captureOn(staging.device()))
            return captureCollective(*capture, std::move(launch), std::move(staging), issueAndNote);
        if (needsWork(launch, staging))
            return launchWithWork(std::move(launch), std::move(staging), issueAndNote);
        launchWithoutWork(launch, staging.device(), issueAndNote);
        return nullptr;
    } catch (...) {
        takeRegion(); // PyTorch does not end a region that an exception leaves
        Completions::instance().makeDueCopyBacks();
        thrownAfterIssue = collective && isIssued;
        throw;
    }
}

// A synchronous collective on a GPU may return no Work, as NCCL's does. That saves a good part of a
// small call's time, where neither a copy-back, a region nor the profiler needs one.
bool Backend::needsWork(const Launch &launch, const Staging &staging) {
    if (launch.async || launch.calls != 1 || staging.device().is_cpu() || staging.needsCopyBack() ||
        at::hasCallbacks() || c10d::allow_inflight_collective_as_graph_input())
        return true;
    std::lock_guard lock(mutex_);
    return !queuedCopyBacks_.empty() || !lastHostCopyBack_.expired() || !regions_.empty();
}

void Backend::launchWithoutWork(const Launch &launch, c10::Device card, Issue issue) {
    ferry_options options = useCard(card).optionsFor(currentStreamOf(card));
    options.timeout_ms = timeoutOf(launch);
    sequence_++;
    issueAll(1, options, true, issue);
    Completions::instance().makeDueCopyBacks();
}

WorkPtr Backend::launchWithWork(Launch launch, Staging staging, Issue issue) {
    bool collective = !c10d::isP2POp(launch.label.type);
    bool blocks = alwaysBlocks_ || (avoidsRaces_ && copiesRaceWithAllocator(staging.device()));
    bool waits = !launch.async || (collective && blocks);
    Staging::Writes writes = waits ? Staging::Writes() : staging.writes();
    bool copiesBackLater = !waits && staging.needsCopyBack();
    Accelerator *accelerator = staging.device().is_cpu() ? nullptr : &useCard(staging.device());
    if (collective)
        launch.earlier.copyBacks = unfinishedCopyBacks();
    uint64_t workId = Work::nextWorkId();
    auto operation = std::make_shared<Operation>(workId, communicator_, accelerator,
                                                 std::move(staging), launch.earlier);
    auto work =
        c10::make_intrusive<Work>(workId, rank_, name_, launch.label, sequence_ += collective,
                                  Operations{operation}, std::move(launch.outputs));
    ferry_options options = operation->options();
    options.timeout_ms = timeoutOf(launch);
    // In stream order, a call with a copy-back is joined at once too. On xpu that would hold up all
    // of the card's work, so it stays host-ordered there.
    if (collective &&
        (waits || (copiesBackLater && !(accelerator && accelerator->card().is_xpu()))))
        options.flags = FERRY_JOINS_STREAM;
    if (!waits) {
        options.on_finish = Completions::noteFinish;
        options.on_finish_context = reinterpret_cast<void *>(workId);
        Completions::instance().add(work, launch.calls, launch.earlier.receives, copiesBackLater);
    }
    try {
        operation->start(issueAll(launch.calls, options, waits && !options.device, issue));
        if (collective && (operation->isStreamOrdered() || copiesBackLater))
            orderCopyBacks(operation);
        (collective ? collectives_ : receives_).add(operation, writes);
        work->noteIssued(!waits);
        if (waits)
            work->wait();
    } catch (...) {
        Completions::instance().remove(workId);
        throw;
    }
    if (Region *region = currentRegion())
        region->works.push_back(work);
    return work;
}

} // namespace ferry
