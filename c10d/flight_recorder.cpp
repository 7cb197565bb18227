#include "flight_recorder.hpp"

#include <ferry.h>
#include <torch/csrc/distributed/c10d/Utils.hpp>
#include <torch/csrc/jit/serialization/pickle.h>

namespace ferry {
namespace {

constexpr int kDefaultEntries = 2000;
constexpr const char *kFormatVersion = "2.10";

FlightRecorder *processRecorder = nullptr;

using Fields = std::initializer_list<std::pair<c10::IValue, c10::IValue>>;

c10::impl::GenericDict dictOf(Fields fields) {
    c10::impl::GenericDict dict(c10::AnyType::get(), c10::AnyType::get());
    for (const auto &[key, value] : fields)
        dict.insert(key, value);
    return dict;
}

c10::impl::GenericList emptyList() {
    return c10::impl::GenericList(c10::AnyType::get());
}

int64_t nowNs() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

const std::array<char, 16> &ownThreadName() {
    static thread_local std::array<char, 16> name = {};
    if (!name[0])
        pthread_getname_np(pthread_self(), name.data(), name.size());
    return name;
}

c10::impl::GenericList framesOf(torch::CapturedTraceback *stack) {
    c10::impl::GenericList frames = emptyList();
    if (!stack)
        return frames;
    torch::SymbolizedTracebacks symbols = torch::symbolize({stack});
    for (uint64_t index : symbols.tracebacks.at(0)) {
        const auto &frame = symbols.all_frames.at(index);
        frames.push_back(dictOf({{"name", frame.funcname},
                                 {"filename", frame.filename},
                                 {"line", static_cast<int64_t>(frame.lineno)}}));
    }
    return frames;
}

} // namespace

// A stack takes the GIL and a good part of a small call's time, so it is kept only for a program
// that has asked for the recorder.
FlightRecorder::FlightRecorder() {
    int asked = c10d::getCvarInt({"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}, -1);
    capacity_ = asked < 0 ? kDefaultEntries : asked;
    keepsStacks_ = asked > 0;
}

FlightRecorder &FlightRecorder::instance() {
    static std::once_flag once;
    std::call_once(once, [] {
        processRecorder = new FlightRecorder;
        pthread_atfork(nullptr, nullptr, [] { processRecorder = new FlightRecorder; });
    });
    return *processRecorder;
}

void FlightRecorder::Shapes::assign(at::TensorList tensors) {
    types.clear();
    sizes.clear();
    for (const at::Tensor &tensor : tensors) {
        c10::IntArrayRef shape = tensor.sizes();
        types.push_back(tensor.scalar_type());
        sizes.push_back(static_cast<int64_t>(shape.size()));
        sizes.append(shape.begin(), shape.end());
    }
}

uint64_t FlightRecorder::add(const Call &call) {
    auto stack = keepsStacks_ ? torch::CapturedTraceback::gather(true, true, false) : nullptr;
    bool isMessage = c10d::isP2POp(call.label.type);
    std::lock_guard lock(mutex_);
    Group &group = *call.group;
    if (group.id < 0)
        group.id = groups_++;
    Entry &entry =
        entries_.size() < capacity_ ? entries_.emplace_back() : entries_[nextId_ % capacity_];
    entry.id = static_cast<int64_t>(nextId_);
    entry.collectives = group.collectives += !isMessage;
    entry.messages = group.messages += isMessage;
    if (entry.group != call.group)
        entry.group = call.group;
    entry.type = call.label.type;
    entry.name = call.label.name;
    entry.inputs.assign(call.label.inputs);
    entry.outputs.assign(call.outputs);
    entry.peer = call.label.peer;
    entry.rank = call.rank;
    entry.isRetired = false;
    entry.timeoutMs = call.timeoutMs;
    entry.createdNs = nowNs();
    entry.completedNs = 0;
    entry.durationMs.reset();
    entry.thread = pthread_self();
    entry.threadName = ownThreadName();
    entry.stack.swap(stack);
    return nextId_++;
}

FlightRecorder::Entry *FlightRecorder::find(uint64_t id) {
    return id < nextId_ && nextId_ - id <= capacity_ ? &entries_[id % capacity_] : nullptr;
}

void FlightRecorder::complete(uint64_t id, std::optional<float> durationMs) {
    std::lock_guard lock(mutex_);
    Entry *entry = find(id);
    if (!entry)
        return;
    entry->isRetired = true;
    entry->completedNs = nowNs();
    entry->durationMs = durationMs;
    if (!c10d::isP2POp(entry->type))
        entry->group->lastCompleted = std::max(entry->group->lastCompleted, entry->collectives);
}

void FlightRecorder::retire(uint64_t id) {
    std::lock_guard lock(mutex_);
    if (Entry *entry = find(id))
        entry->isRetired = true;
}

void FlightRecorder::reset() {
    std::lock_guard lock(mutex_);
    firstId_ = nextId_;
}

// PyTorch's analyser reads a message's two ranks from its name.
std::string FlightRecorder::nameOf(const Entry &entry) {
    if (entry.type == c10d::OpType::SEND)
        return c10::str("send ", entry.rank, "->", entry.peer);
    if (!c10d::isP2POp(entry.type))
        return entry.name;
    return c10::str("recv ", entry.rank, "<-", entry.peer < 0 ? "?" : std::to_string(entry.peer));
}

c10::IValue FlightRecorder::describe(const Entry &entry, bool withStack) {
    const Group &group = *entry.group;
    c10::IValue completedNs = entry.completedNs ? c10::IValue(entry.completedNs) : c10::IValue();
    c10::impl::GenericDict fields = dictOf({
        {"record_id", entry.id},
        {"pg_id", group.id},
        {"process_group", c10::ivalue::Tuple::create(group.name, group.description)},
        {"thread_name", entry.threadName.data()},
        {"thread_id", std::to_string(entry.thread)},
        {"collective_seq_id", entry.collectives},
        {"p2p_seq_id", entry.messages},
        {"op_id", entry.collectives + entry.messages},
        {"profiling_name", group.backend + ":" + nameOf(entry)},
        {"time_created_ns", entry.createdNs},
        {"state", entry.completedNs ? "completed" : "scheduled"},
        {"time_discovered_started_ns", completedNs},
        {"time_discovered_completed_ns", completedNs},
        {"retired", entry.isRetired},
        {"timeout_ms", entry.timeoutMs},
        {"is_p2p", c10d::isP2POp(entry.type)},
    });
    for (auto [side, shapes] : {std::pair("input", &entry.inputs), {"output", &entry.outputs}}) {
        c10::impl::GenericList types = emptyList(), allSizes = emptyList();
        const int64_t *next = shapes->sizes.data();
        for (at::ScalarType type : shapes->types) {
            c10::impl::GenericList sizes = emptyList();
            for (int64_t left = *next++; left > 0; left--)
                sizes.push_back(*next++);
            types.push_back(c10::toString(type));
            allSizes.push_back(sizes);
        }
        fields.insert(c10::str(side, "_dtypes"), types);
        fields.insert(c10::str(side, "_sizes"), allSizes);
    }
    if (entry.durationMs)
        fields.insert("duration_ms", static_cast<double>(*entry.durationMs));
    if (withStack)
        fields.insert("frames", framesOf(entry.stack.get()));
    return fields;
}

std::string FlightRecorder::dump(bool withStacks) {
    std::vector<Entry> entries;
    c10::impl::GenericDict configs = dictOf({}), statuses = dictOf({});
    std::unique_lock lock(mutex_);
    for (uint64_t id = std::max(firstId_, nextId_ - entries_.size()); id < nextId_; id++) {
        const Group &group = *entries.emplace_back(*find(id)).group;
        if (statuses.contains(std::to_string(group.id)))
            continue;
        std::string ranks = "[" + c10::Join(", ", group.globalRanks) + "]";
        configs.insert_or_assign(
            group.name,
            dictOf({{"name", group.name}, {"desc", group.description}, {"ranks", ranks}}));
        statuses.insert(std::to_string(group.id),
                        dictOf({{"last_enqueued_collective", group.collectives},
                                {"last_started_collective", -1},
                                {"last_completed_collective", group.lastCompleted}}));
    }
    lock.unlock();
    c10::impl::GenericList described = emptyList();
    for (const Entry &entry : entries)
        described.push_back(describe(entry, withStacks));
    std::vector<char> pickle = torch::jit::pickle(dictOf({{"version", kFormatVersion},
                                                          {"comm_lib_version", ferry_version()},
                                                          {"pg_config", configs},
                                                          {"pg_status", statuses},
                                                          {"entries", described}}));
    return {pickle.begin(), pickle.end()};
}

} // namespace ferry
