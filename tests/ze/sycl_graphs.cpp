// Launches Ferry's kernel on a SYCL queue, at once and in a graph, as the PyTorch back end does.
// The argument is the kind of graph: sycl or native.
#include "xpu_graph_kinds.hpp"

#include <level_zero/ze_api.h>
#include <sycl/ext/oneapi/backend/level_zero.hpp>
#include <sycl/sycl.hpp>

extern "C" {
#include "sums.h"
}

#include <cstdio>
#include <numeric>
#include <stdexcept>

namespace {
namespace experimental = sycl::ext::oneapi::experimental;

constexpr auto levelZero = sycl::backend::ext_oneapi_level_zero;
constexpr auto keep = sycl::ext::oneapi::level_zero::ownership::keep;
constexpr size_t count = 20000;
constexpr size_t bytes = count * sizeof(int32_t);
constexpr size_t groupSize = 256;

void require(bool holds, const std::string &otherwise) {
    if (!holds)
        throw std::runtime_error(otherwise);
}

void check(ze_result_t result) {
    require(result == ZE_RESULT_SUCCESS, "Level Zero gave " + std::to_string(result));
}

struct Module {
    ze_module_handle_t handle = nullptr;
    ze_kernel_handle_t kernel = nullptr;

    explicit Module(const sycl::queue &queue) {
        ze_module_desc_t code = {};
        code.stype = ZE_STRUCTURE_TYPE_MODULE_DESC;
        code.inputSize = sizeof spirv_magic;
        code.pInputModule = reinterpret_cast<const uint8_t *>(&spirv_magic);
        check(zeModuleCreate(sycl::get_native<levelZero>(queue.get_context()),
                             sycl::get_native<levelZero>(queue.get_device()), &code, &handle,
                             nullptr));
        ze_kernel_desc_t name = {ZE_STRUCTURE_TYPE_KERNEL_DESC, nullptr, 0, "ferry_collective"};
        check(zeKernelCreate(handle, &name, &kernel));
        check(zeKernelSetIndirectAccess(kernel, ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST |
                                                    ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE));
    }

    sycl::kernel wrap(const sycl::context &context) const {
        auto bundle = sycl::make_kernel_bundle<levelZero, sycl::bundle_state::executable>(
            {handle, keep}, context);
        return sycl::make_kernel<levelZero>({bundle, kernel, keep}, context);
    }
};

// A sum over one rank copies its input. Two in a row show that each launch keeps its own argument.
struct Job {
    sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order()};
    sycl::queue side{queue.get_context(), queue.get_device(), sycl::property::queue::in_order()};
    Module module{queue};
    sycl::kernel kernel = module.wrap(queue.get_context());
    int32_t *host = sycl::malloc_host<int32_t>(2 * count, queue);
    int32_t *device = sycl::malloc_device<int32_t>(3 * count, queue);
    sum_mailbox *mailbox = sycl::aligned_alloc_host<sum_mailbox>(256, 1, queue);
    kernel_state *state = sycl::malloc_device<kernel_state>(1, queue);

    Job() {
        *mailbox = {};
        queue.memset(state, 0, sizeof *state).wait();
    }

    uint32_t plan(size_t from, kernel_collective &argument) const {
        sum planned = {0,    1, SUM_CHECKED, mailbox, state, device + from, device + from + count,
                       bytes};
        return plan_sum(&planned, &argument);
    }

    // The second launch is a branch on another queue, and takes its argument as bytes.
    void submit() {
        kernel_collective argument;
        queue.memcpy(device, host, bytes);
        sycl::nd_range<1> range(plan(0, argument) * groupSize, groupSize);
        experimental::nd_launch(queue, range, kernel, argument);
        side.ext_oneapi_submit_barrier({queue.ext_oneapi_submit_barrier()});
        plan(count, argument);
        experimental::nd_launch(side, range, kernel,
                                experimental::raw_kernel_arg(&argument, sizeof argument));
        queue.ext_oneapi_submit_barrier({side.ext_oneapi_submit_barrier()});
        queue.memcpy(host + count, device + 2 * count, bytes);
    }

    void launchBehindSyclsBack() {
        kernel_collective argument;
        ze_group_count_t groups = {plan(0, argument), 1, 1};
        auto list = std::get<ze_command_list_handle_t>(sycl::get_native<levelZero>(queue));
        check(zeKernelSetGroupSize(module.kernel, groupSize, 1, 1));
        check(zeKernelSetArgumentValue(module.kernel, 0, sizeof argument, &argument));
        check(zeCommandListAppendLaunchKernel(list, module.kernel, &groups, nullptr, 0, nullptr));
    }

    // Gives the number of launches that have run since the last call.
    uint64_t countLaunches() {
        check(zeDeviceSynchronize(sycl::get_native<levelZero>(queue.get_device())));
        uint64_t before = std::exchange(lastEnded, mailbox->start.report.ended.word);
        return lastEnded - before;
    }

    template <typename Run> void verify(int round, const Run &run) {
        std::iota(host, host + count, round * 1000);
        run();
        queue.wait();
        require(std::equal(host, host + count, host + count),
                "round " + std::to_string(round) + " is wrong");
    }

    uint64_t lastEnded = KERNEL_FIRST_ROUND - 1;
};

void run(const std::string &kind) {
    Job job;
    job.verify(1, [&] { job.submit(); });
    std::printf("eager=%lu", job.countLaunches());

    experimental::command_graph graph(job.queue.get_context(), job.queue.get_device(),
                                      propertiesOfGraph(kind == "native"));
    graph.begin_recording(job.queue);
    require(job.queue.ext_oneapi_get_state() == experimental::queue_state::recording,
            "the queue does not say that it records");
    job.launchBehindSyclsBack();
    job.submit();
    graph.end_recording();
    std::printf(" recording=%lu", job.countLaunches());

    auto executable = graph.finalize();
    for (int round = 2; round < 5; round++)
        job.verify(round, [&] { job.queue.ext_oneapi_graph(executable); });
    std::printf(" replay=%lu", job.countLaunches() / 3);

    job.verify(5, [&] { job.submit(); });
    job.verify(6, [&] {
        job.queue.ext_oneapi_graph(executable);
        job.queue.ext_oneapi_graph(executable);
    });
    std::printf(" mixed=%lu\n", job.countLaunches());
}

} // namespace

int main(int argumentCount, char **arguments) {
    try {
        require(argumentCount == 2, "usage: sycl_graphs sycl|native");
        run(arguments[1]);
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s\n", error.what());
        return EXIT_FAILURE;
    }
}
