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

// Returns an __init__ method for a Python exception class. It raises KeyboardInterrupt, with the
// same arguments, in place of an exception that is made while a SIGINT is waiting. Needs the GIL.
void *makeInterruptibleInit(void *exceptionClass);

// Runs `action` with the GIL released, for a long wait in a method that PyTorch calls with it held.
void withoutGil(c10::function_ref<void()> action);

} // namespace ferry
