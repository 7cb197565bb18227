// What Python calls, through ctypes. The shim needs neither Python's headers nor pybind11.
#include "backend.hpp"
#include "completions.hpp"
#include "lazy_views.hpp"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

extern "C" {

// Makes a back end and sets it as the CPU's in the process group at `address`, from which Python
// takes it. Gives NULL, or why it failed.
FERRY_API const char *ferry_c10d_create(void *address, const char *name, int64_t timeoutMs) {
    return ferry::reasonIfThrown([&] {
        static std::once_flag once;
        std::call_once(once, ferry::letLazyViewsThrough);
        auto *group = static_cast<c10d::ProcessGroup *>(address);
        auto backend = c10::make_intrusive<ferry::Backend>(name, *group->getStore(),
                                                           group->getRank(), group->getSize(),
                                                           std::chrono::milliseconds(timeoutMs));
        group->setBackend(at::kCPU, c10d::ProcessGroup::BackendType::CUSTOM, backend);
    });
}

FERRY_API void ferry_c10d_set_uuid_source(ferry::Accelerator::UuidSource source) {
    ferry::Accelerator::uuidSource = source;
}

FERRY_API void ferry_c10d_prepare_for_exit() {
    ferry::Communicator::leaveAllToExit();
    ferry::Completions::instance().stop();
}
}
