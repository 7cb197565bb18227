// libferry orders calls whose buffers overlap, but it sees only the flat twin of a strided tensor.
// This keeps that order for the tensors themselves.
#pragma once

#include "operation.hpp"

namespace ferry {

class InFlight {
public:
    enum class Kind { Collectives, Receives };
    explicit InFlight(Kind kind) : kind_(kind) {}

    void add(const std::shared_ptr<Operation> &operation, const std::vector<Footprint> &writes);
    // The operations that may still write there, where either side goes through a twin.
    Operations writersOf(const Footprint &footprint);

private:
    struct Write {
        Footprint footprint;
        std::weak_ptr<Operation> operation;
    };

    bool overlap(const Footprint &a, const Footprint &b) const;

    const Kind kind_;
    std::mutex mutex_;
    std::vector<Write> writes_;
};

} // namespace ferry
