// Events that any thread may record and destroy. Up to torch 2.13 on CUDA, both steps end by
// restoring the thread's card, which creates a context on card 0 if the thread had chosen none.
#pragma once

#include <c10/core/Event.h>

#include <memory>

namespace ferry {

struct EventDeleter {
    void operator()(c10::Event *event) const noexcept;
};

std::unique_ptr<c10::Event, EventDeleter> recordEvent(const c10::Stream &stream);
// Returns whether the event is done. With `waits`, it first waits for the event.
bool isEventDone(const c10::Event &event, bool waits = false);

} // namespace ferry
