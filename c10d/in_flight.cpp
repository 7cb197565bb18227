#include "in_flight.hpp"

namespace ferry {

void InFlight::add(const std::shared_ptr<Operation> &operation, const Staging::Writes &writes) {
    std::lock_guard lock(mutex_);
    for (const Staging::Write &write : writes) {
        std::vector<Write> &list = write.hasTwin ? throughTwins_ : direct_;
        if (list.size() == list.capacity())
            std::erase_if(list, [](const Write &old) { return old.operation.expired(); });
        list.push_back({write.footprint, operation});
    }
}

Operations InFlight::writersOf(const Footprint &footprint, bool hasTwin) {
    Operations writers;
    auto search = [&](const std::vector<Write> &list) {
        for (const Write &write : list)
            if (footprint.overlaps(write.footprint))
                if (auto operation = write.operation.lock())
                    writers.push_back(std::move(operation));
    };
    std::unique_lock lock(mutex_);
    search(throughTwins_);
    // What overlaps a twin's tensor gets a twin itself.
    if (hasTwin || !writers.empty())
        search(direct_);
    lock.unlock();
    std::erase_if(writers, [](const auto &operation) { return !operation->isInFlight(); });
    return writers;
}

Operations InFlight::withTwins() {
    Operations operations;
    std::lock_guard lock(mutex_);
    std::erase_if(throughTwins_, [](const Write &old) { return old.operation.expired(); });
    for (const Write &write : throughTwins_)
        if (auto operation = write.operation.lock())
            operations.push_back(std::move(operation));
    return operations;
}

} // namespace ferry
