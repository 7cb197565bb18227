#include "xpu_operators.hpp"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/library.h>

namespace ferry {
namespace {

std::optional<int> groupArgumentOf(const c10::OperatorHandle &op) {
    return op.schema().argumentIndexWithName("process_group");
}

// The CPU's kernel only unpacks the arguments for the group's CPU back end. Running it on a group
// that has the xpu back end in that place serves every operator, whatever its signature.
void callXpuBackend(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    c10::IValue &argument =
        torch::jit::peek(*stack, groupArgumentOf(op).value_or(0), op.schema().arguments().size());
    auto backend = argument.toCustomClass<c10d::ProcessGroup>()->getBackend(at::kXPU);
    auto carrier = c10::make_intrusive<c10d::ProcessGroup>(backend->getRank(), backend->getSize());
    carrier->setBoundDeviceId(backend->getBoundDeviceId()); // setBackend overwrites the back end's
    carrier->setBackend(at::kCPU, c10d::ProcessGroup::BackendType::CUSTOM, backend);
    argument = std::move(carrier);
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

// An operator with no CUDA kernel, such as the monitored barrier, is meant for the CPU alone.
bool lacksXpuKernel(const c10::OperatorHandle &op) {
    return op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
           op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) &&
           !op.hasKernelForDispatchKey(c10::DispatchKey::XPU) && groupArgumentOf(op);
}

} // namespace

void addMissingXpuKernels() {
    auto &dispatcher = c10::Dispatcher::singleton();
    // The library is never freed, as that would unregister its kernels.
    static auto *library =
        new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::XPU, __FILE__, __LINE__);
    for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
        auto op = name.getNamespace() == "c10d" ? dispatcher.findSchema(name) : std::nullopt;
        if (op && lacksXpuKernel(*op))
            library->impl(c10::toString(name).c_str(),
                          torch::CppFunction::makeFromBoxedFunction<&callXpuBackend>());
    }
}

} // namespace ferry
