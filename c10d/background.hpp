// Short-lived threads, for work that must not block the program.
#pragma once

#include <functional>

namespace ferry {

// Runs `action` on a new thread with that name. What it throws is dropped.
void runInBackground(const char *name, std::function<void()> action);
// Gives the threads a moment to end before Python shuts down, as they can take the GIL.
void waitForBackground();

} // namespace ferry
