cmake_minimum_required(VERSION 3.20)

file(STRINGS include/ferry.h version_line REGEX "define FERRY_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(ferry VERSION ${version} LANGUAGES C)

option(FERRY_BUILD_TESTS "Build the C tests and the C example" OFF)
option(FERRY_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

set(FERRY_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Threads REQUIRED)

add_compile_definitions(_GNU_SOURCE)
# A fused multiply-add would make results depend on the instruction set.
add_compile_options(-ffp-contract=off -fno-fast-math -Wall -Wextra -Wshadow -Wvla
                    -Wstrict-prototypes -Wmissing-prototypes)
# A small op makes a dozen calls into libc, and this saves a jump in each.
add_compile_options(-fno-plt)
# With either, the static library's internal names could not be made local.
add_compile_options(-fno-lto -fno-common)
if(FERRY_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(FERRY_SANITIZE)
  add_compile_options(-fsanitize=${FERRY_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${FERRY_SANITIZE})
endif()
if(FERRY_BUILD_TESTS)
  # Writes the size of each stack frame beside the object, for tests/test_stack_frames.py.
  add_compile_options(-fstack-usage)
endif()
include_directories(include src)

file(GLOB sources CONFIGURE_DEPENDS src/*/*.c)
list(FILTER sources EXCLUDE REGEX "reduce/vector.c$")
include(cmake/build_id.cmake)
add_library(ferry_objects OBJECT ${sources} ${build_id_source})
set(ptx ${PROJECT_SOURCE_DIR}/src/device/kernels/kernels.ptx)
set_source_files_properties(src/device/cuda_kernels.c PROPERTIES
  COMPILE_DEFINITIONS KERNELS_PTX="${ptx}" OBJECT_DEPENDS ${ptx})
set(spirv ${PROJECT_SOURCE_DIR}/src/device/kernels/kernels.spv)
set_source_files_properties(src/device/ze_kernels.c PROPERTIES
  COMPILE_DEFINITIONS KERNELS_SPIRV="${spirv}" OBJECT_DEPENDS ${spirv})
set(objects $<TARGET_OBJECTS:ferry_objects>)

macro(add_vector_kernels isa)
  add_library(ferry_${isa} OBJECT src/reduce/vector.c)
  target_compile_definitions(ferry_${isa} PRIVATE REDUCE_ENTRY=reduce_${isa})
  target_compile_options(ferry_${isa} PRIVATE ${ARGN})
  list(APPEND objects $<TARGET_OBJECTS:ferry_${isa}>)
endmacro()
add_vector_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_vector_kernels(avx2 -mavx2 -mf16c)
  add_vector_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()

set(system_libraries Threads::Threads ${CMAKE_DL_LIBS} m)
add_library(ferry SHARED ${objects})
target_link_libraries(ferry PRIVATE ${system_libraries})
# Its threads and exit handler outlive any dlclose.
target_link_options(ferry PRIVATE -Wl,-z,nodelete -Wl,--no-undefined)
# Its own calls must not reach another copy, such as the one that `ferry run` preloads.
target_link_options(ferry PRIVATE -Wl,-Bsymbolic-functions)

include(cmake/nccl.cmake)

# The command and the tests also use internal functions.
add_library(ferry_internal STATIC ${objects})
target_link_libraries(ferry_internal PUBLIC ${system_libraries})

file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c cli/*/*.c)
list(FILTER command_sources EXCLUDE REGEX "[/_]main.c$")
add_library(ferry_cli STATIC ${command_sources})
target_include_directories(ferry_cli PUBLIC cli)
target_link_libraries(ferry_cli PUBLIC ferry_internal)
add_executable(ferry_command cli/main.c)
set_target_properties(ferry_command PROPERTIES OUTPUT_NAME ferry)
target_link_libraries(ferry_command PRIVATE ferry_cli)

# `ferry run --isolate` preloads this. It exports nothing, so it cannot stand in for libferry.
add_library(ferry_isolate MODULE cli/run/preload_main.c)
target_link_libraries(ferry_isolate PRIVATE ferry_cli)
target_link_options(ferry_isolate PRIVATE -Wl,--exclude-libs,ALL -Wl,--no-undefined -Wl,--as-needed)
add_dependencies(ferry_command ferry_isolate ferry_nccl)
add_executable(ferry_warn cli/run/warn_main.c)
target_link_libraries(ferry_warn PRIVATE ferry_cli)

if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  include(cmake/static.cmake)
  include(cmake/install.cmake)
endif()

if(FERRY_BUILD_TESTS)
  add_executable(example_all_reduce examples/all_reduce.c)
  target_link_libraries(example_all_reduce PRIVATE ferry)
  add_executable(bench_all_reduce bench/ranks/all_reduce.c)
  target_link_libraries(bench_all_reduce PRIVATE ferry)
  add_executable(bench_beside_nccl bench/ranks/beside_nccl.c)
  target_link_libraries(bench_beside_nccl PRIVATE ferry Threads::Threads ${CMAKE_DL_LIBS})
  add_executable(bench_two_builds bench/ranks/two_builds.c)
  target_include_directories(bench_two_builds PRIVATE include)
  target_link_libraries(bench_two_builds PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  add_subdirectory(tests/c)
endif()
