#include "store.hpp"

#include "errors.hpp"

#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <cstdio>

namespace ferry {
namespace {

// The key of the counter which says that `key` is set.
std::string flagOf(const std::string &key) {
    return key + "/is set";
}

// These are the words of pybind11 and of Python for a method that a subclass leaves out.
bool saysMethodIsMissing(std::string_view error) {
    return error.find("pure virtual") != error.npos ||
           error.find("NotImplementedError") != error.npos ||
           error.find("Not implemented") != error.npos;
}

} // namespace

Store::Store(StorePtr store) : store_(std::move(store)) {
    c10d::Store *inner = store_.get();
    if (auto *prefixed = dynamic_cast<c10d::PrefixStore *>(inner))
        inner = prefixed->getUnderlyingNonPrefixStore().get();
    auto *tcp = dynamic_cast<c10d::TCPStore *>(inner);
    host_ = tcp ? tcp->getHost() : "";
    isBuiltIn_ =
        tcp || dynamic_cast<c10d::FileStore *>(inner) || dynamic_cast<c10d::HashStore *>(inner);
}

ferry_store Store::forLibferry() {
    auto set = [](void *self, const char *key, const char *value) {
        return reasonIfThrown([&] { static_cast<Store *>(self)->set(key, value); });
    };
    auto get = [](void *context, const char *key, char *value, size_t capacity) {
        return reasonIfThrown([&] {
            auto *self = static_cast<Store *>(context);
            std::snprintf(value, capacity, "%s",
                          self->has(key) ? self->store_->get_to_str(key).c_str() : "");
        });
    };
    return {this, set, get};
}

std::optional<int64_t> Store::add(const std::string &key, int64_t change) {
    std::optional<int64_t> sum;
    reasonIfThrown([&] { sum = store_->add(key, change); });
    return sum;
}

// A FileStore's file grows with each add. Another kind of store may keep its counters from get.
std::optional<int64_t> Store::count(const std::string &key) {
    if (!isBuiltIn_)
        return add(key, 0);
    std::optional<int64_t> sum;
    reasonIfThrown([&] { sum = std::stoll(store_->get_to_str(key)); });
    return sum;
}

void Store::takeOwnConnection() {
    if (host())
        store_ = store_->clone();
}

// Every rank sets the flag, as another may reach the same store through a class without check.
void Store::set(const std::string &key, const std::string &value) {
    store_->set(key, value);
    add(flagOf(key), 1);
}

bool Store::has(const std::string &key) {
    while (probe_ != Probe::Wait) {
        try {
            return probe_ == Probe::Check ? store_->check({key}) : store_->add(flagOf(key), 0) > 0;
        } catch (const std::exception &error) {
            if (!saysMethodIsMissing(error.what()))
                throw;
            probe_ = probe_ == Probe::Check ? Probe::Flag : Probe::Wait;
        }
    }
    const char *error = reasonIfThrown([&] { store_->wait({key}, std::chrono::milliseconds(1)); });
    TORCH_CHECK(!error || !saysMethodIsMissing(error),
                "it needs one of the methods check, add and wait");
    return !error;
}

} // namespace ferry
