// Turns libferry's errors into exceptions, and exceptions into text.
#pragma once

#include <c10/util/Exception.h>
#include <ferry.h>

#include <string>

namespace ferry {

[[noreturn]] inline void throwError(ferry_result result, const std::string &message) {
    if (result == FERRY_INVALID_ARGUMENT)
        C10_THROW_ERROR(ValueError, "Ferry: " + message);
    if (result == FERRY_UNSUPPORTED)
        C10_THROW_ERROR(NotImplementedError, "Ferry: " + message);
    C10_THROW_ERROR(DistBackendError,
                    (result == FERRY_TIMEOUT ? "Ferry timeout error: " : "Ferry: ") + message);
}

inline void check(ferry_result result) {
    if (result != FERRY_OK)
        throwError(result, ferry_last_error());
}

// Whether the result spares the communicator.
inline bool isRefusal(ferry_result result) {
    return result == FERRY_INVALID_ARGUMENT || result == FERRY_UNSUPPORTED;
}

// Runs `action`, and returns null or the text of what it threw. Functions that libferry or ctypes
// calls use this, as no exception may pass through C.
template <typename Action> const char *reasonIfThrown(Action &&action) noexcept {
    static thread_local std::string reason;
    try {
        action();
        return nullptr;
    } catch (const c10::Error &error) {
        reason = error.what_without_backtrace();
    } catch (const std::exception &error) {
        reason = error.what();
    } catch (...) {
        reason = "an unknown exception";
    }
    return reason.c_str();
}

} // namespace ferry
