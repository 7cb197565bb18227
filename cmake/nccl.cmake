# libnccl.so.2. It has a folder of its own, so that no search path finds it by accident.
file(GLOB nccl_sources CONFIGURE_DEPENDS nccl/*.c)
list(FILTER nccl_sources EXCLUDE REGEX "/cards.c$")
add_library(ferry_nccl_objects OBJECT ${nccl_sources})
add_library(ferry_nccl SHARED nccl/cards.c $<TARGET_OBJECTS:ferry_nccl_objects>)
set_target_properties(ferry_nccl_objects ferry_nccl PROPERTIES
  INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/include)
set_target_properties(ferry_nccl PROPERTIES
  OUTPUT_NAME nccl SUFFIX .so.2 LIBRARY_OUTPUT_DIRECTORY nccl)
target_link_libraries(ferry_nccl PRIVATE ferry Threads::Threads ${CMAKE_DL_LIBS})
# Its own calls must not reach a profiler's wrappers, or NVIDIA's library.
target_link_options(ferry_nccl PRIVATE -Wl,-Bsymbolic-functions -Wl,-z,nodelete -Wl,--no-undefined)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS nccl/abi.h)
file(READ nccl/abi.h nccl_header)
string(REGEX MATCHALL "nccl[A-Za-z0-9]+\\(" nccl_functions "${nccl_header}")
list(TRANSFORM nccl_functions REPLACE "(.*)\\(" "-Wl,--defsym,p\\1=\\1")
list(FILTER nccl_functions EXCLUDE REGEX "Internal$")
target_link_options(ferry_nccl PRIVATE ${nccl_functions})
