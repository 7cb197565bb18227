// Counts, in the store, the members that have made a group. libferry's start-up has a deadline, so
// it begins only once all members are there or one of them needs the group.
#pragma once

#include "store.hpp"

namespace ferry {

class RollCall {
public:
    // Counts this member. `attempt` tells apart the groups that have had the same keys.
    RollCall(Store &store, int size, int attempt)
        : store_(store), size_(size), key_("ferry/members " + std::to_string(attempt)),
          count_(store.add(key_, 1)) {}

    void refresh() { count_ = store_.count(key_); }
    // True also if the store has failed, which start-up then reports.
    bool isComplete() const { return !count_ || *count_ % kNeeded >= size_; }
    bool isNeeded() const { return count_ >= kNeeded; }
    // Tells the members that are there to start without the rest.
    void announceNeed() { store_.add(key_, kNeeded); }
    // Takes this member out of the count. Returns false if the others may have started already.
    bool withdraw() {
        std::optional<int64_t> left = store_.add(key_, -1);
        if (!left || (*left + 1) % kNeeded < size_)
            return true;
        store_.add(key_, 1);
        return false;
    }

private:
    static constexpr int64_t kNeeded = int64_t{1} << 32;

    Store &store_;
    const int size_;
    const std::string key_;
    std::optional<int64_t> count_;
};

} // namespace ferry
