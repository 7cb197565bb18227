// All-reduces memory from Intel's SYCL runtime, joined to Ferry as the PyTorch back end joins it.
// Each rank prints what it ran on.
#include "ferry.h"
#include "softze.h"

#include <sycl/sycl.hpp>

#include <cstdio>
#include <dlfcn.h>
#include <stdexcept>
#include <string>
#include <vector>

namespace {
namespace experimental = sycl::ext::oneapi::experimental;

constexpr size_t blockBytes = 512 << 10;
constexpr size_t blockCount = 3;
constexpr size_t capacity = blockCount * blockBytes / sizeof(int32_t);

void require(bool holds, const std::string &otherwise) {
    if (!holds)
        throw std::runtime_error(otherwise);
}

void check(ferry_result result) {
    require(result == FERRY_OK, ferry_last_error());
}

// As PyTorch does, this works in the platform's default context, on in-order queues.
struct Card {
    sycl::device device;
    sycl::context context = device.get_platform().khr_get_default_context();

    sycl::queue newQueue() const { return {context, device, sycl::property::queue::in_order()}; }

    void *allocate(size_t bytes) const {
        void *memory = sycl::aligned_alloc_device(512, bytes, device, context);
        require(memory, "SYCL has no memory");
        return memory;
    }

    std::string uuid() const {
        std::string text;
        for (unsigned char byte : device.get_info<sycl::ext::intel::info::device::uuid>()) {
            char digits[3];
            std::snprintf(digits, sizeof digits, "%02x", byte);
            text += digits;
        }
        for (size_t dash : {8, 13, 18, 23})
            text.insert(dash, "-");
        return text;
    }
};

// One range over several physical blocks, as PyTorch's expandable segments are.
class Segments {
public:
    explicit Segments(const Card &card)
        : context(card.context),
          start(experimental::reserve_virtual_mem(blockCount * blockBytes, context)) {
        for (size_t i = 0; i < blockCount; i++)
            blocks.emplace_back(card.device, context, blockBytes)
                .map(start + i * blockBytes, blockBytes,
                     experimental::address_access_mode::read_write);
    }

    int32_t *data() const { return reinterpret_cast<int32_t *>(start); }

    void release() {
        for (size_t i = 0; i < blockCount; i++)
            experimental::unmap(reinterpret_cast<void *>(start + i * blockBytes), blockBytes,
                                context);
        blocks.clear();
        experimental::free_virtual_mem(start, blockCount * blockBytes, context);
    }

private:
    sycl::context context;
    uintptr_t start;
    std::vector<experimental::physical_mem> blocks;
};

template <typename Action> const char *reasonIfThrown(const Action &action) {
    thread_local std::string reason;
    try {
        action();
        return nullptr;
    } catch (const std::exception &error) {
        return (reason = error.what()).c_str();
    }
}

ferry_device *createFrameworkDevice(Card &card) {
    ferry_device_ops ops = {};
    ops.size = sizeof ops;
    ops.queue_create = [](void *card, void **queue) {
        return reasonIfThrown(
            [&] { *queue = new sycl::queue(static_cast<Card *>(card)->newQueue()); });
    };
    ops.queue_destroy = [](void *, void *queue) { delete static_cast<sycl::queue *>(queue); };
    ops.copy = [](void *, void *queue, void *to, const void *from, size_t bytes, ferry_direction) {
        return reasonIfThrown([&] { static_cast<sycl::queue *>(queue)->memcpy(to, from, bytes); });
    };
    ops.event_record = [](void *, void *stream, void **event) {
        return reasonIfThrown([&] {
            auto *queue = static_cast<sycl::queue *>(stream);
            *event = new sycl::event(queue ? queue->ext_oneapi_submit_barrier() : sycl::event());
        });
    };
    ops.event_query = [](void *, void *event, bool *done) {
        return reasonIfThrown([&] {
            *done = static_cast<sycl::event *>(event)
                        ->get_info<sycl::info::event::command_execution_status>() ==
                    sycl::info::event_command_status::complete;
        });
    };
    ops.event_release = [](void *, void *event) { delete static_cast<sycl::event *>(event); };
    ops.memory_allocate = [](void *card, size_t bytes, void **memory) {
        return reasonIfThrown([&] { *memory = static_cast<Card *>(card)->allocate(bytes); });
    };
    ops.memory_free = [](void *card, void *memory) {
        sycl::free(memory, static_cast<Card *>(card)->context);
    };
    ferry_device *device = nullptr;
    check(ferry_device_create(&ops, &card, &device));
    return device;
}

void hold(const char *function, bool held) {
    void *driver = dlopen(std::getenv("ZE_ENABLE_ALT_DRIVERS"), RTLD_NOW | RTLD_NOLOAD);
    require(driver, "the software driver is not loaded");
    reinterpret_cast<decltype(softze_hold) *>(dlsym(driver, function))(held);
}

int32_t valueAt(int rank, size_t position, int round) {
    return static_cast<int32_t>((position * 2654435761U >> 7) % 100003) * (rank + 2) + round;
}

struct Job {
    Card &card;
    ferry_comm *comm;
    ferry_device *device;
    sycl::queue stream = card.newQueue();
    int round = 0;

