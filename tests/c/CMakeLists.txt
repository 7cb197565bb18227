add_subdirectory(../ze ${CMAKE_BINARY_DIR}/tests/ze)

add_executable(old_program abi/old_program.c)
target_link_libraries(old_program PRIVATE ferry)

find_path(FABRIC_HEADERS rdma/fabric.h)
if(FABRIC_HEADERS)
  add_library(faulty_fabric MODULE fabric/faulty_fabric.c)
  target_link_libraries(faulty_fabric PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(faulty_fabric PROPERTIES OUTPUT_NAME fabric SUFFIX .so.1
                        LIBRARY_OUTPUT_DIRECTORY fabric C_VISIBILITY_PRESET default)
endif()

include_directories(.)
link_libraries(ferry_cli)

add_executable(test_reduce test_reduce.c)
add_executable(test_cores test_cores.c)
add_executable(test_crc32c test_crc32c.c)
add_executable(test_cuda_first_use test_cuda_first_use.c)
add_executable(test_tuning test_tuning.c)
add_executable(test_uncached test_uncached.c)
add_library(world OBJECT plans/arenas.c plans/collectives.c plans/connections.c plans/faults.c
                         plans/form.c plans/headers.c plans/messages.c plans/selection.c
                         plans/stages.c plans/steps.c plans/traffic.c plans/undo.c plans/world.c)
add_executable(test_plans plans/random_schedules.c $<TARGET_OBJECTS:world>)
add_executable(test_all_schedules plans/all_schedules.c $<TARGET_OBJECTS:world>)
add_executable(fuzz_explain fuzz_explain.c)
add_executable(fuzz_machine fuzz_machine.c)
add_executable(fuzz_wire fuzz_wire.c)

file(GLOB rig_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} sim/*.c)
list(APPEND rig_sources suite/devices.c suite/graphs.c suite/helpers.c suite/twins.c)
set_source_files_properties(sim/kernels.c PROPERTIES COMPILE_OPTIONS -fno-strict-aliasing)
add_library(rig OBJECT ${rig_sources})
file(GLOB suite_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} suite/*.c)
list(REMOVE_ITEM suite_sources ${rig_sources})
add_library(random_calls OBJECT stress/random_calls.c)
add_executable(suite ${suite_sources} $<TARGET_OBJECTS:random_calls> $<TARGET_OBJECTS:rig>
                     $<TARGET_OBJECTS:ferry_nccl_objects>)
target_link_options(suite PRIVATE -Wl,--wrap=shared_file_map,--wrap=munmap)

foreach(test chaos soak steady)
  add_executable(${test} stress/${test}.c $<TARGET_OBJECTS:random_calls> $<TARGET_OBJECTS:rig>)
endforeach()

add_executable(replays stress/replays.c suite/job.c suite/store.c $<TARGET_OBJECTS:rig>)
add_executable(replay_kills stress/replay_kills.c $<TARGET_OBJECTS:rig>)

# Only the library's requests may fail, so the rig's go straight to the real functions.
set(scarce malloc calloc aligned_alloc free mmap memfd_create ftruncate socket accept4 fopen
           pthread_create tsearch)
add_library(unfailing_rig OBJECT ${rig_sources})
add_executable(shortages stress/shortages.c stress/scarcity.c $<TARGET_OBJECTS:random_calls>
                         $<TARGET_OBJECTS:unfailing_rig>)
foreach(function ${scarce})
  target_compile_definitions(unfailing_rig PRIVATE ${function}=__real_${function})
  target_link_options(shortages PRIVATE -Wl,--wrap=${function})
endforeach()

add_subdirectory(kernels)
add_subdirectory(spirv)
