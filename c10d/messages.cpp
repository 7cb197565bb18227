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
    Staging staging(onlyOne(tensors));
    Elements elements = Elements::toMove(tensors[0]);
    Buffer buffer = staging.output(tensors[0]);
    return launch({label, MessageOptions(), tensors}, std::move(staging),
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
