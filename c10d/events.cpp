#include "events.hpp"

#include "cuda_streams.hpp"
#include "errors.hpp"

#include <c10/core/DeviceGuard.h>

namespace ferry {

// Destroying an event restores the card that was current. Under the guard that is the event's own
// card, and the guard itself goes back without creating a context.
void EventDeleter::operator()(c10::Event *event) const noexcept {
    reasonIfThrown([&] {
        c10::DeviceGuard guard(event->device());
        delete event;
    });
}

std::unique_ptr<c10::Event, EventDeleter> recordEvent(const c10::Stream &stream) {
    c10::DeviceGuard guard(stream.device());
    auto event = std::make_unique<c10::Event>(stream.device_type());
    event->record(stream);
    return {event.release(), {}};
}

bool isEventDone(const c10::Event &event, bool waits) {
    RelaxedCapture relaxed(event.device());
    if (waits)
        event.synchronize();
    return event.query();
}

} // namespace ferry
