// What start-up needs of PyTorch's store. One that is written in Python may lack any method but
// set and get, as long as it has check, add or wait.
#pragma once

#include <ferry.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <optional>

namespace ferry {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

class Store {
public:
    explicit Store(StorePtr store);

    // The result points to this object.
    ferry_store forLibferry();
    // The machine that holds the store, or null if that is unknown.
    const char *host() const { return host_.empty() ? nullptr : host_.c_str(); }
    // Changes a counter and returns its new value, or nothing if the store cannot.
    std::optional<int64_t> add(const std::string &key, int64_t change);
    // Reads a counter that has been added to.
    std::optional<int64_t> count(const std::string &key);
    // Call this before a background thread uses the store. A TCPStore serves one thread at a time,
    // and the program may block in it.
    void takeOwnConnection();

private:
    // The ways to find out whether a key is set without waiting for it, in order of preference.
    enum class Probe : uint8_t { Check, Flag, Wait };

    void set(const std::string &key, const std::string &value);
    bool has(const std::string &key);

    StorePtr store_;
    std::string host_;
    bool isBuiltIn_;
    Probe probe_ = Probe::Check;
};

} // namespace ferry
