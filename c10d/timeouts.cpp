#include "timeouts.hpp"

namespace ferry {

void Timeouts::extend(std::chrono::milliseconds extra) {
    TORCH_CHECK_VALUE(extra.count() >= 0, "Ferry: a timeout cannot be extended by ", extra.count(),
                      " ms");
    std::lock_guard lock(mutex_);
    extensions_.push_back({extra.count(), nullptr});
    isExtended_ = true;
}

void Timeouts::noteCall(const std::shared_ptr<Operation> &operation) {
    std::lock_guard lock(mutex_);
    for (Extension &extension : extensions_)
        if (!extension.firstCall)
            extension.firstCall = operation;
}

// The calls are polled without the lock, as one that ends frees tensors, which can take the GIL.
int64_t Timeouts::extraMs() {
    std::unique_lock lock(mutex_);
    std::vector<Extension> polled = extensions_;
    lock.unlock();
    for (const Extension &extension : polled)
        if (extension.firstCall)
            extension.firstCall->finishWithin(0);
    lock.lock();
    std::erase_if(extensions_, [](const Extension &extension) {
        return extension.firstCall && extension.firstCall->isFinished();
    });
    isExtended_ = !extensions_.empty();
    int64_t sum = 0;
    for (const Extension &extension : extensions_)
        sum += extension.ms;
    lock.unlock();
    return sum;
}

} // namespace ferry
