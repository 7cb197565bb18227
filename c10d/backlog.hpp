// The order of a thread's collectives and of those that its futures' callbacks make.
//
// With NCCL a collective's future is complete at once, so a callback runs where the program
// attaches it. In host order it runs later, at a moment that differs from rank to rank. So the
// callback keeps its place in the thread's backlog, and the thread's later collectives start only
// after it has returned. All ranks then have the order that they would have with NCCL.
#pragma once

#include "communicator.hpp"

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace ferry {

class Backlog;

class Place {
public:
    // Takes the calling thread's next place for a callback that follows the work with that id.
    static Place forCallback(uint64_t workId);
    // Takes the next place for `call`, which runs once nothing is ahead of it, and must not throw.
    // One that `blocks` gets a thread of its own.
    static Place forCall(std::function<void()> call, bool blocks);
    // The place at which a collective of the calling thread belongs: that of the callback that it
    // is running, or else the end of its backlog. Returns nothing if it may start at once.
    static std::optional<Place> here();
    // Whether the calling thread is running a callback that has a place.
    static bool isInCallback() { return current_; }

    // A callback's thread calls these before and after it. They nest.
    void enter();
    void leave();

    // Whether this is the place of a callback that has given it up.
    bool isLost() const;
    // Whether the place comes after that of the callback that the calling thread is running.
    bool followsCallback() const {
        return current_ && current_->backlog_ == backlog_ && current_->number_ < number_;
    }
    Place next() const { return {backlog_, number_ + 1}; }
    // Waits for `limitMs`, or FERRY_FOREVER, and returns whether nothing is ahead of the place.
    // If one callback holds it up for `timeoutMs` after its work has ended, or until Ctrl-C, this
    // aborts the communicator of the call that waits, and throws.
    bool isReachedWithin(int64_t limitMs, int64_t timeoutMs, Communicator &communicator) const;

private:
    Place(std::shared_ptr<Backlog> backlog, uint64_t number)
        : backlog_(std::move(backlog)), number_(number) {}

    static inline thread_local Place *current_ = nullptr;
    std::shared_ptr<Backlog> backlog_;
    uint64_t number_;
    Place *outer_ = nullptr;
};

class Backlog : public std::enable_shared_from_this<Backlog> {
    friend class Place;

    struct Entry {
        uint64_t workId;            // for a callback
        std::function<void()> call; // empty for a callback, and while the call runs
        bool blocks;
    };

    uint64_t add(Entry entry);
    void remove(uint64_t number);
    // Returns the first entry's number and work id, if it comes before `number`.
    std::optional<std::pair<uint64_t, uint64_t>> firstBefore(uint64_t number);
    // Waits a moment for the entry to go, and returns whether it has.
    bool losesSoon(uint64_t number);
    void runCalls();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::map<uint64_t, Entry> entries_;
    uint64_t end_ = 0;
};

} // namespace ferry
