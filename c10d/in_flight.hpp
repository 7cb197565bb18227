// libferry orders calls whose buffers overlap, but it sees only the flat twin of a strided tensor.
// This keeps that order for the tensors themselves.
#pragma once

#include "operation.hpp"

namespace ferry {

class InFlight {
public:
    void add(const std::shared_ptr<Operation> &operation, const Staging::Writes &writes);
    // The operations that may still write there, where either side goes through a twin.
    Operations writersOf(const Footprint &footprint, bool hasTwin);
    // The operations that have a twin, among others that have ended.
    Operations withTwins();

private:
    struct Write {
        Footprint footprint;
        std::weak_ptr<Operation> operation;
    };

    std::mutex mutex_;
    std::vector<Write> direct_, throughTwins_;
};

} // namespace ferry
