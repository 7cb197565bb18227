// Calls in a graph. The host never learns when one runs, so a call is only a place in its
// graph that other work can follow, and the tensors that it uses until then.
#pragma once

#include "accelerator.hpp"
#include "captures.hpp"
#include "communicator.hpp"
#include "staging.hpp"

#include <c10/core/Event.h>
#include <c10/util/FunctionRef.h>

namespace ferry {

// The place in a graph at which a call's results are in its tensors. It holds no tensor, so it may
// outlive the call.
class CallEnd {
public:
    explicit CallEnd(Capture capture) : capture_(capture) {}

    const Capture &capture() const { return capture_; }
    // Sets the end to where the call's stream is now.
    void mark();
    // Makes the stream's later work follow the end. The capture must be open.
    void precede(const c10::Stream &stream) const;
    // Whether the call's own stream follows the end.
    bool isJoined() const { return isJoined_; }
    void noteJoined() { isJoined_ = true; }

private:
    const Capture capture_;
    std::shared_ptr<c10::Event> event_; // null until the call is in the graph
    std::atomic<bool> isJoined_ = false;
};

using CallEnds = std::vector<std::shared_ptr<CallEnd>>;

class CapturedCall;
using CapturedCalls = std::vector<std::shared_ptr<CapturedCall>>;

class CapturedCall {
public:
    // The call's copy-backs, and its end, come after `earlier`.
    CapturedCall(Capture capture, Accelerator &accelerator, Staging staging, CallEnds earlier);
    ~CapturedCall();
    CapturedCall(const CapturedCall &) = delete;
    CapturedCall &operator=(const CapturedCall &) = delete;

    // Adds calls of one stream to its graph. `issue` gives them to libferry and joins them, and
    // their copy-backs follow. Unless `joins`, all that goes on a branch.
    static void addToGraph(const CapturedCalls &calls, bool joins, c10::function_ref<void()> issue);

    // Returns libferry options with the device and the stream.
    ferry_options options() const;
    const std::shared_ptr<CallEnd> &end() const { return end_; }
    // Makes the current stream see the result. After the capture this only releases the tensors.
    void join();

private:
    void releaseTensors();

    Accelerator &accelerator_;
    const std::shared_ptr<CallEnd> end_;
    const CallEnds earlier_;
    std::mutex mutex_;
    Staging staging_;
};

// Captured messages of one stream. They reach libferry as one group, and so share a launch, in
// which none waits for another.
class MessageBatch {
public:
    using Post = std::function<ferry_result(ferry_comm *, ferry_options &)>;

    MessageBatch(std::shared_ptr<Communicator> communicator, Capture capture)
        : communicator_(std::move(communicator)), capture_(capture) {}

    const Capture &capture() const { return capture_; }
    void add(std::shared_ptr<CapturedCall> call, Post post);
    // Adds the messages that have been collected so far to the graph.
    void flush();

private:
    const std::shared_ptr<Communicator> communicator_;
    const Capture capture_;
    std::mutex mutex_;
    CapturedCalls calls_;
    std::vector<Post> posts_;
};

} // namespace ferry
