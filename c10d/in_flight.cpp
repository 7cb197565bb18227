#include "in_flight.hpp"

#include <bit>

namespace ferry {
namespace {

int bitsOf(int64_t bytes) {
    return static_cast<int>(std::bit_width(static_cast<uint64_t>(bytes)));
}

} // namespace

// The next clean-up comes after as many adds as there are writes, so an add costs constant time.
void WriteIndex::dropExpired() {
    addsUntilCleanUp_ = 16;
    for (auto &[bin, writes] : bins_) {
        std::erase_if(writes, [](const auto &entry) { return entry.second.writer.expired(); });
        addsUntilCleanUp_ += writes.size();
    }
    std::erase_if(bins_, [](const auto &entry) { return entry.second.empty(); });
}

void WriteIndex::add(const Footprint &footprint, const std::shared_ptr<Operation> &writer,
                     bool replaces) {
    if (addsUntilCleanUp_-- == 0)
        dropExpired();
    int spanBits = bitsOf(footprint.span());
    int64_t period = footprint.sparsestPeriod().value_or(int64_t{1} << spanBits);
    Writes &writes = bins_[{period, spanBits, bitsOf(footprint.widthModulo(period) - 1)}];
    Position position = {footprint.begin() >> spanBits, footprint.begin() % period};
    if (replaces)
        for (auto [next, end] = writes.equal_range(position); next != end;)
            next = next->second.footprint == footprint ? writes.erase(next) : std::next(next);
    writes.emplace(position, Write{footprint, writer});
}

void WriteIndex::findWriters(const Footprint &footprint, Operations &writers) {
    auto search = [&](Writes &writes, int64_t block, int64_t from, int64_t to) {
        auto next = writes.lower_bound({block, from});
        while (next != writes.end() && next->first < Position(block, to)) {
            std::shared_ptr<Operation> writer = next->second.writer.lock();
            bool hasEnded = !writer || writer->isFinished();
            if (!hasEnded && footprint.overlaps(next->second.footprint))
                writers.push_back(std::move(writer));
            next = hasEnded ? writes.erase(next) : std::next(next);
        }
    };
    for (auto &[bin, writes] : bins_) {
        auto [period, spanBits, widthBits] = bin;
        // A write can overlap the footprint only if it starts from `from` to `to` in the period.
        int64_t reach = (int64_t{1} << widthBits) - 1;
        int64_t from = (footprint.begin() - reach % period + period) % period;
        int64_t to = from + std::min(reach + footprint.widthModulo(period), period);
        int64_t lastBlock = (footprint.begin() + footprint.span()) >> spanBits;
        for (int64_t block = (footprint.begin() >> spanBits) - 1;; block++) {
            auto next = writes.lower_bound({block, 0});
            if (next == writes.end() || next->first.first > lastBlock)
                break;
            block = next->first.first;
            search(writes, block, from, to);
            search(writes, block, 0, to - period);
        }
    }
}

// A write through a contiguous copy is ordered after the ones that it overlaps, so it can replace
// an equal one.
void InFlight::add(const std::shared_ptr<Operation> &operation, const Staging::Writes &writes) {
    std::lock_guard lock(mutex_);
    for (const Staging::Write &write : writes)
        if (write.footprint.span())
            (write.usesCopy ? throughCopies_ : direct_)
                .add(write.footprint, operation, write.usesCopy);
}

Operations InFlight::writersOf(const Footprint &footprint, bool usesCopy) {
    Operations writers;
    std::lock_guard lock(mutex_);
    throughCopies_.findWriters(footprint, writers);
    // A tensor that overlaps one with a contiguous copy gets a contiguous copy itself.
    if (usesCopy || !writers.empty())
        direct_.findWriters(footprint, writers);
    return writers;
}

} // namespace ferry
