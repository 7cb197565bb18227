// The functions that Python calls, through ctypes. The shim needs no Python headers or pybind11.
#include "backend.hpp"
#include "background.hpp"
#include "completions.hpp"
#include "interrupts.hpp"
#include "lazy_views.hpp"
#include "xpu_operators.hpp"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

// What Python knows about a new back end. _backend.py has the same layout.
struct NewBackend {
    const char *name;
    int64_t timeoutMs;
    const char *label;
    const int *globalRanks; // null for the default group, and for one that a script constructs
    int attempt;
    bool isDefault, isLazy, hasTwoOrders, records;
};

extern "C" {

// Creates a back end, and sets it as the CPU back end of the process group at `address`, from which
// Python takes it. Returns null, or the error's text.
FERRY_API const char *ferry_c10d_create(void *address, const NewBackend *given) {
    return ferry::reasonIfThrown([&] {
        static std::once_flag once;
        static std::weak_ptr<ferry::Communicator> world;
        static std::mutex worldMutex;
        std::call_once(once, [] {
            ferry::letLazyViewsThrough();
            ferry::addMissingXpuKernels();
        });
        auto *group = static_cast<c10d::ProcessGroup *>(address);
        ferry::GroupInfo info = {group->getRank(),
                                 group->getSize(),
                                 std::chrono::milliseconds(given->timeoutMs),
                                 {},
                                 {},
                                 {}};
        if (given->globalRanks) {
            std::lock_guard lock(worldMutex);
            info.name = given->label;
            info.globalRanks.assign(given->globalRanks, given->globalRanks + info.size);
            info.parent = world;
        }
        auto backend = ferry::Backend::create(
            {given->name, given->hasTwoOrders, given->records, given->isLazy, given->attempt},
            group->getStore(), std::move(info));
        group->setBackend(at::kCPU, c10d::ProcessGroup::BackendType::CUSTOM, backend);
        std::lock_guard lock(worldMutex);
        if (given->isDefault)
            world = backend->communicator();
    });
}

// Returns the back end whose name this thread has asked for since the last call, or null.
FERRY_API ferry::Backend *ferry_c10d_take_named() {
    return ferry::Backend::takeLatestNamed();
}

// Whether the shim threw `error`, and so has counted its collective as refused.
FERRY_API bool ferry_c10d_take_own_error(const char *error) {
    return ferry::Backend::takeOwnError(error);
}

FERRY_API void ferry_c10d_refuse(ferry::Backend *backend, const char *error) {
    ferry::reasonIfThrown([&] { backend->countRefusal(error); });
}

FERRY_API int64_t ferry_c10d_timeout_ms(ferry::Backend *backend) {
    return backend->getBackendOptions()->timeout.count();
}

FERRY_API const char *ferry_c10d_extend_timeout(ferry::Backend *backend, int64_t ms) {
    return ferry::reasonIfThrown(
        [&] { backend->addEphemeralTimeout(std::chrono::milliseconds(ms)); });
}

// Gives false after an error, which the next call raises in its proper place.
FERRY_API bool ferry_c10d_is_host_ordered(ferry::Backend *backend, const char *device) {
    bool answer = false;
    ferry::reasonIfThrown([&] { answer = backend->isHostOrdered(c10::Device(device)); });
    return answer;
}

// Returns the work id of the future that this thread has got from Ferry since the last call, or 0.
// It is negative unless the future is that of a collective's outputs.
FERRY_API int64_t ferry_c10d_take_future() {
    std::optional<ferry::Work::FutureInfo> future = ferry::Work::takeFutureInfo();
    return future ? static_cast<int64_t>(future->workId) * (future->isOfCollective ? 1 : -1) : 0;
}

// Waits for a work to end. Its failure is no error here, and only goes into `failure`.
FERRY_API const char *ferry_c10d_finish(uint64_t workId, char *failure, size_t capacity) {
    return ferry::reasonIfThrown([&] {
        c10::intrusive_ptr<ferry::Work> work = ferry::Completions::instance().find(workId);
        ferry::Completions::instance().finishWithin(workId, FERRY_FOREVER);
        if (std::exception_ptr error = work ? work->exception() : nullptr)
            std::snprintf(failure, capacity, "%s",
                          ferry::reasonIfThrown([&] { std::rethrow_exception(error); }));
    });
}

// Returns null inside a callback, whose own place serves.
FERRY_API ferry::Place *ferry_c10d_place_callback(uint64_t workId) {
    return ferry::Place::isInCallback() ? nullptr
                                        : new ferry::Place(ferry::Place::forCallback(workId));
}

FERRY_API void ferry_c10d_enter_callback(ferry::Place *place) {
    place->enter();
}

FERRY_API void ferry_c10d_leave_callback(ferry::Place *place) {
    place->leave();
    delete place;
}

// Gives the flight recorder's pickle to `take`.
FERRY_API const char *ferry_c10d_dump_records(bool withStacks, void (*take)(const char *, size_t)) {
    return ferry::reasonIfThrown([&] {
        std::string pickle = ferry::FlightRecorder::instance().dump(withStacks);
        take(pickle.data(), pickle.size());
    });
}

FERRY_API void ferry_c10d_reset_records() {
    ferry::FlightRecorder::instance().reset();
}

FERRY_API void ferry_c10d_hide_abort_hooks(int hides) {
    ferry::Backend::hidesAbortHooks = hides;
}

FERRY_API void ferry_c10d_dump_after_failure(void (*dump)(int globalRank)) {
    ferry::FlightRecorder::dumpAfterFailure = dump;
}

FERRY_API void ferry_c10d_watch_for_interrupts(int marker, bool (*handlerIsDefault)()) {
    ferry::watchForInterrupts(marker, handlerIsDefault);
}

FERRY_API void ferry_c10d_note_signals_handled() {
    ferry::noteSignalsHandled();
}

FERRY_API void *ferry_c10d_catching_interrupts(void *function) {
    return ferry::catchingInterrupts(function);
}

FERRY_API void ferry_c10d_set_uuid_source(ferry::Accelerator::UuidSource source) {
    ferry::Accelerator::uuidSource = source;
}

FERRY_API void ferry_c10d_set_launcher(void *library) {
    ferry::SyclLauncher::library = library;
}

FERRY_API void ferry_c10d_prepare_for_exit() {
    ferry::Communicator::leaveAllToExit();
    ferry::waitForBackground();
    ferry::Completions::instance().stop();
}
}
