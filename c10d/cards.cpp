#include "cards.hpp"

#include "accelerator.hpp"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace ferry {

std::optional<c10::DeviceType> acceleratorWithCards() {
    return at::accelerator::deviceCount() > 0 ? at::accelerator::getAccelerator() : std::nullopt;
}

c10::Device cardAt(c10::DeviceType type, int64_t index) {
    int count = c10::impl::VirtualGuardImpl(type).deviceCount();
    TORCH_CHECK_VALUE(index >= 0 && index < count, "Ferry: device_ids names ", type, " device ",
                      index, ", and this process sees ", count);
    return {type, static_cast<c10::DeviceIndex>(index)};
}

std::optional<c10::Device> currentCardIfBusy() {
    std::optional<c10::DeviceType> type = acceleratorWithCards();
    if (!type)
        return std::nullopt;
    c10::impl::VirtualGuardImpl impl(*type);
    c10::Device card = impl.getDevice();
    // A card with no context is idle, and asking about its stream would create a context.
    if (!at::globalContext().getAcceleratorHooksInterface(type).hasPrimaryContext(card.index()))
        return std::nullopt;
    c10::Stream stream = impl.getStream(card);
    return isCapturing(stream) || !stream.query() ? std::optional(card) : std::nullopt;
}

} // namespace ferry
