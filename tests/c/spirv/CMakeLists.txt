add_executable(test_spirv calls.c opencl.c ranks.c scenarios.c)
target_link_libraries(test_spirv PRIVATE ${CMAKE_DL_LIBS})
