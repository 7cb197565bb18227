// Ctrl-C. Python runs its handler only between bytecodes, so not while the main thread waits in
// C++: in Ferry, on a future, or on a GPU's stream. A SIGINT that stays unhandled therefore fails
// the communicators that are stuck, which ends all of those waits.
#pragma once

#include <c10/util/FunctionRef.h>

#include <string>

namespace ferry {

// Only where Python has a handler for it. Unless that is the default, which raises
// KeyboardInterrupt, the script may mean to finish its step, and it takes a second signal.
// `handlerIsDefault` takes the GIL.
void watchForInterrupts(bool (*handlerIsDefault)());

// For ferry_config.
bool isInterrupted(void *context);

// If a SIGINT is waiting for the default handler, throws what becomes KeyboardInterrupt.
void throwIfInterrupted(const std::string &message);
// For a long wait in a method that PyTorch calls with the GIL held.
void withoutGil(c10::function_ref<void()> action);

} // namespace ferry
