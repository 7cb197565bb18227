// Chooses the card for a call that has no tensor, such as a barrier.
#pragma once

#include <c10/core/Device.h>

#include <optional>

namespace ferry {

// The kind of accelerator that torch was built for, if the machine has one.
std::optional<c10::DeviceType> acceleratorWithCards();
// Returns the card with that index, and throws if there is none.
c10::Device cardAt(c10::DeviceType type, int64_t index);
// This thread's card, if its current stream has work queued or is capturing a graph.
std::optional<c10::Device> currentCardIfBusy();

} // namespace ferry
