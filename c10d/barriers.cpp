#include "backend.hpp"
#include "cards.hpp"

#include "completions.hpp"

#include <c10/util/ScopeExit.h>

#include <climits>

namespace ferry {
namespace {

// This tag is reserved for the messages of monitored barriers.
constexpr int kMonitorTag = INT_MIN;

using Request = std::unique_ptr<ferry_request, decltype(&ferry_request_free)>;

// Starts sending or receiving an empty message. Returns null if it could not start.
Request postEmptyMessage(Communicator &communicator, bool sends, int peer, int64_t timeoutMs) {
    ferry_request *request = nullptr;
    ferry_options options = {};
    options.size = sizeof options;
    options.request = &request;
    options.timeout_ms = timeoutMs;
    options.tag = kMonitorTag;
    communicator.use([&](ferry_comm *comm) {
        return sends ? ferry_send(nullptr, 0, FERRY_UINT8, peer, comm, &options)
                     : ferry_recv(nullptr, 0, FERRY_UINT8, peer, comm, &options);
    });
    return {request, ferry_request_free};
}

bool succeedsWithin(const Request &request, int64_t timeoutMs) {
    return request && ferry_wait(request.get(), timeoutMs) == FERRY_OK;
}

// The errors of a monitored barrier begin with gloo's words, because programs match on them.
void reportToMonitor(Communicator &communicator, int rank, int64_t messageTimeoutMs) {
    Request arrival = postEmptyMessage(communicator, true, 0, messageTimeoutMs);
    Request release = postEmptyMessage(communicator, false, 0, messageTimeoutMs);
    if (succeedsWithin(arrival, FERRY_FOREVER) && succeedsWithin(release, FERRY_FOREVER))
        return;
    communicator.noteFailureWasRaised();
    C10_THROW_ERROR(DistBackendError,
                    c10::str("Rank ", rank,
                             " successfully reached monitoredBarrier, but received errors while "
                             "waiting for send/recv from rank 0: ",
                             ferry_last_error()));
}

std::vector<int> findLateRanks(Communicator &communicator, int size,
                               std::chrono::milliseconds timeout, int64_t messageTimeoutMs) {
    auto deadline = std::chrono::steady_clock::now() + timeout;
    std::vector<Request> arrivals;
    for (int rank = 1; rank < size; rank++)
        arrivals.push_back(postEmptyMessage(communicator, false, rank, messageTimeoutMs));
    std::vector<int> late;
    for (int rank = 1; rank < size; rank++) {
        auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline -
                                                                 std::chrono::steady_clock::now());
        if (!succeedsWithin(arrivals[rank - 1], std::max<int64_t>(left.count(), 1)))
            late.push_back(rank);
    }
    return late;
}

} // namespace

// Returns the card whose queued work a barrier waits for, which is always named or in use.
// PyTorch's operator passes on `device_ids`, but not `device`.
std::optional<c10::Device> Backend::barrierDevice(const c10d::BarrierOptions &opts) {
    std::optional<c10::Device> known = getBoundDeviceId();
    if (Accelerator *used = lastAccelerator_; used && !known)
        known = used->card();
    if (!opts.device_ids.empty()) {
        auto type = known && !known->is_cpu() ? known->type() : acceleratorWithCards();
        return type ? std::optional(cardAt(*type, opts.device_ids[0])) : std::nullopt;
    }
    // Under a GPU library's name, PyTorch has just allocated a tensor on the current card.
    return !known && hasGpuName() ? currentCardIfBusy() : known;
}

WorkPtr Backend::barrier(const c10d::BarrierOptions &opts) try {
    Launch call({c10d::OpType::BARRIER, "barrier", {}}, opts, {});
    // The arguments alone decide, as on "cpu:gloo,cuda:nccl": the card may differ between ranks.
    std::optional<c10::Device> bound = getBoundDeviceId();
    bool namesCard = !opts.device_ids.empty() || (bound && !bound->is_cpu());
    call.lane = namesCard ? &gpuLane() : &mainLane_;
    if (ownGpuLane_)
        if (auto earlier = latestOfThisThread(namesCard ? mainLane_ : *ownGpuLane_))
            call.earlier.calls.push_back(std::move(earlier));
    return launch(std::move(call), Staging(barrierDevice(opts).value_or(at::kCPU)),
                  [](size_t, ferry_comm *comm, ferry_options &options) {
                      return ferry_barrier(comm, &options);
                  });
} catch (...) {
    refuse();
}

void Backend::monitoredBarrier(const c10d::BarrierOptions &opts, bool waitAllRanks) {
    auto timeout = opts.timeout.count() < 0 ? timeouts_.base() : opts.timeout;
    auto atEnd = c10::make_scope_exit([] { Completions::instance().makeDueCopyBacks(); });
    // The messages time out after rank 0's own deadline, so that rank 0 can name the late ranks.
    int64_t messageTimeoutMs = timeout.count() + timeouts_.base().count();
    if (rank_ != 0) {
        reportToMonitor(*mainLane_.communicator, rank_, messageTimeoutMs);
        return;
    }
    if (timeout.count() == 0 && size_ > 1) {
        abort();
        C10_THROW_ERROR(DistBackendError, "Rank 0 timed out in monitoredBarrier after 0 ms");
    }
    std::vector<int> late =
        findLateRanks(*mainLane_.communicator, size_, timeout, messageTimeoutMs);
    if (!late.empty()) {
        std::string cause =
            mainLane_.communicator->error() ? c10::str(": ", ferry_last_error()) : "";
        abort(); // this releases the ranks that did arrive
        C10_THROW_ERROR(
            DistBackendError,
            c10::str(waitAllRanks ? "Ranks " + c10::Join(", ", late) : c10::str("Rank ", late[0]),
                     " failed to pass monitoredBarrier in ", timeout.count(), " ms", cause));
    }
    for (int rank = 1; rank < size_; rank++)
        if (!succeedsWithin(postEmptyMessage(*mainLane_.communicator, true, rank, messageTimeoutMs),
                            FERRY_FOREVER))
            mainLane_.communicator->check(mainLane_.communicator->error());
}

} // namespace ferry
