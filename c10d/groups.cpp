// The ways to make a back end: from a store, and by a split, a merge or a shrink of another.
#include "backend.hpp"
#include "blocks.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace ferry {
namespace {

// How long making a group waits for its other members. Most come within this time, and then a
// failure of the start-up is raised at once, and no thread is left to watch the store.
constexpr std::chrono::milliseconds kPatience(1000);

// The variable in which the users of that back end name their network interface.
const char *interfaceVariableOf(const std::string &name) {
    if (name == "nccl")
        return "NCCL_SOCKET_IFNAME";
    if (name == "gloo")
        return "GLOO_SOCKET_IFNAME";
    return name == "xccl" || name == "ccl" ? "CCL_KVS_IFACE" : nullptr;
}

} // namespace

// The GPU's communicator is always lazy, as a member without a GPU does not make it.
c10::intrusive_ptr<Backend> Backend::create(Setup setup, const StorePtr &store, GroupInfo info) {
    info.interfaceVariable = interfaceVariableOf(setup.name);
    CommunicatorPtr main = setup.isLazy
                               ? Communicator::createLazily(store, info, setup.attempt, kPatience)
                               : Communicator::create(store, info);
    CommunicatorPtr gpu;
    if (setup.hasTwoOrders) {
        if (info.globalRanks.empty())
            info.parent = main;
        gpu = Communicator::createLazily(c10::make_intrusive<c10d::PrefixStore>("gpu", store),
                                         std::move(info), setup.attempt,
                                         main->isLate() ? std::chrono::milliseconds(0) : kPatience);
    }
    return c10::make_intrusive<Backend>(std::move(setup), std::move(main), std::move(gpu));
}

template <typename Make>
c10::intrusive_ptr<c10d::Backend> Backend::childFor(const StorePtr &store, Make &&make) {
    c10::intrusive_ptr<c10d::Backend> child = lastChild_.lock();
    if (child && store == lastChildStore_)
        return child;
    child = make();
    lastChildStore_ = store;
    lastChild_ = c10::weak_intrusive_ptr<c10d::Backend>(child);
    return child;
}

// Only the new group's members need to take part in a split.
c10::intrusive_ptr<c10d::Backend> Backend::split(const StorePtr &store,
                                                 const std::vector<int> &ranks,
                                                 const c10::intrusive_ptr<Options> &opts) {
    auto place = std::find(ranks.begin(), ranks.end(), rank_);
    if (place == ranks.end())
        return nullptr;
    return childFor(store, [&] {
        GroupInfo info = {static_cast<int>(place - ranks.begin()),
                          static_cast<int>(ranks.size()),
                          opts ? opts->timeout : timeouts_.base(),
                          opts ? opts->group_name : "",
                          {},
                          communicator()};
        for (int rank : ranks)
            info.globalRanks.push_back(communicator()->globalRank(rank));
        // PyTorch may give all parts of one split the same store, so each part adds its own prefix.
        return create({setup_.name, setup_.hasTwoOrders, setup_.records, false, 0},
                      c10::make_intrusive<c10d::PrefixStore>(c10::Join(",", ranks), store), info);
    });
}

// The members may come from several jobs, so they are known only by their ranks in the new group.
// PyTorch attaches no flight recorder to a group that is merged or shrunk.
c10::intrusive_ptr<c10d::Backend> Backend::merge(const StorePtr &store,
                                                 const c10::intrusive_ptr<Options> &opts,
                                                 const int &rank, const int &size) {
    return childFor(store, [&] {
        return create({setup_.name, setup_.hasTwoOrders, true, false, 0},
                      c10::make_intrusive<c10d::PrefixStore>(setup_.name, store),
                      {rank,
                       size,
                       opts ? opts->timeout : timeouts_.base(),
                       opts ? opts->group_name : "",
                       {},
                       {}});
    });
}

// The flags say only whether PyTorch then aborts or destroys this group.
c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<int64_t> &excluded,
                                                  int /*flags*/,
                                                  const c10::intrusive_ptr<Options> &opts) {
    std::vector<int> ranks;
    ranks.reserve(excluded.size());
    for (int64_t rank : excluded)
        ranks.push_back(checkedRank(rank, size_, "excluded rank"));
    std::chrono::milliseconds timeout = opts ? opts->timeout : timeouts_.base();
    CommunicatorPtr main = communicator()->shrink(ranks, timeout);
    CommunicatorPtr gpu = ownGpuLane_ ? ownGpuLane_->communicator->shrink(ranks, timeout) : nullptr;
    return c10::make_intrusive<Backend>(Setup{setup_.name, setup_.hasTwoOrders, true, false, 0},
                                        std::move(main), std::move(gpu));
}

} // namespace ferry
