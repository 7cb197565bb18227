// A group's timeout, which the program may change, or extend for a while.
#pragma once

#include "operation.hpp"

namespace ferry {

class Timeouts {
public:
    explicit Timeouts(std::chrono::milliseconds timeout) : baseMs_(timeout.count()) {}

    std::chrono::milliseconds base() const { return std::chrono::milliseconds(baseMs_); }
    void set(std::chrono::milliseconds timeout) { baseMs_ = timeout.count(); }
    // Lengthens the timeout of new calls, until the first of them has ended.
    void extend(std::chrono::milliseconds extra);
    bool isExtended() const { return isExtended_; }
    // The timeout of a call that is made now.
    int64_t currentMs() { return baseMs_ + (isExtended_ ? extraMs() : 0); }
    // Call this for each new call while the timeout is extended.
    void noteCall(const std::shared_ptr<Operation> &operation);

private:
    struct Extension {
        int64_t ms;
        std::shared_ptr<Operation> firstCall;
    };

    int64_t extraMs();

    std::atomic<int64_t> baseMs_;
    std::atomic<bool> isExtended_ = false;
    std::mutex mutex_;
    std::vector<Extension> extensions_;
};

} // namespace ferry
