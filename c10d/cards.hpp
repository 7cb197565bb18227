// Which of PyTorch's cards a call means, when it has no tensor to say so.
#pragma once

#include <c10/core/Device.h>

#include <optional>

namespace ferry {

// The kind of accelerator that torch was built for, if the machine has one.
std::optional<c10::DeviceType> acceleratorWithCards();
// Throws if there is no such card.
c10::Device cardAt(c10::DeviceType type, int64_t index);
// This thread's card, if its current stream has work queued or is capturing a graph.
std::optional<c10::Device> currentCardIfBusy();

} // namespace ferry
