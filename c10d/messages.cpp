#include "backend.hpp"
#include "blocks.hpp"

namespace ferry {
namespace {

// PyTorch passes no options for these.
struct MessageOptions {
    bool asyncOp = true;
    std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
};

} // namespace

WorkPtr Backend::send(Tensors &tensors, int peer, int tag) {
    Staging staging(onlyOne(tensors));
    Elements elements = Elements::toMove(tensors[0]);
    Buffer buffer = staging.input(tensors[0]);
    return launch({{c10d::OpType::SEND, "send", tensors}, MessageOptions(), tensors},
                  std::move(staging), [&](size_t, ferry_comm *comm, ferry_options &options) {
                      options.tag = tag;
                      return ferry_send(buffer.data, elements.in(buffer.bytes), elements.dtype,
                                        peer, comm, &options);
                  });
}

WorkPtr Backend::receive(Tensors &tensors, int peer, int tag, const Label &label) {
    // Waiting for earlier receives here could keep this rank from the sends that they depend on.
    Operations earlier;
    Staging staging(onlyOne(tensors), [&](const Footprint &footprint) {
        earlier = receives_.writersOf(footprint);
        return !earlier.empty();
    });
    Elements elements = Elements::toMove(tensors[0]);
    Buffer buffer = staging.output(tensors[0]);
    Launch receipt(label, MessageOptions(), tensors);
    receipt.earlier = std::move(earlier);
    return launch(std::move(receipt), std::move(staging),
                  [&](size_t, ferry_comm *comm, ferry_options &options) {
                      options.tag = tag;
                      return ferry_recv(buffer.data, elements.in(buffer.bytes), elements.dtype,
                                        peer, comm, &options);
                  });
}

WorkPtr Backend::recv(Tensors &tensors, int peer, int tag) {
    return receive(tensors, checkedRank(peer, size_, "source"), tag,
                   {c10d::OpType::RECV, "recv", tensors});
}

WorkPtr Backend::recvAnysource(Tensors &tensors, int tag) {
    return receive(tensors, FERRY_ANY_RANK, tag,
                   {c10d::OpType::RECVANYSOURCE, "recvAnySource", tensors});
}

} // namespace ferry
