// libferry orders calls whose buffers overlap, but it sees only the contiguous copy of a strided
// tensor. InFlight keeps that order for the tensors themselves.
#pragma once

#include "operation.hpp"

#include <map>

namespace ferry {

// Finds the unfinished writes that overlap a footprint, without looking at all the others.
class WriteIndex {
public:
    // With `replaces`, an earlier write of exactly the same bytes leaves the index.
    void add(const Footprint &footprint, const std::shared_ptr<Operation> &writer, bool replaces);
    void findWriters(const Footprint &footprint, Operations &writers);

private:
    struct Write {
        Footprint footprint;
        std::weak_ptr<Operation> writer;
    };
    // The writes in one bin share a period, and the bit widths of their spans and of their widths.
    using Bin = std::tuple<int64_t, int, int>;
    // A write's first address, shifted right by its span's bit width, and modulo the period. The
    // rows of a matrix differ in the first number, and its columns in the second.
    using Position = std::pair<int64_t, int64_t>;
    using Writes = std::multimap<Position, Write>;

    void dropExpired();

    std::map<Bin, Writes> bins_;
    size_t addsUntilCleanUp_ = 0;
};

class InFlight {
public:
    // An operation that writes through a contiguous copy must be ordered after all that writersOf
    // gave for it.
    void add(const std::shared_ptr<Operation> &operation, const Staging::Writes &writes);
    // The operations that may still write to the footprint, where either side has a contiguous
    // copy.
    Operations writersOf(const Footprint &footprint, bool usesCopy);

private:
    std::mutex mutex_;
    WriteIndex direct_, throughCopies_;
};

} // namespace ferry
