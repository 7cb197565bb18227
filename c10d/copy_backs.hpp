// In host order, libferry leaves the result for a strided tensor in its twin, and the shim copies
// it back. A program may learn from any later call that the result has come, so every call that is
// seen to end first makes the copy-backs that are due.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace ferry {

class Operation;

class CopyBacks {
public:
    // Before the operation is issued. Its address is its key.
    void expect(const std::shared_ptr<Operation> &operation);
    // From libferry's thread, when one of the operation's calls has finished. The operation may be
    // gone, or not expected at all.
    void noteFinish(const void *key);
    void forget(const void *key);
    void makeThoseDue();

private:
    std::mutex mutex_;
    std::unordered_map<const void *, std::weak_ptr<Operation>> expected_, due_;
    std::atomic<size_t> count_ = 0; // of both, so that other calls need not take the lock
};

} // namespace ferry
