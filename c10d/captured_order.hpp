// Keeps a group's captured calls in the order that its eager calls have. libferry cannot do that
// alone, as it sees neither copy-backs nor which calls the program has yet to wait for.
#pragma once

#include "captured_call.hpp"

#include <map>

namespace ferry {

class CapturedOrder {
public:
    // A lane's calls end in order. The collectives are one lane, and the receives from each peer
    // are another, which has that peer's number.
    static constexpr int kCollectives = FERRY_MAX_RANKS;

    // What a call does to its tensors.
    struct Effects {
        explicit Effects(const Staging &staging)
            : writes(staging.writes()), copiesBack(staging.needsCopyBack()) {}

        Staging::Writes writes;
        bool copiesBack;
    };

    // Where libferry cannot order a graph's calls, makes this one follow the one before.
    void followLatest(const std::shared_ptr<CallEnd> &end);
    void add(int lane, const std::shared_ptr<CallEnd> &end, const Effects &effects);
    // The end of the lane's latest call with a copy-back, if it has one.
    CallEnds lastCopyBack(const Capture &capture, int lane);
    // The collectives that may still write to the footprint, where either side has a contiguous
    // copy.
    CallEnds collectivesWriting(const Capture &capture, const Footprint &footprint, bool usesCopy);
    // The receives that may still write to the footprint.
    CallEnds receivesWriting(const Capture &capture, const Footprint &footprint);

private:
    struct Write {
        Footprint footprint;
        bool usesCopy;
        std::shared_ptr<CallEnd> end;
    };
    struct Graph {
        std::vector<Write> collectives, receives;
        std::map<int, std::shared_ptr<CallEnd>> lastCopyBacks;
        std::shared_ptr<CallEnd> latest;
    };

    static CallEnds findWriters(std::vector<Write> &writes, const Footprint &footprint,
                                bool needsCopy);
    Graph &graphOf(const Capture &capture);

    std::mutex mutex_;
    std::map<uint64_t, Graph> graphs_; // by the capture's id
};

} // namespace ferry
