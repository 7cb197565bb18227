# The kernels' source reads the same bytes as several types.
add_compile_options(-fno-strict-aliasing)

add_executable(test_kernel_arithmetic test_arithmetic.c)
add_executable(test_kernel_interleavings block.c memory.c program.c search.c source.c)
