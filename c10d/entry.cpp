// The functions that Python calls, through ctypes. The shim needs no Python headers or pybind11.
#include "backend.hpp"
#include "completions.hpp"
#include "interrupts.hpp"
#include "lazy_views.hpp"
#include "xpu_operators.hpp"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <set>

extern "C" {

// Creates a back end, and sets it as the CPU back end of the process group at `address`, from which
// Python takes it. `globalRanks` is null for the default group. For a back end that a script
// constructs itself, it is null and `groupName` is empty. Returns null, or the error's text.
FERRY_API const char *ferry_c10d_create(void *address, const char *name, int64_t timeoutMs,
                                        const char *groupName, const int *globalRanks) {
    return ferry::reasonIfThrown([&] {
        static std::once_flag once;
        static std::weak_ptr<ferry::Communicator> world;
        static std::mutex worldMutex;
        std::call_once(once, [] {
            ferry::letLazyViewsThrough();
            ferry::addMissingXpuKernels();
        });
        auto *group = static_cast<c10d::ProcessGroup *>(address);
        ferry::GroupInfo groupInfo;
        if (globalRanks) {
            std::lock_guard lock(worldMutex);
            groupInfo = {groupName, {globalRanks, globalRanks + group->getSize()}, world.lock()};
        }
        auto backend = c10::make_intrusive<ferry::Backend>(
            name, *group->getStore(), group->getRank(), group->getSize(),
            std::chrono::milliseconds(timeoutMs), groupInfo);
        group->setBackend(at::kCPU, c10d::ProcessGroup::BackendType::CUSTOM, backend);
        std::lock_guard lock(worldMutex);
        if (!globalRanks && *groupName)
            world = backend->communicator();
    });
}

// Counts a collective that raised `error` in Python as refused, unless the shim threw that error.
FERRY_API void ferry_c10d_refuse(void *address, const char *error) {
    if (ferry::Backend::takeOwnError(error))
        return;
    ferry::reasonIfThrown([&] {
        auto *group = static_cast<c10d::ProcessGroup *>(address);
        std::set<ferry::Backend *> backends;
        for (c10::Device device : group->getDeviceTypes())
            backends.insert(dynamic_cast<ferry::Backend *>(group->getBackend(device.type()).get()));
        backends.erase(nullptr);
        for (ferry::Backend *backend : backends)
            backend->communicator()->refuse(error);
    });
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
    ferry::Completions::instance().stop();
}
}
