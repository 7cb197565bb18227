#include "lazy_views.hpp"

#include "backend.hpp"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/library.h>

namespace ferry {
namespace {

bool isForFerry(c10::ArrayRef<c10::IValue> arguments, c10::DispatchKeySet keys) {
    const auto &groupType = c10::getCustomClassType<c10::intrusive_ptr<c10d::ProcessGroup>>();
    c10::DeviceType device = c10::dispatchKeyToDeviceType(c10::toRuntimePerBackendFunctionalityKey(
        c10::DispatchKey::Dense, keys.highestBackendKey()));
    for (const c10::IValue &argument : arguments)
        if (argument.isObject() && argument.toObjectRef().type() == groupType)
            return dynamic_cast<Backend *>(
                       argument.toCustomClass<c10d::ProcessGroup>()->getBackend(device).get()) !=
                   nullptr;
    return false;
}

void resolve(c10::IValue &argument) {
    if (argument.isTensor()) {
        argument = argument.toTensor().resolve_conj().resolve_neg();
    } else if (argument.isTensorList()) {
        Tensors tensors = argument.toTensorVector();
        for (at::Tensor &tensor : tensors)
            tensor = tensor.resolve_conj().resolve_neg();
        argument = tensors;
    }
}

void passOn(const c10::OperatorHandle &op, c10::DispatchKeySet keys, torch::jit::Stack *stack) {
    size_t count = op.schema().arguments().size();
    if (!isForFerry(torch::jit::last(*stack, count), keys))
        std::for_each(stack->end() - static_cast<ptrdiff_t>(count), stack->end(), resolve);
    op.redispatchBoxed(keys.remove(c10::DispatchKey::Conjugate).remove(c10::DispatchKey::Negative),
                       stack);
}

} // namespace

void letLazyViewsThrough() {
    auto &dispatcher = c10::Dispatcher::singleton();
    for (c10::DispatchKey key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
        // The library is never freed, as that would unregister its kernels.
        auto *library = new torch::Library(torch::Library::IMPL, "c10d", key, __FILE__, __LINE__);
        for (const c10::OperatorName &name : dispatcher.getAllOpNames())
            if (name.getNamespace() == "c10d" &&
                !dispatcher.findOp(name)->hasKernelForDispatchKey(key))
                library->impl(c10::toString(name).c_str(),
                              torch::CppFunction::makeFromBoxedFunction<&passOn>());
    }
}

} // namespace ferry
