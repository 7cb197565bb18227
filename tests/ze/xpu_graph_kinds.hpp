// SYCL builds a graph itself, or from its 2026 release has the driver record a native one.
#pragma once

#include <sycl/sycl.hpp>

#include <stdexcept>

inline sycl::property_list propertiesOfGraph(bool isNative) {
    if (!isNative)
        return {};
#if __LIBSYCL_MAJOR_VERSION >= 9
    return {sycl::ext::oneapi::experimental::property::graph::enable_native_recording()};
#else
    throw std::runtime_error("this release of SYCL has no native graphs");
#endif
}
