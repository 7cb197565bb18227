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

# In the build, the wheel and the C installation alike, libferry is in the folder above.
set_target_properties(ferry_nccl PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/..)
# It is preloaded into programs that never call it, and those may bring an older libferry. So it
# looks a function up only when it first calls it.
target_compile_options(ferry_nccl_objects PRIVATE -fplt)
target_compile_options(ferry_nccl PRIVATE -fplt)
target_link_options(ferry_nccl PRIVATE -Wl,-z,lazy)
# `ferry run` preloads it by this name from a path with a space.
add_custom_command(TARGET ferry_nccl POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libnccl.so.2 nccl/libferry_nccl.so VERBATIM)
