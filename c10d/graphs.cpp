// The back end's calls while their stream is capturing a graph. They share no state with eager
// calls, whose events a capture must not touch, and which must not touch a capture's.
#include "backend.hpp"
#include "blocks.hpp"

namespace ferry {

Staging Backend::stageCapturedCollective(const at::Tensor &first, const Capture &capture) {
    return Staging(first, [this, capture](const Footprint &footprint, bool usesCopy) {
        for (const auto &writer : capturedOrder_.collectivesWriting(capture, footprint, usesCopy))
            writer->precede(capture.stream);
        return false;
    });
}

WorkPtr Backend::captureCollective(const Capture &capture, Launch launch, Staging staging,
                                   Issue issue) {
    hasGraphs_ = true;
    CapturedOrder::Effects effects(staging);
    auto call = std::make_shared<CapturedCall>(
        capture, useCard(capture.stream.device()), std::move(staging),
        capturedOrder_.lastCopyBack(capture, CapturedOrder::kCollectives));
    capturedOrder_.followLatest(call->end());
    ferry_options options = call->options();
    options.timeout_ms = timeoutOf(launch);
    CapturedCall::addToGraph({call}, !launch.async, [&] {
        Communicator &communicator = *launch.lane->communicator;
        communicator.check(communicator.use([&](ferry_comm *comm) {
            return issueGroup(launch.calls, nullptr,
                              [&](size_t part) { return issue(part, comm, options); });
        }));
    });
    capturedOrder_.add(CapturedOrder::kCollectives, call->end(), effects);
    auto work = c10::make_intrusive<CapturedWork>(rank_, launch.label.type, ++sequence_,
                                                  CapturedCalls{call}, std::move(launch.outputs));
    if (Region *region = currentRegion())
        region->captured.push_back(work);
    return work;
}

// Outside a coalescing region, a message is a batch by itself.
std::shared_ptr<MessageBatch> Backend::batchFor(const Capture &capture, Region *region) {
    if (region && region->batch && region->batch->capture() == capture)
        return region->batch;
    auto batch = std::make_shared<MessageBatch>(gpuLane().communicator, capture);
    if (region)
        if (std::shared_ptr<MessageBatch> earlier = std::exchange(region->batch, batch))
            earlier->flush();
    return batch;
}

// A receive that overlaps an earlier one gets a contiguous copy, and only its copy-back waits.
// Holding the receive itself back could keep its sender from making the earlier one's send.
WorkPtr Backend::captureMessage(const Capture &capture, c10d::OpType type, Tensors &tensors,
                                int peer, int tag) {
    bool sends = type == c10d::OpType::SEND;
    TORCH_CHECK_NOT_IMPLEMENTED(type != c10d::OpType::RECVANYSOURCE,
                                "Ferry: receiving from any rank needs host memory");
    checkedRank(peer, size_, sends ? "destination" : "source");
    CallEnds earlier = sends ? CallEnds() : capturedOrder_.lastCopyBack(capture, peer);
    const at::Tensor &tensor = tensors[0];
    Staging staging(tensor, [&](const Footprint &footprint, bool /*usesCopy*/) {
        CallEnds writers = sends ? CallEnds() : capturedOrder_.receivesWriting(capture, footprint);
        earlier.insert(earlier.end(), writers.begin(), writers.end());
        return !writers.empty();
    });
    Buffer buffer = sends ? staging.input(tensor) : staging.output(tensor);
    // Such a call is joined at once, so a receive could hold up the send that its peer waits for.
    TORCH_CHECK_NOT_IMPLEMENTED(!staging.copyBackHasTemporaries(),
                                "Ferry cannot capture a receive into a tensor whose elements may "
                                "share memory; receive into a dense tensor, and copy that");
    CapturedOrder::Effects effects(staging);
    auto call = std::make_shared<CapturedCall>(capture, useCard(tensor.device()),
                                               std::move(staging), std::move(earlier));
    Region *region = currentRegion();
    std::shared_ptr<MessageBatch> batch = batchFor(capture, region);
    capturedOrder_.followLatest(call->end());
    batch->add(
        call, [sends, buffer, peer, elements = Elements::toMove(tensor), tag = tagFor(tensor, tag),
               timeoutMs = timeouts_.base().count()](ferry_comm *comm, ferry_options &options) {
            options.tag = tag;
            options.timeout_ms = timeoutMs;
            size_t count = elements.in(buffer.bytes);
            return sends ? ferry_send(buffer.data, count, elements.dtype, peer, comm, &options)
                         : ferry_recv(buffer.data, count, elements.dtype, peer, comm, &options);
        });
    auto work = c10::make_intrusive<CapturedWork>(rank_, type, sequence_, CapturedCalls{call},
                                                  tensors, batch);
    if (region)
        region->captured.push_back(work);
    else
        batch->flush();
    if (!sends) {
        work->setSource(peer);
        capturedOrder_.add(peer, call->end(), effects);
    }
    return work;
}

WorkPtr Backend::endCapturedRegion(const Region &region) {
    if (region.batch)
        region.batch->flush();
    // A captured Work cannot stand for eager calls, such as those on CPU tensors.
    for (const auto &work : region.works)
        work->wait();
    CapturedCalls calls;
    Tensors outputs;
    for (const auto &work : region.captured) {
        calls.insert(calls.end(), work->calls().begin(), work->calls().end());
        for (at::Tensor &output : work->result())
            outputs.push_back(std::move(output));
    }
    return c10::make_intrusive<CapturedWork>(rank_, c10d::OpType::COALESCED, sequence_,
                                             std::move(calls), std::move(outputs));
}

} // namespace ferry
