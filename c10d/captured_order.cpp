#include "captured_order.hpp"

namespace ferry {
namespace {

// Nothing tells the shim when a capture ends, so it remembers this many, as libferry does.
constexpr size_t kOpenCaptures = 8;

} // namespace

CapturedOrder::Graph &CapturedOrder::graphOf(const Capture &capture) {
    if (graphs_.size() == kOpenCaptures && !graphs_.contains(capture.id))
        graphs_.erase(graphs_.begin());
    return graphs_[capture.id];
}

void CapturedOrder::followLatest(const std::shared_ptr<CallEnd> &end) {
    if (end->capture().hasBranches())
        return;
    std::lock_guard lock(mutex_);
    if (auto before = std::exchange(graphOf(end->capture()).latest, end))
        before->precede(end->capture().stream);
}

void CapturedOrder::add(int lane, const std::shared_ptr<CallEnd> &end, const Effects &effects) {
    std::lock_guard lock(mutex_);
    Graph &graph = graphOf(end->capture());
    for (const Staging::Write &write : effects.writes)
        (lane == kCollectives ? graph.collectives : graph.receives)
            .push_back({write.footprint, write.usesCopy, end});
    if (effects.copiesBack)
        graph.lastCopyBacks[lane] = end;
}

CallEnds CapturedOrder::lastCopyBack(const Capture &capture, int lane) {
    std::lock_guard lock(mutex_);
    const auto &ends = graphOf(capture).lastCopyBacks;
    auto found = ends.find(lane);
    return found == ends.end() ? CallEnds() : CallEnds{found->second};
}

// With `needsCopy`, only writes through a contiguous copy count.
CallEnds CapturedOrder::findWriters(std::vector<Write> &writes, const Footprint &footprint,
                                    bool needsCopy) {
    std::erase_if(writes, [](const Write &write) { return write.end->isJoined(); });
    CallEnds writers;
    for (const Write &write : writes)
        if ((write.usesCopy || !needsCopy) && footprint.overlaps(write.footprint))
            writers.push_back(write.end);
    return writers;
}

CallEnds CapturedOrder::collectivesWriting(const Capture &capture, const Footprint &footprint,
                                           bool usesCopy) {
    std::lock_guard lock(mutex_);
    return findWriters(graphOf(capture).collectives, footprint, !usesCopy);
}

CallEnds CapturedOrder::receivesWriting(const Capture &capture, const Footprint &footprint) {
    std::lock_guard lock(mutex_);
    return findWriters(graphOf(capture).receives, footprint, false);
}

} // namespace ferry
