// Events that any thread may record and destroy. Up to torch 2.13, either step ends on CUDA by
// setting the thread's earlier card, which starts a context on card 0 if the thread chose none.
#pragma once

#include <c10/core/Event.h>

#include <memory>

namespace ferry {

struct EventDeleter {
    void operator()(c10::Event *event) const noexcept;
};

std::unique_ptr<c10::Event, EventDeleter> recordEvent(const c10::Stream &stream);
// Whether the event is done, after waiting for that if asked to.
bool isEventDone(const c10::Event &event, bool waits = false);

} // namespace ferry
