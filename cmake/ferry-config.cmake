# find_package(ferry) gives ferry::ferry and ferry::ferry_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/ferry-targets.cmake")