    // The input reaches `memory` by a copy on the card, which no CPU shortcut can finish early.
    // The engines are held until the call is under way, so that the copy is certain to be pending.
    void allReduce(int32_t *memory, size_t count) {
        size_t bytes = count * sizeof *memory;
        std::vector<int32_t> values(count);
        round++;
        for (size_t i = 0; i < count; i++)
            values[i] = valueAt(ferry_comm_rank(comm), i, round);
        void *staged = card.allocate(bytes);
        stream.memcpy(staged, values.data(), bytes).wait();

        ferry_request *request = nullptr;
        ferry_options options = {};
        options.size = sizeof options;
        options.device = device;
        options.stream = &stream;
        options.request = &request;
        hold("softze_hold", true);
        stream.memcpy(memory, staged, bytes);
        check(ferry_all_reduce(memory, memory, count, FERRY_INT32, FERRY_SUM, comm, &options));
        require(ferry_wait(request, 5) == FERRY_PENDING, "the call did not wait for its stream");
        hold("softze_hold", false);
        check(ferry_join(request, &stream));
        ferry_request_free(request);

        stream.memcpy(values.data(), memory, bytes).wait();
        sycl::free(staged, card.context);
        for (size_t i = 0; i < count; i++) {
            int32_t sum = 0;
            for (int rank = 0; rank < ferry_comm_size(comm); rank++)
                sum += valueAt(rank, i, round);
            if (values[i] != sum)
                throw std::runtime_error("round " + std::to_string(round) + " is wrong at " +
                                         std::to_string(i));
        }
    }

    // Gives whether a call on memory that is ready ends in time, while a copy of the program's
    // waits for the compute engine. The memset stands in for a long kernel.
    bool overtakesCopy(int32_t *memory, int milliseconds) {
        void *other = card.allocate(blockBytes);
        void *host = sycl::malloc_host(blockBytes, stream);
        ferry_request *request = nullptr;
        ferry_options options = {};
        options.size = sizeof options;
        options.device = device;
        options.request = &request;
        hold("softze_hold_compute", true);
        stream.memset(other, 0, blockBytes);
        stream.memcpy(host, other, blockBytes);
        check(ferry_all_reduce(memory, memory, capacity, FERRY_INT32, FERRY_SUM, comm, &options));
        bool hasEnded = ferry_wait(request, milliseconds) == FERRY_OK;
        hold("softze_hold_compute", false);
        check(ferry_join(request, &stream));
        ferry_request_free(request);
        stream.wait();
        sycl::free(other, card.context);
        sycl::free(host, card.context);
        return hasEnded;
    }

    // Small and large, at odd places, and across the seams between blocks.
    void allReduceWithin(int32_t *memory) {
        allReduce(memory + 1, 3);
        allReduce(memory + capacity / blockCount - 101, 333);
        allReduce(memory + 7, capacity - 12);
    }
};

void run() {
    ferry_comm *comm = nullptr;
    check(ferry_comm_create_from_env(&comm, nullptr));
    std::vector<sycl::device> visible = sycl::device::get_devices(sycl::info::device_type::gpu);
    require(!visible.empty(), "SYCL sees no card");
    Card card{visible[ferry_comm_rank(comm) % visible.size()]};

    ferry_device *framework = createFrameworkDevice(card);
    ferry_device *device = nullptr;
    check(ferry_device_open_for(framework, "ze", card.uuid().c_str(), &device));
    ferry_device_release(framework);

    Job job{card, comm, device};
    void *plain = card.allocate(capacity * sizeof(int32_t));
    job.allReduceWithin(static_cast<int32_t *>(plain));
    const char *patience = std::getenv("OVERTAKE_WITHIN_MS");
    bool overtakes =
        patience && job.overtakesCopy(static_cast<int32_t *>(plain), std::stoi(patience));
    sycl::free(plain, card.context);
    Segments segments(card);
    job.allReduceWithin(segments.data());
    segments.release();

    // Without peer access, PyTorch's own copies between cards would race.
    int peers = 0;
    for (const sycl::device &other : visible)
        peers += other != card.device && card.device.ext_oneapi_can_access_peer(other);
    std::printf("route=%s;overtakes=%d;visible=%zu;peers=%d;card=%s;platform=%s\n",
                ferry_device_route(device), overtakes, visible.size(), peers, card.uuid().c_str(),
                card.device.get_platform().get_info<sycl::info::platform::name>().c_str());
    check(ferry_comm_destroy(comm));
    ferry_device_release(device);
}

} // namespace

int main() {
    const char *reason = reasonIfThrown(run);
    if (reason) {
        std::fprintf(stderr, "%s\n", reason);
        std::_Exit(EXIT_FAILURE);
    }
}
