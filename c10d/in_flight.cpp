#include "in_flight.hpp"

namespace ferry {

void InFlight::add(const std::shared_ptr<Operation> &operation,
                   const std::vector<Footprint> &writes) {
    std::lock_guard lock(mutex_);
    if (writes_.size() + writes.size() > writes_.capacity())
        std::erase_if(writes_, [](const Write &write) { return write.operation.expired(); });
    for (const Footprint &footprint : writes)
        writes_.push_back({footprint, operation});
}

// Receives into two columns of one matrix must not wait for each other, as their senders may. So
// for receives, only what is sure to share an element counts.
bool InFlight::overlap(const Footprint &a, const Footprint &b) const {
    if (std::max(a.begin, b.begin) >= std::min(a.end, b.end))
        return false;
    return kind_ == Kind::Collectives || a.begin == b.begin || (a.begin < b.begin ? a : b).isDense;
}

Operations InFlight::writersOf(const Footprint &footprint) {
    Operations writers;
    std::lock_guard lock(mutex_);
    for (const Write &write : writes_)
        if ((footprint.hasTwin || write.footprint.hasTwin) && overlap(footprint, write.footprint))
            if (auto operation = write.operation.lock(); operation && operation->isInFlight())
                writers.push_back(std::move(operation));
    return writers;
}

} // namespace ferry
