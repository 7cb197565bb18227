// Ferry as a c10d back end, for every kind of device. Newer torch forwards its new names for
// collectives to the old ones, so only those appear here.
#pragma once

#include "captured_order.hpp"
#include "captured_work.hpp"
#include "flight_recorder.hpp"
#include "in_flight.hpp"
#include "issue.hpp"
#include "timeouts.hpp"
#include "work.hpp"

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <map>
#include <thread>

namespace ferry {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

class Backend final : public c10d::Backend {
public:
    struct Setup {
        std::string name;  // "ferry", or the name of the back end that Ferry replaces
        bool hasTwoOrders; // whether GPU collectives have an order apart from CPU ones
        bool records;      // whether calls go to Ferry's flight recorder
        bool isLazy;       // whether members may make the group at different times
        int attempt;       // see RollCall
    };

    // `gpu` is null unless the back end has two orders.
    Backend(Setup setup, CommunicatorPtr main, CommunicatorPtr gpu);
    const CommunicatorPtr &communicator() const { return mainLane_.communicator; }

    // Each method that is `virtual` overrides one that only newer torch has.
    // NOLINTBEGIN(modernize-use-override,clang-diagnostic-inconsistent-missing-override)

    // backend.cpp
    // Python cannot pass a back end to the shim, so it asks for its name, and then calls this.
    static Backend *takeLatestNamed();
    const std::string getBackendName() const override;
    c10::intrusive_ptr<Options> getBackendOptions() override;
    void setTimeout(std::chrono::milliseconds timeout) override;
    virtual void addEphemeralTimeout(const std::chrono::milliseconds &timeout);
    void setSequenceNumberForGroup() override {} // all ranks count from 0
    uint64_t getSequenceNumberForGroup() override { return sequence_; }
    c10d::ErrorType getError() override;
    void abort() override;
    void shutdown() override;
    // Scripts for gloo expect a Work for each operation of a batch.
    bool supportsCoalescing() const override { return setup_.name != "gloo"; }
    void startCoalescing() override;
    WorkPtr endCoalescing() override;

    // groups.cpp
    static c10::intrusive_ptr<Backend> create(Setup setup, const StorePtr &store, GroupInfo info);
    bool supportsSplitting() const override { return true; }
    c10::intrusive_ptr<c10d::Backend> split(const StorePtr &store, const std::vector<int> &ranks,
                                            const c10::intrusive_ptr<Options> &opts) override;
    c10::intrusive_ptr<c10d::Backend> merge(const StorePtr &store,
                                            const c10::intrusive_ptr<Options> &opts,
                                            const int &rank, const int &size) override;
    virtual bool supportsShrinking() const { return true; }
    virtual c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t> &excluded,
                                                     int flags,
                                                     const c10::intrusive_ptr<Options> &opts);

    // listeners.cpp
    void registerOnCompletionHook(std::function<void(CompletionHook::Info)> &&hook) override;
    void waitForPendingWorks() override;
    void enableCollectivesTiming() override { isTimed_ = true; }
    virtual bool collectivesTimingEnabled() const { return isTimed_; }
    // Python sets this while PyTorch attaches its flight recorder, whose hook writes files unasked.
    static inline thread_local bool hidesAbortHooks = false;
    virtual bool supportsAbortHooks() const { return !hidesAbortHooks; }
    virtual void registerAbortHook(int64_t id, std::function<void()> hook);
    virtual void unregisterAbortHook(int64_t id) { abortHooks_->remove(id); }

    // launches.cpp
    // Whether `text` is that of the last exception that a collective threw on this thread, which
    // has been counted already. The exception is then forgotten.
    static bool takeOwnError(std::string_view text);
    // Counts a collective as refused, on every communicator but the one that has done so itself.
    void countRefusal(const std::string &reason, const Communicator *except = nullptr);
    // Whether a large synchronous collective on that device blocks its caller.
    bool isHostOrdered(c10::Device device);

