# The kernels' source reads the same bytes as several types.
add_compile_options(-fno-strict-aliasing)

add_executable(test_kernel_arithmetic test_arithmetic.c)
