#include "backend.hpp"
#include "blocks.hpp"

namespace ferry {
namespace {

// PyTorch passes no options for a send or receive, so these take their place.
struct MessageOptions {
    bool asyncOp = true;
    std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
};

} // namespace

// NCCL and oneCCL ignore tags, so programs for them may give a message's two ends different ones.
int Backend::tagFor(const at::Tensor &tensor, int tag) const {
    bool ignoresTags = hasGpuName() || setup_.name == "ccl";
    return ignoresTags && !tensor.is_cpu() ? 0 : tag;
}

// Where copies race with the allocator, a collective blocks. A message must not block, so it passes
// through host memory, and only the program's own threads copy to or from its tensor.
Staging Backend::stageMessage(const at::Tensor &tensor, Staging::BeforeUse beforeUse) {
    Staging staging(tensor, std::move(beforeUse));
    if (avoidsRaces_ && copiesRaceWithAllocator(tensor.device())) {
        c10::Stream stream = currentStreamOf(tensor.device());
        refuseIfCapturing(stream);
        stream.synchronize();
        staging.passThroughHost();
    }
    return staging;
}

// If the program went on after running out of memory here, its next message would take this one's
// place at the peer. The peer cannot detect that, so only a refused argument spares the group.
void Backend::failMessage() {
    try {
        throw;
    } catch (const c10::ValueError &) {
        throw;
    } catch (const c10::NotImplementedError &) {
        throw;
    } catch (...) {
        if (mainLane_.communicator->error() == FERRY_OK)
            abort();
        throw;
    }
}

WorkPtr Backend::send(Tensors &tensors, int peer, int tag) try {
    if (std::optional<Capture> capture = captureOn(onlyOne(tensors).device()))
        return captureMessage(*capture, c10d::OpType::SEND, tensors, peer, tag);
    Staging staging = stageMessage(tensors[0]);
    Elements elements = Elements::toMove(tensors[0]);
    Buffer buffer = staging.input(tensors[0]);
    return launch({{c10d::OpType::SEND, "send", tensors, peer}, MessageOptions(), tensors},
                  std::move(staging), [&](size_t, ferry_comm *comm, ferry_options &options) {
                      options.tag = tagFor(tensors[0], tag);
                      return ferry_send(buffer.data, elements.in(buffer.bytes), elements.dtype,
                                        peer, comm, &options);
                  });
} catch (...) {
    failMessage();
}

WorkPtr Backend::receive(Tensors &tensors, int peer, int tag, const Label &label) try {
    if (std::optional<Capture> capture = captureOn(onlyOne(tensors).device()))
        return captureMessage(*capture, label.type, tensors, peer, tag);
    // Only note the overlapping receives. Waiting for them here could keep this rank from making
    // the sends that they depend on.
    Operations earlier;
    Staging staging = stageMessage(tensors[0], [&](const Footprint &footprint, bool usesCopy) {
        earlier = receives_.writersOf(footprint, usesCopy);
        return !earlier.empty();
    });
    Elements elements = Elements::toMove(tensors[0]);
    Buffer buffer = staging.output(tensors[0]);
    Launch call(label, MessageOptions(), tensors);
    bool isHeldBack = !earlier.empty();
    call.earlier.calls = std::move(earlier);
    // In libferry, a receive that waits for an overlapping one holds up its sender's later
    // messages. Keep that order for receives that only the shim holds back.
    bool keepsSenderOrder = peer != FERRY_ANY_RANK && tagFor(tensors[0], tag) == 0;
    if (keepsSenderOrder) {
        std::lock_guard lock(mutex_);
        if (std::shared_ptr<Operation> held = heldBack_[peer].lock())
            call.earlier.calls.push_back(std::move(held));
    }
    auto work = c10::static_intrusive_pointer_cast<Work>(launch(
        std::move(call), std::move(staging), [&](size_t, ferry_comm *comm, ferry_options &options) {
            options.tag = tagFor(tensors[0], tag);
            return ferry_recv(buffer.data, elements.in(buffer.bytes), elements.dtype, peer, comm,
                              &options);
        }));
    if (keepsSenderOrder && isHeldBack) {
        std::lock_guard lock(mutex_);
        heldBack_[peer] = work->operations()[0];
    }
    return work;
} catch (...) {
    failMessage();
}

WorkPtr Backend::recv(Tensors &tensors, int peer, int tag) {
    return receive(tensors, checkedRank(peer, size_, "source"), tag,
                   {c10d::OpType::RECV, "recv", tensors, peer});
}

WorkPtr Backend::recvAnysource(Tensors &tensors, int tag) {
    return receive(tensors, FERRY_ANY_RANK, tag,
                   {c10d::OpType::RECVANYSOURCE, "recvAnySource", tensors});
}

} // namespace ferry
