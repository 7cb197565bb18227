// Ctrl-C. Python runs signal handlers only between bytecodes, so not while the main thread waits in
// C++: in Ferry, on a future, or on a GPU's stream. A SIGINT that stays unhandled therefore fails
// the communicators that are stuck, which ends all of those waits.
#pragma once

#include <c10/util/FunctionRef.h>

namespace ferry {

// Puts the shim's SIGINT handler in front of Python's. `marker` is a spare signal whose Python
// handler calls noteSignalsHandled. If the script has its own SIGINT handler, it may mean to finish
// its step, so only a second signal interrupts. `handlerIsDefault` takes the GIL.
void watchForInterrupts(int marker, bool (*handlerIsDefault)());
void noteSignalsHandled();

// The callback for ferry_config.is_interrupted.
bool isInterrupted(void *context);

// Returns a Python callable that takes any waiting KeyboardInterrupt, and then calls
// `function(was_interrupted, positional_arguments)`. Python code cannot do that, as it would be
// interrupted before its first line. Needs the GIL.
void *catchingInterrupts(void *function);

// Runs `action` with the GIL released, for a long wait in a method that PyTorch calls with it held.
void withoutGil(c10::function_ref<void()> action);

} // namespace ferry