    // reductions.cpp
    WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &opts) override;
    WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &opts) override;
    WorkPtr allreduce_coalesced(Tensors &tensors,
                                const c10d::AllreduceCoalescedOptions &opts) override;
    WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &opts) override;
    WorkPtr reduce_scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                           const c10d::ReduceScatterOptions &opts) override;
    WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::ReduceScatterOptions &opts) override;
    WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::ReduceScatterOptions &opts) override;

    // exchanges.cpp
    WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &opts) override;
    WorkPtr allgather(std::vector<Tensors> &outputs, Tensors &inputs,
                      const c10d::AllgatherOptions &opts) override;
    WorkPtr allgather_coalesced(std::vector<Tensors> &outputs, Tensors &inputs,
                                const c10d::AllgatherOptions &opts) override;
    WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                            const c10d::AllgatherOptions &opts) override;
    WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::AllgatherOptions &opts) override;
    WorkPtr gather(std::vector<Tensors> &outputs, Tensors &inputs,
                   const c10d::GatherOptions &opts) override;
    virtual WorkPtr gather_single(at::Tensor &output, at::Tensor &input,
                                  const c10d::GatherOptions &opts);
    WorkPtr scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                    const c10d::ScatterOptions &opts) override;
    WorkPtr alltoall(Tensors &outputs, Tensors &inputs, const c10d::AllToAllOptions &opts) override;
    WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, std::vector<int64_t> &outputSplits,
                          std::vector<int64_t> &inputSplits,
                          const c10d::AllToAllOptions &opts) override;

    // messages.cpp
    WorkPtr send(Tensors &tensors, int peer, int tag) override;
    WorkPtr recv(Tensors &tensors, int peer, int tag) override;
    WorkPtr recvAnysource(Tensors &tensors, int tag) override;

    // barriers.cpp
    WorkPtr barrier(const c10d::BarrierOptions &opts) override;
    void monitoredBarrier(const c10d::BarrierOptions &opts, bool waitAllRanks) override;

    // NOLINTEND(modernize-use-override,clang-diagnostic-inconsistent-missing-override)

