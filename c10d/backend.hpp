// Ferry as a c10d back end, for every kind of device. Newer torch forwards its new names for
// collectives to the old ones, so only those appear here.
#pragma once

#include "captured_order.hpp"
#include "captured_work.hpp"
#include "in_flight.hpp"
#include "work.hpp"

#include <c10/util/FunctionRef.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <map>
#include <thread>

namespace ferry {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

class Backend final : public c10d::Backend {
public:
    // `name` is "ferry", or the name of the back end that Ferry replaces.
    Backend(std::string name, c10d::Store &store, int rank, int size,
            std::chrono::milliseconds timeout, const GroupInfo &groupInfo);
    const std::shared_ptr<Communicator> &communicator() const { return communicator_; }

    // backend.cpp
    // Whether `text` is that of the last exception that a collective threw on this thread, which
    // has been counted already. The exception is then forgotten.
    static bool takeOwnError(std::string_view text);
    const std::string getBackendName() const override { return name_; }
    c10::intrusive_ptr<Options> getBackendOptions() override;
    void setTimeout(std::chrono::milliseconds timeout) override { timeoutMs_ = timeout.count(); }
    void setSequenceNumberForGroup() override {} // all ranks count from 0
    uint64_t getSequenceNumberForGroup() override { return sequence_; }
    c10d::ErrorType getError() override;
    void abort() override;
    void shutdown() override;
    bool supportsSplitting() const override { return true; }
    c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store> &store,
                                            const std::vector<int> &ranks,
                                            const c10::intrusive_ptr<Options> &opts) override;
    // Scripts for gloo expect a Work for each operation of a batch.
    bool supportsCoalescing() const override { return name_ != "gloo"; }
    void startCoalescing() override;
    WorkPtr endCoalescing() override;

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
    // gather_single overrides a method only from torch 2.14 on.
    // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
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

private:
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
    };

    // A thread's calls since its startCoalescing.
    struct Region {
        std::vector<c10::intrusive_ptr<Work>> works;
        std::vector<c10::intrusive_ptr<CapturedWork>> captured;
        std::shared_ptr<MessageBatch> batch; // the captured messages that are not in the graph yet
    };

    // Makes one of a launch's calls to libferry. The first argument is the call's index.
    using Issue = c10::function_ref<ferry_result(size_t, ferry_comm *, ferry_options &)>;

    // Handles a collective's exception and rethrows it. If libferry never got the call, this counts
    // it as refused, so it must run exactly once for each call.
    [[noreturn]] void refuse();
    // Handles the exception of a send or receive, and rethrows it.
    [[noreturn]] void failMessage();
    Staging stageCollective(const at::Tensor &first);
    Staging stageMessage(const at::Tensor &tensor, Staging::BeforeUse beforeUse = nullptr);
    // Whether the back end has the name of a library that serves only GPUs.
    bool hasGpuName() const { return name_ == "nccl" || name_ == "xccl"; }
    int tagFor(const at::Tensor &tensor, int tag) const;
    Events unfinishedCopyBacks();
    void orderCopyBacks(const std::shared_ptr<Operation> &operation);
    // Returns the card's Accelerator, and notes that the group has used it.
    Accelerator &useCard(c10::Device card);
    int64_t timeoutOf(const Launch &launch) const;
    WorkPtr launch(Launch launch, Staging staging, Issue issue);
    bool needsWork(const Launch &launch, const Staging &staging);
    void launchWithoutWork(const Launch &launch, c10::Device card, Issue issue);
    WorkPtr launchWithWork(Launch launch, Staging staging, Issue issue);
    ferry_request *issueAll(size_t calls, ferry_options options, bool blocking, Issue issue);
    // Returns this thread's region, which no other thread touches, or null.
    Region *currentRegion();
    std::optional<Region> takeRegion();
    WorkPtr allreduceEach(Tensors &tensors, const c10d::AllreduceOptions &opts);
    WorkPtr allgatherEach(Tensors outputs, Tensors inputs, const c10d::AllgatherOptions &opts);
    WorkPtr allgatherLists(std::vector<Tensors> &lists, Tensors &inputs, Tensors results,
                           const c10d::AllgatherOptions &opts);
    WorkPtr receive(Tensors &tensors, int peer, int tag, const Label &label);
    std::optional<c10::Device> barrierDevice(const c10d::BarrierOptions &opts);

    // graphs.cpp
    Staging stageCapturedCollective(const at::Tensor &first, const Capture &capture);
    WorkPtr captureCollective(const Capture &capture, Launch launch, Staging staging, Issue issue);
    std::shared_ptr<MessageBatch> batchFor(const Capture &capture, Region *region);
    WorkPtr captureMessage(const Capture &capture, c10d::OpType type, Tensors &tensors, int peer,
                           int tag);
    WorkPtr endCapturedRegion(const Region &region);

    const std::string name_;
    const std::shared_ptr<Communicator> communicator_;
    const bool alwaysBlocks_, avoidsRaces_;
    std::atomic<int64_t> timeoutMs_;
    std::atomic<uint64_t> sequence_ = 0;
    std::atomic<Accelerator *> lastAccelerator_ = nullptr;

    InFlight collectives_, receives_;
    CapturedOrder capturedOrder_;

    std::mutex mutex_;
    // The latest stream-ordered copy-back in each stream.
    std::unordered_map<c10::Stream, std::shared_ptr<c10::Event>> queuedCopyBacks_;
    // The latest host-ordered collective that has a copy-back.
    std::weak_ptr<Operation> lastHostCopyBack_;
    // For each sender, the latest receive that waits for an overlapping one. It waits for that
    // sender's earlier held-back receives too.
    std::map<int, std::weak_ptr<Operation>> heldBack_;
    std::map<std::thread::id, Region> regions_;
    // The last split is cached, as PyTorch asks for it once for each device type of the back end.
    c10::intrusive_ptr<c10d::Store> lastSplitStore_;
    c10::weak_intrusive_ptr<c10d::Backend> lastSplit_{c10::intrusive_ptr<c10d::Backend>()};
};

} // namespace ferry
