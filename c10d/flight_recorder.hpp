// PyTorch's flight recorder, for the back ends whose calls PyTorch does not record by itself. Its
// own ring is hidden inside libtorch, so this is a second one, and Python joins their dumps.
#pragma once

#include "label.hpp"

#include <torch/csrc/profiler/combined_traceback.h>

#include <mutex>
#include <pthread.h>

namespace ferry {

class FlightRecorder {
public:
    struct Group {
        std::string backend, name, description;
        std::vector<int> globalRanks;
        // The recorder sets these.
        int64_t id = -1, collectives = 0, messages = 0, lastCompleted = -1;
    };
    struct Call {
        const std::shared_ptr<Group> &group;
        const Label &label;
        at::TensorList outputs;
        int rank;
        int64_t timeoutMs;
    };

    // The instance is never destroyed. A forked child gets a new one.
    static FlightRecorder &instance();

    bool isOn() const { return capacity_ > 0; }
    // Returns the call's id.
    uint64_t add(const Call &call);
    void complete(uint64_t id, std::optional<float> durationMs);
    // For a call whose end the host will not see.
    void retire(uint64_t id);
    void reset();
    // Returns a pickle in PyTorch's format. Stacks need the GIL.
    std::string dump(bool withStacks);

    // Writes the dump to its file when a group fails. It takes the GIL, and is null unless the
    // program has asked for that.
    static inline std::atomic<void (*)(int globalRank)> dumpAfterFailure = nullptr;

private:
    struct Shapes {
        c10::SmallVector<at::ScalarType, 2> types;
        c10::SmallVector<int64_t, 8> sizes; // for each tensor, its dimensions' number and sizes

        void assign(at::TensorList tensors);
    };
    struct Entry {
        int64_t id, collectives, messages;
        std::shared_ptr<Group> group;
        c10d::OpType type;
        const char *name;
        int rank, peer;
        Shapes inputs, outputs;
        bool isRetired;
        int64_t timeoutMs, createdNs, completedNs;
        std::optional<float> durationMs;
        pthread_t thread;
        std::array<char, 16> threadName;
        std::shared_ptr<torch::CapturedTraceback> stack;
    };

    FlightRecorder();
    Entry *find(uint64_t id);
    static std::string nameOf(const Entry &entry);
    static c10::IValue describe(const Entry &entry, bool withStack);

    size_t capacity_;
    bool keepsStacks_;
    std::mutex mutex_;
    std::vector<Entry> entries_; // an entry's place is its id modulo the capacity
    uint64_t firstId_ = 0, nextId_ = 0;
    int64_t groups_ = 0;
};

} // namespace ferry