private:
    // A communicator, whose collectives form one order.
    struct Lane {
        CommunicatorPtr communicator;
        // The latest asynchronous collective and its thread, under the back end's mutex.
        std::weak_ptr<Operation> latest;
        std::thread::id latestThread;
    };

    struct Launch {
        template <typename Opts>
        Launch(Label label, const Opts &opts, Tensors outputs, size_t calls = 1)
            : label(label), async(opts.asyncOp), timeout(opts.timeout), outputs(std::move(outputs)),
              calls(calls) {}

        Label label;
        bool async;
        std::chrono::milliseconds timeout;
        Tensors outputs;
        size_t calls;
        Predecessors earlier;
        Lane *lane = nullptr; // null leaves the choice to the tensors' device
        bool isDeferred = false;
    };

    // A thread's calls since its startCoalescing.
    struct Region {
        std::vector<c10::intrusive_ptr<Work>> works;
        std::vector<c10::intrusive_ptr<CapturedWork>> captured;
        std::shared_ptr<MessageBatch> batch; // the captured messages that are not in the graph yet
    };

    // Handles a collective's exception and rethrows it. If libferry never got the call, this counts
    // it as refused, so it must run exactly once for each call.
    [[noreturn]] void refuse();
    // Handles the exception of a send or receive, and rethrows it.
    [[noreturn]] void failMessage();
    Staging stageCollective(const at::Tensor &first);
    Staging stageMessage(const at::Tensor &tensor, Staging::BeforeUse beforeUse = nullptr);
    // Whether the back end has the name of a library that serves only GPUs.
    bool hasGpuName() const { return setup_.name == "nccl" || setup_.name == "xccl"; }
    int tagFor(const at::Tensor &tensor, int tag) const;
    Events unfinishedCopyBacks();
    void orderCopyBacks(const std::shared_ptr<Operation> &operation);
    // Returns the card's Accelerator, and notes that the group has used it.
    Accelerator &useCard(c10::Device card);
    Lane &gpuLane() { return ownGpuLane_ ? *ownGpuLane_ : mainLane_; }
    Lane &laneFor(c10::Device device) { return device.is_cpu() ? mainLane_ : gpuLane(); }
    void shareFailure(const Lane &lane);
    std::shared_ptr<Operation> latestOfThisThread(const Lane &lane);
    int64_t timeoutOf(const Launch &launch);
    bool blocksFor(c10::Device device) const;
    void takeTurn(Launch &launch, c10::Device device);
    WorkPtr launch(Launch launch, Staging staging, Issue issue);
    bool needsWork(const Launch &launch, const Staging &staging);
    void launchWithoutWork(const Launch &launch, c10::Device card, Issue issue);
    WorkPtr launchWithWork(Launch launch, Staging staging, Issue issue);
    c10::intrusive_ptr<Work> makeWork(Launch &launch, const std::shared_ptr<Operation> &operation);
    void defer(const Launch &launch, const std::shared_ptr<Operation> &operation,
               ferry_options options, Issue issue, bool ordersCopyBack);
    void noteLaunched(const Launch &launch, const c10::intrusive_ptr<Work> &work);
    // Returns this thread's region, which no other thread touches, or null.
    Region *currentRegion();
    std::optional<Region> takeRegion();
    WorkPtr allreduceEach(Tensors &tensors, const c10d::AllreduceOptions &opts);
    WorkPtr allgatherEach(Tensors outputs, Tensors inputs, const c10d::AllgatherOptions &opts);
    WorkPtr allgatherLists(std::vector<Tensors> &lists, Tensors &inputs, Tensors results,
                           const c10d::AllgatherOptions &opts);
    WorkPtr receive(Tensors &tensors, int peer, int tag, const Label &label);
    std::optional<c10::Device> barrierDevice(const c10d::BarrierOptions &opts);

    // groups.cpp
    template <typename Make>
    c10::intrusive_ptr<c10d::Backend> childFor(const StorePtr &store, Make &&make);

    // listeners.cpp
    void watchForFailure();
    std::optional<uint64_t> record(const Launch &launch, int64_t timeoutMs);
    std::shared_ptr<Report> reportFor(const Launch &launch, const CallInfo &info);

    // local_lists.cpp
    bool isLocalList(const Tensors &tensors) const {
        return tensors.size() > 1 && setup_.name == "gloo";
    }
    WorkPtr allreduceLocalList(Tensors &tensors, const c10d::AllreduceOptions &opts);
    WorkPtr broadcastLocalList(Tensors &tensors, const c10d::BroadcastOptions &opts);
    WorkPtr allgatherLocalList(std::vector<Tensors> &outputs, Tensors &inputs,
                               const c10d::AllgatherOptions &opts);

    // sparse.cpp
    WorkPtr allreduceSparse(const at::Tensor &input, const Tensors &outputs,
                            const c10d::AllreduceOptions &opts);

    // graphs.cpp
    Staging stageCapturedCollective(const at::Tensor &first, const Capture &capture);
    WorkPtr captureCollective(const Capture &capture, Launch launch, Staging staging, Issue issue);
    std::shared_ptr<MessageBatch> batchFor(const Capture &capture, Region *region);
    WorkPtr captureMessage(const Capture &capture, c10d::OpType type, Tensors &tensors, int peer,
                           int tag);
    WorkPtr endCapturedRegion(const Region &region);

    const Setup setup_;
    // The main lane has all eager messages, so their two ends may be on different kinds of device.
    Lane mainLane_;
    std::optional<Lane> ownGpuLane_;
    const bool alwaysBlocks_, avoidsRaces_;
    Timeouts timeouts_;
    std::atomic<uint64_t> sequence_ = 0;
    std::atomic<Accelerator *> lastAccelerator_ = nullptr;
    std::atomic<bool> hasGraphs_ = false, isTimed_ = false, hasHook_ = false;

    std::shared_ptr<CompletionHook> hook_; // set once, before `hasHook_`
    const std::shared_ptr<AbortHooks> abortHooks_ = std::make_shared<AbortHooks>();
    std::once_flag recordedGroupIsMade_;
    std::shared_ptr<FlightRecorder::Group> recordedGroup_;

    InFlight collectives_, receives_;
    CapturedOrder capturedOrder_;

    std::mutex mutex_;
    // The latest stream-ordered copy-back in each stream.
    std::unordered_map<c10::Stream, std::shared_ptr<c10::Event>> queuedCopyBacks_;
    // The latest host-ordered collective of the GPU's lane that has a copy-back.
    std::weak_ptr<Operation> lastHostCopyBack_;
    // For each sender, the latest receive that waits for an overlapping one. It waits for that
    // sender's earlier held-back receives too.
    std::map<int, std::weak_ptr<Operation>> heldBack_;
    std::map<std::thread::id, Region> regions_;
    // PyTorch asks for a split or a merge once for each device type of the back end.
    StorePtr lastChildStore_;
    c10::weak_intrusive_ptr<c10d::Backend> lastChild_{c10::intrusive_ptr<c10d::Backend>()};
};

} // namespace ferry
