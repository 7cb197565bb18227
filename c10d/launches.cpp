// The way of an eager call from its staged tensors to libferry.
#include "backend.hpp"

#include "completions.hpp"
#include "events.hpp"

#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace ferry {
namespace {

// The communicator, if any, that got the collective whose exception is leaving this thread.
thread_local const Communicator *thrownAfterIssue = nullptr;
thread_local std::string lastThrown;

ferry_request *issueAll(Communicator &communicator, size_t calls, ferry_options options,
                        bool blocking, Issue issue) {
    ferry_request *request = nullptr;
    communicator.check(communicator.use([&](ferry_comm *comm) {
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

} // namespace

// ---- Refusals and failures ----

// Which order a refused call belongs to is not always known, so it counts in both.
void Backend::countRefusal(const std::string &reason, const Communicator *except) {
    auto count = [reason, except, main = mainLane_.communicator, gpu = gpuLane().communicator] {
        if (main.get() != except)
            main->refuse(reason.c_str());
        if (gpu != main && gpu.get() != except)
            gpu->refuse(reason.c_str());
    };
    std::optional<Place> place = Place::here();
    if (place && !Place::isInCallback()) {
        Place::forCall(count, false);
        return;
    }
    if (place)
        reasonIfThrown(
            [&] { place->isReachedWithin(FERRY_FOREVER, timeouts_.currentMs(), *communicator()); });
    count();
}

void Backend::refuse() {
    lastThrown = reasonIfThrown([] { throw; });
    countRefusal(lastThrown, std::exchange(thrownAfterIssue, nullptr));
    throw;
}

// Only the start of the text is compared, as PyTorch may append to it on its way to Python.
bool Backend::takeOwnError(std::string_view text) {
    std::string start = std::exchange(lastThrown, {}).substr(0, 32);
    return !start.empty() && text.starts_with(start);
}

// The group fails as a whole, so a call on one lane raises the other's failure.
void Backend::shareFailure(const Lane &lane) {
    Communicator &other = *(&lane == &mainLane_ ? gpuLane() : mainLane_).communicator;
    ferry_result result = other.error();
    if (result == FERRY_OK || result == FERRY_ABORTED)
        return;
    std::string message = ferry_last_error();
    abort();
    throwError(result, message);
}

// ---- Order ----

Staging Backend::stageCollective(const at::Tensor &first) {
    if (std::optional<Capture> capture = captureOn(first.device()))
        return stageCapturedCollective(first, *capture);
    return Staging(first, [this](const Footprint &footprint, bool usesCopy) {
        for (const auto &writer : collectives_.writersOf(footprint, usesCopy))
            if (!writer->followsCallback())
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

std::shared_ptr<Operation> Backend::latestOfThisThread(const Lane &lane) {
    std::unique_lock lock(mutex_);
    auto latest = lane.latestThread == std::this_thread::get_id() ? lane.latest.lock() : nullptr;
    lock.unlock();
    return latest && !latest->followsCallback() ? latest : nullptr;
}

bool Backend::blocksFor(c10::Device device) const {
    return alwaysBlocks_ || (avoidsRaces_ && copiesRaceWithAllocator(device));
}

bool Backend::isHostOrdered(c10::Device device) {
    if (device.is_cpu())
        return true;
    bool hasStreamOrder = false;
    const ferry_device *handle = useCard(device).optionsFor(currentStreamOf(device)).device;
    gpuLane().communicator->use([&](ferry_comm *comm) {
        hasStreamOrder = ferry_comm_has_stream_order(comm, handle);
        return FERRY_OK;
    });
    return !hasStreamOrder;
}

// Keeps a collective behind the callbacks that come before it, by deferring it or by waiting.
void Backend::takeTurn(Launch &launch, c10::Device device) {
    std::optional<Place> place = Place::here();
    if (Place::isInCallback() ? place->isLost() : Work::inCallback()) {
        // Abort, because on a rank whose future was already done, the callback ran at once and
        // issued its collective.
        abort();
        TORCH_CHECK(false, "Ferry: a callback started a collective (", launch.label.name,
                    "), and ranks would not agree on its place among the others. Only a Python "
                    "callback on a collective's future may do so, and not after it has waited for "
                    "a later collective");
    }
    if (!place)
        return;
    // A stream-ordered call must be in its stream on return, and a replay could overtake any call.
    launch.isDeferred = launch.async && !Place::isInCallback() && !blocksFor(device) &&
                        (device.is_cpu() || (device.is_xpu() && !hasGraphs_ && !captureOn(device)));
    if (!launch.isDeferred)
        place->isReachedWithin(FERRY_FOREVER, timeoutOf(launch), *launch.lane->communicator);
}

// ---- Launching ----

Accelerator &Backend::useCard(c10::Device card) {
    Accelerator *accelerator = lastAccelerator_;
    if (accelerator && accelerator->card() == card)
        return *accelerator;
    try {
        accelerator = &Accelerator::of(card);
    } catch (const c10::DistBackendError &) {
        abort(); // the other ranks would wait for this call
        throw;
    }
    lastAccelerator_ = accelerator;
    return *accelerator;
}

int64_t Backend::timeoutOf(const Launch &launch) {
    return launch.timeout.count() > 0 ? launch.timeout.count() : timeouts_.currentMs();
}

WorkPtr Backend::launch(Launch launch, Staging staging, Issue issue) {
    bool collective = !c10d::isP2POp(launch.label.type);
    if (!launch.lane)
        launch.lane = collective ? &laneFor(staging.device()) : &mainLane_;
    const Lane &lane = *launch.lane;
    // Restore the current card afterwards: PyTorch's copies may run on this thread and change it.
    c10::OptionalDeviceGuard guard;
    if (!staging.device().is_cpu())
        guard.reset_device(staging.device());
    bool isIssued = false;
    issue.noteUseIn(isIssued);
    try {
        if (collective)
            takeTurn(launch, staging.device());
        if (ownGpuLane_)
            shareFailure(lane);
        if (std::optional<Capture> capture = captureOn(staging.device()))
            return captureCollective(*capture, std::move(launch), std::move(staging), issue);
        if (needsWork(launch, staging))
            return launchWithWork(std::move(launch), std::move(staging), issue);
        launchWithoutWork(launch, staging.device(), issue);
        return nullptr;
    } catch (...) {
        takeRegion(); // PyTorch does not end a region that an exception leaves
        Completions::instance().makeDueCopyBacks();
        thrownAfterIssue = collective && isIssued ? lane.communicator.get() : nullptr;
        throw;
    }
}

// A synchronous collective on a GPU may return no Work, as NCCL's does. That saves a good part of a
// small call's time, where nothing needs one.
bool Backend::needsWork(const Launch &launch, const Staging &staging) {
    if (launch.async || launch.calls != 1 || staging.device().is_cpu() || staging.needsCopyBack() ||
        !launch.earlier.calls.empty() || isTimed_ || timeouts_.isExtended() || at::hasCallbacks() ||
        c10d::allow_inflight_collective_as_graph_input())
        return true;
    std::lock_guard lock(mutex_);
    return !queuedCopyBacks_.empty() || !lastHostCopyBack_.expired() || !regions_.empty();
}

void Backend::launchWithoutWork(const Launch &launch, c10::Device card, Issue issue) {
    ferry_options options = useCard(card).optionsFor(currentStreamOf(card));
    options.timeout_ms = timeoutOf(launch);
    sequence_++;
    std::optional<uint64_t> entry = record(launch, options.timeout_ms);
    issueAll(*launch.lane->communicator, 1, options, true, issue);
    if (entry)
        FlightRecorder::instance().retire(*entry);
    Completions::instance().makeDueCopyBacks();
}

c10::intrusive_ptr<Work> Backend::makeWork(Launch &launch,
                                           const std::shared_ptr<Operation> &operation) {
    bool isMessage = c10d::isP2POp(launch.label.type);
    CallInfo info = {operation->workId(), sequence_ += !isMessage, rank_, timeoutOf(launch),
                     isMessage};
    if (timeouts_.isExtended())
        timeouts_.noteCall(operation);
    std::shared_ptr<Report> report = reportFor(launch, info);
    return c10::make_intrusive<Work>(info, setup_.name, launch.label, Operations{operation},
                                     std::move(launch.outputs), std::move(report));
}

// The program's stream will have moved on, so the call follows an event that is recorded now.
void Backend::defer(const Launch &launch, const std::shared_ptr<Operation> &operation,
                    ferry_options options, Issue issue, bool ordersCopyBack) {
    Accelerator *accelerator = operation->accelerator();
    std::shared_ptr<c10::Event> inputsAreReady =
        accelerator ? recordEvent(currentStreamOf(accelerator->card())) : nullptr;
    auto call = [=, self = c10::intrusive_ptr<Backend>::unsafe_reclaim_from_nonowning(this),
                 calls = launch.calls, kept = issue.keep()]() mutable {
        Communicator &communicator = operation->communicator();
        try {
            c10::OptionalDeviceGuard guard;
            if (accelerator) {
                guard.reset_device(accelerator->card());
                c10::Stream stream = accelerator->futureStream(operation->workId());
                inputsAreReady->block(stream);
                options.stream = accelerator->handleOf(stream);
            }
            operation->start(issueAll(communicator, calls, options, false, kept));
            if (ordersCopyBack)
                self->orderCopyBacks(operation);
        } catch (...) {
            std::string reason = reasonIfThrown([] { throw; });
            for (const Lane *lane : {&self->mainLane_, &self->gpuLane()})
                if (lane->communicator.get() != &communicator)
                    lane->communicator->refuse(reason.c_str());
            operation->fail(std::current_exception());
            Completions::instance().markReady(operation->workId());
        }
    };
    operation->deferTo(Place::forCall(std::move(call), false), options.timeout_ms);
}

void Backend::noteLaunched(const Launch &launch, const c10::intrusive_ptr<Work> &work) {
    std::lock_guard lock(mutex_);
    if (launch.async && !work->info().hasMessage && !Place::isInCallback()) {
        launch.lane->latest = work->operations()[0];
        launch.lane->latestThread = std::this_thread::get_id();
    }
    if (auto found = regions_.find(std::this_thread::get_id()); found != regions_.end())
        found->second.works.push_back(work);
}

WorkPtr Backend::launchWithWork(Launch launch, Staging staging, Issue issue) {
    bool collective = !c10d::isP2POp(launch.label.type);
    // A callback's collective blocks, so that its own future's callbacks run in their place too.
    bool waits = !launch.async || (collective && !launch.isDeferred &&
                                   (Place::isInCallback() || blocksFor(staging.device())));
    Staging::Writes writes = waits ? Staging::Writes() : staging.writes();
    bool copiesBackLater = !waits && staging.needsCopyBack();
    Accelerator *accelerator = staging.device().is_cpu() ? nullptr : &useCard(staging.device());
    bool followsGpuCalls = collective && (accelerator || launch.lane == &gpuLane());
    if (followsGpuCalls)
        launch.earlier.copyBacks = unfinishedCopyBacks();
    uint64_t workId = Work::nextWorkId();
    auto operation = std::make_shared<Operation>(workId, launch.lane->communicator, accelerator,
                                                 std::move(staging), launch.earlier);
    c10::intrusive_ptr<Work> work = makeWork(launch, operation);
    ferry_options options = operation->options();
    options.timeout_ms = work->info().timeoutMs;
    // In stream order, a call with a copy-back is joined at once too. On xpu that would hold up all
    // of the card's work, so it stays host-ordered there.
    if (collective &&
        (waits || (copiesBackLater && !(accelerator && accelerator->card().is_xpu()))))
        options.flags = FERRY_JOINS_STREAM;
    // In stream order, only libferry sees when a timed call ends.
    bool isTracked = !waits || (accelerator && work->start());
    if (isTracked) {
        options.on_finish = Completions::noteFinish;
        options.on_finish_context = reinterpret_cast<void *>(workId);
        Completions::instance().add(work, launch.calls, launch.earlier.calls, copiesBackLater);
    }
    try {
        if (launch.isDeferred)
            defer(launch, operation, options, issue, followsGpuCalls && copiesBackLater);
        else
            operation->start(issueAll(*launch.lane->communicator, launch.calls, options,
                                      waits && !options.device, issue));
        if (followsGpuCalls && !launch.isDeferred &&
            (operation->isStreamOrdered() || copiesBackLater))
            orderCopyBacks(operation);
        (collective ? collectives_ : receives_).add(operation, writes);
        work->noteIssued(isTracked);
        if (waits)
            work->wait();
    } catch (...) {
        Completions::instance().remove(workId);
        throw;
    }
    noteLaunched(launch, work);
    return work;
}

} // namespace ferry
