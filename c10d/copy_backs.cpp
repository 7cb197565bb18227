#include "copy_backs.hpp"

#include "operation.hpp"

namespace ferry {

void CopyBacks::expect(const std::shared_ptr<Operation> &operation) {
    std::lock_guard lock(mutex_);
    count_ += expected_.emplace(operation.get(), operation).second;
}

void CopyBacks::noteFinish(const void *key) {
    if (!count_)
        return;
    std::lock_guard lock(mutex_);
    due_.insert(expected_.extract(key));
}

void CopyBacks::forget(const void *key) {
    if (!count_)
        return;
    std::lock_guard lock(mutex_);
    count_ -= expected_.erase(key) + due_.erase(key);
}

// An operation stays due while another thread copies it, so this thread then waits for that one.
void CopyBacks::makeThoseDue() {
    if (!count_)
        return;
    Operations operations;
    std::unique_lock lock(mutex_);
    for (const auto &[key, operation] : due_)
        operations.push_back(operation.lock());
    lock.unlock();
    for (const auto &operation : operations)
        if (operation)
            reasonIfThrown([&] { operation->settle(0); }); // its own wait will raise it again
}

} // namespace ferry
