// Launches libferry's kernels on a SYCL queue, where both kinds of XPU graph record them. This is a
// library of its own, built once for each release of SYCL, so that the shim needs none.
#include <ferry.h>
#include <sycl/ext/oneapi/backend/level_zero.hpp>
#include <sycl/sycl.hpp>

#include <map>
#include <mutex>

namespace {

namespace experimental = sycl::ext::oneapi::experimental;

constexpr auto kLevelZero = sycl::backend::ext_oneapi_level_zero;
constexpr auto kKeep = sycl::ext::oneapi::level_zero::ownership::keep;

template <typename Action> const char *reasonIfThrown(const Action &action) {
    thread_local std::string reason;
    try {
        action();
        return nullptr;
    } catch (const std::exception &error) {
        return (reason = error.what()).c_str();
    }
}

// The shim never closes a card, so the handles stay valid. SYCL may be gone at exit, so the
// wrappers are never destroyed.
const sycl::kernel &wrapped(const sycl::queue &queue, const ferry_launch &launch) {
    static std::mutex mutex;
    static auto &kernels = *new std::map<void *, sycl::kernel>;
    std::lock_guard lock(mutex);
    if (auto found = kernels.find(launch.kernel); found != kernels.end())
        return found->second;
    sycl::context context = queue.get_context();
    auto bundle = sycl::make_kernel_bundle<kLevelZero, sycl::bundle_state::executable>(
        {static_cast<ze_module_handle_t>(launch.module), kKeep}, context);
    auto kernel = sycl::make_kernel<kLevelZero>(
        {bundle, static_cast<ze_kernel_handle_t>(launch.kernel), kKeep}, context);
    return kernels.emplace(launch.kernel, kernel).first->second;
}

} // namespace

// Both return null, or the error's text.
extern "C" {

FERRY_API const char *ferry_sycl_handles(sycl::queue *queue, void **context, void **device) {
    return reasonIfThrown([&] {
        *context = sycl::get_native<kLevelZero>(queue->get_context());
        *device = sycl::get_native<kLevelZero>(queue->get_device());
    });
}

FERRY_API const char *ferry_sycl_launch(sycl::queue *queue, const ferry_launch *launch) {
    return reasonIfThrown([&] {
        sycl::nd_range<1> range(size_t{launch->groups} * launch->group_size, launch->group_size);
        experimental::nd_launch(
            *queue, range, wrapped(*queue, *launch),
            experimental::raw_kernel_arg(launch->argument, launch->argument_bytes));
    });
}
}
