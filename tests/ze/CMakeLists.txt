# Built only where install.sh has unpacked Intel's headers and loader.
set(unpacked ${CMAKE_BINARY_DIR}/level-zero)
# Globbed, so that a build notices when they arrive.
file(GLOB loader CONFIGURE_DEPENDS ${unpacked}/loader/libze_loader.so.1)
if(NOT loader)
  return()
endif()
include_directories(SYSTEM ${unpacked}/debian/usr/include)
include_directories(. ../c)

file(GLOB driver_sources CONFIGURE_DEPENDS driver/*.c)
add_library(softze MODULE ${driver_sources} ../c/sim/lanes.c ../c/sim/held_stores.c)
set_source_files_properties(driver/programs.c driver/kernel_memory.c PROPERTIES
                            COMPILE_OPTIONS -fno-strict-aliasing)
# The API fixes the signatures.
target_compile_options(softze PRIVATE -Wno-unused-parameter)
# The lanes sleep with Ferry's own function. None of Ferry's names may be exported.
target_link_libraries(softze PRIVATE ferry_internal -Wl,--exclude-libs,ALL)
# Its engines outlive the loader's dlclose.
target_link_options(softze PRIVATE -Wl,-z,nodelete -Wl,--no-undefined)

add_library(sums STATIC sums.c shipped_kernels.c)
target_link_libraries(sums PUBLIC ferry_internal)

file(GLOB probe_sources CONFIGURE_DEPENDS probe/*.c)
add_executable(probe ${probe_sources})
target_link_libraries(probe PRIVATE sums ${loader})
# The library path picks the loader.
set_target_properties(probe PROPERTIES SKIP_BUILD_RPATH ON)

add_library(residency MODULE residency.c)
target_link_libraries(residency PRIVATE -Wl,--no-as-needed
                      ${unpacked}/debian/usr/lib/x86_64-linux-gnu/libze_intel_gpu.so.1)
